"""Single sentences move to a search that XLA has compiled in the background."""

import threading

import pytest
import tensorflow as tf
from helpers import MODEL, PHRASES, python, small_model

import keras_transformer as kt
from keras_transformer.decoding.problem import Result
from keras_transformer.generation import compiled, graphs
from keras_transformer.generation.compiled import CALLS_BEFORE_COMPILING, CompiledSearches

pytestmark = pytest.mark.filterwarnings("ignore::keras_transformer.errors.FailedCheckWarning")
TEXT = "Tom will read."


@pytest.fixture(autouse=True)
def compiling(monkeypatch):
    monkeypatch.setattr(compiled, "MOST_COMPILED", 3)


def warm(translator, text=TEXT, **options):
    for _ in range(CALLS_BEFORE_COMPILING):
        translator.translate([text], **options)
    if thread := CompiledSearches.of(translator.model).thread:
        thread.join()


def is_compiled(translator, text=TEXT, **options):
    with pytest.MonkeyPatch.context() as patch:
        calls, run = [], graphs.run
        patch.setattr(graphs, "run", lambda *arguments: calls.append(1) or run(*arguments))
        translator.translate([text], **options)
    return not calls


def test_no_caller_waits_and_the_text_stays_the_same(monkeypatch):
    translator, go_on, compile_now = kt.Translator.load(MODEL), threading.Event(), compiled._compile
    monkeypatch.setattr(compiled, "_compile", lambda *x: go_on.wait(60) and compile_now(*x))
    texts = [*PHRASES, "Tom will read {title} at 17:45.", ""]
    wanted = translator.translate_with_confidence(texts)
    assert [translator.translate_with_confidence([x])[0].text for x in texts[:20]] == [
        x.text for x in wanted[:20]
    ]
    thread = CompiledSearches.of(translator.model).thread
    assert thread.is_alive()
    go_on.set()
    thread.join()

    monkeypatch.setattr(compiled, "MOST_COMPILED", 0)
    calls, run = [], graphs.run
    monkeypatch.setattr(graphs, "run", lambda *arguments: calls.append(1) or run(*arguments))
    found = [translator.translate_with_confidence([text])[0] for text in texts]
    assert len(calls) < 5
    assert [x.text for x in found] == [x.text for x in wanted]
    assert [x.confidence for x in found] == pytest.approx([x.confidence for x in wanted], abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"jit_compile": False}, {"sample": True}, {"prefixes": ["汤姆"]}, {"max_length": 200}],
)
def test_what_is_never_compiled(translator, monkeypatch, options):
    monkeypatch.setattr(CompiledSearches, "_later", lambda *_: pytest.fail("It compiles."))
    warm(translator, **options)
    assert not is_compiled(translator, **options)


def test_nor_are_several_results(translator, monkeypatch):
    monkeypatch.setattr(CompiledSearches, "_later", lambda *_: pytest.fail("It compiles."))
    for _ in range(CALLS_BEFORE_COMPILING):
        assert len(translator.translate_n_best([TEXT], 2)[0]) == 2


def test_varied_options_compile_only_so_many_searches(monkeypatch):
    translator, jobs = kt.Translator.load(MODEL), []
    monkeypatch.setattr(compiled, "_compile", lambda *_: jobs.append(1))
    for step in range(8):
        warm(translator, length_penalty=1 + step / 10)
    assert len(jobs) == compiled.MOST_COMPILED


class Remembering(kt.MultiHeadAttention):
    def attend(self, q, k, v, mask):
        output, self.last_weights = super().attend(q, k, v, mask)
        return output, self.last_weights


@pytest.mark.parametrize("options", [{"attention_cls": Remembering}, {"dtype": "mixed_bfloat16"}])
def test_a_subclass_and_half_precision_keep_the_usual_search(translator, options):
    model = small_model(translator.tokenizer.vocab_size, **options)
    own = kt.Translator(model, translator.tokenizer)
    warm(own, max_length=3)
    assert not is_compiled(own, max_length=3)


def no_xla(_):
    raise tf.errors.UnimplementedError(None, None, "Could not find a compiler")


def other_ids(_):
    return Result(tf.fill([1, 1, 99], 7), tf.zeros([1, 1]))


@pytest.mark.parametrize("graph", [no_xla, other_ids])
def test_so_does_a_model_whose_compiled_search_fails_or_differs(monkeypatch, graph):
    translator = kt.Translator.load(MODEL)
    before = translator.translate([TEXT])
    monkeypatch.setattr(graphs, "trace", lambda *_: graph)
    warm(translator)
    assert not is_compiled(translator) and translator.translate([TEXT]) == before


def test_a_compiled_search_follows_the_weights():
    translator = kt.Translator.load(MODEL)
    warm(translator)
    before = translator.translate([TEXT])
    translator.model.set_weights([0.5 * w for w in translator.model.get_weights()])
    assert is_compiled(translator)
    assert translator.translate([TEXT]) == translator.translate([TEXT], jit_compile=False) != before


@pytest.mark.slow
def test_a_process_may_end_while_it_compiles():
    script = f"""
import keras_transformer as kt
translator = kt.Translator.load({str(MODEL)!r})
for _ in range({CALLS_BEFORE_COMPILING}):
    print(translator.translate([{TEXT!r}]))
"""
    assert len(python("-c", script).splitlines()) == CALLS_BEFORE_COMPILING
