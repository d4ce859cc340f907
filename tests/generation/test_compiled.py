"""Single sentences move to a search that XLA has compiled in the background."""

import threading

import pytest
import tensorflow as tf
from helpers import MODEL, PHRASES, python, randomize

import keras_transformer as kt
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


def with_attention(tokenizer, cls):
    size = tokenizer.vocab_size
    model = kt.Transformer(1, 16, 2, 16, size, size, attention_cls=cls)
    model.build()
    return kt.Translator(randomize(model), tokenizer, preparation=kt.Preparation(enabled=False))


def test_no_caller_waits_and_the_text_stays_the_same(monkeypatch):
    translator, go_on, compile_now = kt.Translator.load(MODEL), threading.Event(), compiled._compile
    monkeypatch.setattr(compiled, "_compile", lambda *x: go_on.wait(60) and compile_now(*x))
    texts = [*PHRASES, "Tom will read {title} at 17:45.", ""]
    wanted = translator.translate_with_confidence(texts)
    assert [translator.translate_with_confidence([x])[0].text for x in texts[:12]] == [
        x.text for x in wanted[:12]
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


def test_varied_options_compile_only_so_many_searches(monkeypatch):
    translator, jobs = kt.Translator.load(MODEL), []
    monkeypatch.setattr(compiled, "_compile", lambda *_: jobs.append(1))
    for step in range(8):
        warm(translator, length_penalty=1 + step / 10)
    assert len(jobs) == compiled.MOST_COMPILED


def test_a_subclass_is_compiled_and_follows_its_settings(translator):
    class Sharper(kt.MultiHeadAttention):
        sharpness = 1.0

        def attend(self, q, k, v, mask):
            return super().attend(q * self.sharpness, k, v, mask)

    own = with_attention(translator.tokenizer, Sharper)
    warm(own)
    before = own.translate([TEXT])
    assert is_compiled(own)
    Sharper.sharpness = -30.0
    assert own.translate([TEXT]) == own.translate([TEXT], jit_compile=False) != before


def counts_its_keys(self, q, k, v, mask):  # which a cache of fixed size, and padding, both change
    return kt.MultiHeadAttention.attend(self, q, k, v * tf.cast(tf.shape(k)[2], v.dtype), mask)


def counts_the_source(self, q, k, v, mask):
    attend = counts_its_keys if self.is_cross_attention else kt.MultiHeadAttention.attend
    return attend(self, q, k, v, mask)


def calls_python(self, q, k, v, mask):  # which XLA cannot compile
    v = tf.ensure_shape(tf.numpy_function(lambda x: 2 * x, [v], v.dtype), v.shape)
    return kt.MultiHeadAttention.attend(self, q, k, v, mask)


@pytest.mark.parametrize("attend", [counts_the_source, calls_python])
def test_a_subclass_that_xla_would_change_keeps_the_usual_search(translator, attend):
    own = with_attention(
        translator.tokenizer, type("Own", (kt.MultiHeadAttention,), {"attend": attend})
    )
    before = own.translate_n_best([TEXT], 1)
    warm(own)
    assert not is_compiled(own) and own.translate_n_best([TEXT], 1) == before


@pytest.mark.slow
def test_a_process_may_end_while_it_compiles():
    script = f"""
import keras_transformer as kt
translator = kt.Translator.load({str(MODEL)!r})
for _ in range({CALLS_BEFORE_COMPILING}):
    print(translator.translate([{TEXT!r}]))
"""
    assert len(python("-c", script).splitlines()) == CALLS_BEFORE_COMPILING
