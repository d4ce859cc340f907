import json
import os
import subprocess
import sys

import pytest
import tensorflow as tf
from helpers import COMMAND, MODEL, PHRASES, SMALL_FLAGS, python, run, snapshot, write_parallel

import keras_transformer as kt
from keras_transformer.generation import graphs


def test_help_and_import_leave_tensorflow_alone():
    script = """
import os, sys
before = dict(os.environ)
from keras_transformer.cli import command, main
assert {main([*name, "--help"]) for name in [[], *zip(command.commands)]} == {0}
assert not {"tensorflow", "keras"} & set(sys.modules) and before == dict(os.environ)
"""
    assert "--batch-tokens" in python("-c", script)


def test_a_typed_line_is_answered_at_once_and_without_noise(translator):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")} | {"LC_ALL": "C"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*COMMAND, "translate", MODEL], **pipes, env=environment, encoding="utf-8"
    ) as process:
        for phrase in PHRASES[:2]:
            print(phrase, file=process.stdin, flush=True)
            assert process.stdout.readline() == translator.translate([phrase])[0] + "\n"
        rest, error = process.communicate()
    assert (process.returncode, rest) == (0, "")
    assert all(" lines" in line for line in error.splitlines() if line)  # only the bar


@pytest.fixture
def translate(cli, tmp_path, translator, monkeypatch):
    monkeypatch.setattr(kt.Translator, "load", lambda _: translator)  # it has its graphs already

    def run(text, *flags):
        (tmp_path / "in").write_bytes(text.encode())
        return cli("translate", MODEL, "--input", tmp_path / "in", *flags)

    return run


def test_one_line_out_for_each_line_in(translate, translator):
    a, b, c = translator.translate(PHRASES[:3])
    assert translate("{}\n\n{}\n   \n{}\n".format(*PHRASES))[:2] == (0, f"{a}\n\n{b}\n\n{c}\n")
    assert translate("\n \n")[:2] == (0, "\n\n")
    assert translate("")[:2] == (0, "")
    for character in "\r\u2028\x85\f":
        text = f"\ufeff{PHRASES[0].replace(' ', character)}\r\n{PHRASES[1]}"
        assert translate(text)[1] == f"{a}\n{b}\n"


@pytest.mark.filterwarnings("default:.*one sentence a line")
def test_a_document_is_pointed_to_translate_file(translate, cli, tmp_path):
    (tmp_path / "film.SRT").write_text("1\n")
    assert "use translate-file" in cli("translate", MODEL, "--input", tmp_path / "film.SRT")[2]
    assert "translate-file" not in translate("1\n")[2]


def test_decoding_flags(translate, translator):
    sentences = ["A dog runs.", "Two girls sing.", "Dr. Lee waves."]
    _, output, _ = translate(" ".join(sentences), "--split-sentences")
    assert (
        output.replace(" ", "") == "".join(translator.translate(sentences)).replace(" ", "") + "\n"
    )
    _, output, _ = translate(PHRASES[0], "--n-best=3")
    expected = translator.translate_n_best(PHRASES[:1], 3)[0]
    assert output.splitlines() == [f"1\t{score:.4f}\t{text}" for text, score in expected]
    assert translate(PHRASES[0], "--prefix=在伦敦，")[1].startswith("在伦敦，")


@pytest.mark.parametrize(("flags", "expected"), [([], True), (["--no-early-stop"], False)])
def test_the_early_stop_flag_reaches_the_search(flags, expected, translate, monkeypatch):
    seen = []

    def run(model, search, *_):
        seen.append(search.options.early_stop)
        return graphs.Result(tf.constant([[[3]]]), tf.zeros([1, 1]))

    monkeypatch.setattr(graphs, "run", run)
    assert translate(PHRASES[0], *flags)[0] == 0
    assert set(seen) == {expected}


def test_what_precedes_a_long_sentence_is_kept(translate, translator, tmp_path):
    text, first = (
        f"{PHRASES[0]}\n{'in ' * 5000}\n{PHRASES[1]}\n",
        translator.translate(PHRASES[:1])[0],
    )
    status, output, error = translate(text)
    assert (status, output) == (1, f"{first}\n")
    assert "line 2" in error and f"limit of {translator.model.max_seq_len}" in error

    (tmp_path / "out").write_text("earlier work")
    translate(text, "--output", tmp_path / "out")
    assert (tmp_path / "out").read_text() == "earlier work"
    assert [path.read_text("utf-8") for path in tmp_path.glob("partial-*")] == [f"{first}\n"]
    translate(PHRASES[0], "--output", tmp_path / "out")
    assert (tmp_path / "out").read_text("utf-8") == f"{first}\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_an_output_that_cannot_be_written_is_named(translate, cli, tmp_path, monkeypatch):
    full = "Error: Cannot write {}: No space left on device.\n"
    assert translate("May 1", "--output=/dev/full")[::2] == (1, full.format("/dev/full"))
    files = write_parallel(tmp_path, kt.demo_pairs(2))
    for name, *flags in [
        ("translate", "--input", files[1]),
        ("evaluate", *files),
        ("score", *files),
    ]:
        with monkeypatch.context() as patch, open("/dev/full", "w") as file:
            patch.setattr(sys, "stdout", file)
            assert cli(name, MODEL, *flags)[::2] == (1, full.format("standard output"))
            patch.setattr(sys, "stdout", None)  # as Python has it after `>&-`
            assert "standard output: it is closed" in cli(name, MODEL, *flags)[2]


def test_evaluate_score_and_attention(cli, translate, translator, tmp_path):
    pairs = kt.demo_pairs(20, seed=9)
    files, sides = write_parallel(tmp_path, pairs), list(zip(*pairs, strict=True))
    expected = kt.evaluate(translator, *sides)
    del expected["translations"]
    assert json.loads(cli("evaluate", MODEL, *files, "--json")[1]) == expected
    assert "generated" in cli("evaluate", MODEL, "--dataset=demo")[1]
    assert cli("score", MODEL, *files)[1].split() == [f"{s:.4f}" for s in translator.score(*sides)]
    assert cli("attention", MODEL, "May 1", "--kind=cross", "--output", tmp_path / "a.svg")[0] == 0
    assert "<svg" in (tmp_path / "a.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train --source missing --target 100 --output new", "missing: No such file"),
        ("train --source empty --target 100 --output new", "empty is empty"),
        ("train --source 100 --target 99 --output new", "100 has 100 lines but 99 has 99"),
        ("train --source latin --target latin --output new", "latin, line 1: not UTF-8"),
        ("train --source 100 --output new", "--target"),
        ("train --source 100 --target 100 --output full", "holds something other"),
        ("train --source 100 --target 100 --output 99", "holds something other"),
        (
            f"train --source 100 --target 100 --output new --init {MODEL} --d-model 8",
            "fixes --d-model",
        ),
        ("train --output new --steps 5 --minutes 1", "only one of"),
        (f"train --output new --init {MODEL}", "Give the pairs"),
        ("train --output new --minutes 0", "--minutes must be above 0"),
        ("train --output new --dropout-rate nan", "--dropout-rate"),
        ("train --output new --d-model 100 --num-heads 8", "8 must divide --d-model 100"),
        ("train --output new --attention-cls Missing", "--code"),
        ("train --output new --preset huge", "huge"),
        ("translate full --input 100", "full is not a model folder"),
        (f"translate {MODEL} --input missing --output 99", "missing"),
        (f"translate {MODEL} --input 100 --output 100", "also an input"),
        (f"translate {MODEL} --top-k 5", "--sample"),
        (f"evaluate {MODEL} --source 100 --target 99", "has 99"),
        (f"evaluate {MODEL} --source 100 --target 100 --dataset demo", "Give one corpus"),
        (f"score {MODEL} --source 100", "--target"),
        (f"export {MODEL} full", "already exists"),
        (f"export {MODEL} new --quantize int8", "does not take quantize"),
        (f"export {MODEL} new --format litert --beam-size 2", "does not take beam_size"),
        ("import-hf full new", "it has no config.json"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(
    refused, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    for count in (99, 100):
        (tmp_path / str(count)).write_text("".join(f"line {i}\n" for i in range(count)))
    (tmp_path / "empty").touch()
    (tmp_path / "latin").write_bytes("Mädchen\n".encode("latin-1"))
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "thesis.txt").write_text("mine")
    before = snapshot(tmp_path), sorted(tmp_path.rglob("*"))
    assert cause in refused(*arguments.split())
    assert (snapshot(tmp_path), sorted(tmp_path.rglob("*"))) == before


@pytest.mark.slow
def test_batches_of_one_pair_under_the_commands_own_settings(tmp_path):
    """oneDNN is on there, and one of a batch's two parts is empty."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    flags = [*write_parallel(tmp_path, kt.demo_pairs(9)), *SMALL_FLAGS, "--batch-tokens=8"]
    run(*COMMAND, "train", *flags, "--steps=3", "--output", tmp_path / "run", env=environment)
    assert (tmp_path / "run" / "model.keras").exists()


@pytest.mark.slow
def test_training_on_thirty_pairs_with_a_users_class(cli, tmp_path):
    pairs = [*kt.demo_pairs(30), ("No translation.", " "), ("in " * 5000, "长")]
    (tmp_path / "pairs.csv").write_text("".join(f"{a}\t{b}\tcredit\n" for a, b in pairs), "utf-8")
    (tmp_path / "mine.py").write_text(
        "import keras_transformer as kt\n"
        "class Sharper(kt.MultiHeadAttention):\n"
        "    def attend(self, q, k, v, mask):\n"
        "        return super().attend(2 * q, k, v, mask)\n"
    )
    status, output, error = cli(
        *("train", "--pairs", tmp_path / "pairs.csv", "--output", tmp_path / "run", *SMALL_FLAGS),
        *("--minutes=0.02", "--code", tmp_path / "mine.py", "--attention-cls=Sharper"),
    )
    assert status == 0, error
    assert "32 pairs read, 29 kept, 3 dropped" in error
    assert "1 with a blank side" in error and "1 over the limit of 256 tokens" in error
    assert "tokens/s" in error and " left" in error and "validation BLEU" in output
    model = kt.Translator.load(tmp_path / "run").model
    assert type(model.decoder.layers[0].cross_attention).__name__ == "Sharper"
