"""Comparing models, the sentences worst first, and `translate --confidence`."""

import csv
import json
import re
import sys

import pytest
import sacrebleu
from helpers import FIXTURES, MODEL, PHRASES, run, write_parallel
from hypothesis import example, given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.cli import sheets
from keras_transformer.translator import comparison

PAIRS = kt.demo_pairs(40, seed=9)
SOURCES, TARGETS = zip(*PAIRS, strict=True)


@pytest.fixture
def loaded(translator, monkeypatch):
    """Every folder gives the shared model, which has its graphs. The marian one is cut short."""

    class Terse(kt.Translator):
        def translate(self, *arguments, **options):
            return [text[:-3] for text in super().translate(*arguments, **options)]

    terse = Terse(translator.model, translator.tokenizer)
    monkeypatch.setattr(
        kt.Translator, "load", lambda folder: terse if folder.endswith("marian") else translator
    )


def test_the_comparison_is_that_of_sacrebleus_own_command(tmp_path):
    systems = [[text[: -1 - (i % n == 0)] for i, text in enumerate(SOURCES)] for n in (3, 4)]
    for name, lines in zip("rab", [SOURCES, *systems], strict=True):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    flags = "r -i a b -m bleu chrf --paired-bs -f text -w 2 -q".split()
    table = run(sys.executable, "-X", "utf8", "-m", "sacrebleu", *flags, cwd=tmp_path)
    results = comparison.compare(systems, SOURCES)
    ours = [(x[key], *x[f"{key}_interval"]) for x in results for key in ("bleu", "chrf")]
    theirs = [map(float, x) for x in re.findall(r"([\d.]+) \(([\d.]+) ± ([\d.]+)\)", table)]
    for found, (score, mean, half) in zip(ours, theirs, strict=True):
        assert found == pytest.approx((score, mean - half, mean + half), abs=0.011)
    p_values = [f"{results[1][f'{key}_p_value']:.4f}" for key in ("bleu", "chrf")]
    assert p_values == re.findall(r"\(p = ([\d.]+)\)", table)


def test_evaluate_says_which_models_differ(loaded, cli, tmp_path):
    arguments = (
        "evaluate",
        MODEL,
        FIXTURES / "v1" / "marian",
        MODEL,
        *write_parallel(tmp_path, PAIRS),
    )
    first, terse, same = json.loads(cli(*arguments, "--json")[1])["models"]
    assert first["bleu_p_value"] is None and terse["model"].endswith("marian")
    assert terse["bleu_interval"][0] < terse["bleu"] < terse["bleu_interval"][1]
    assert terse["chrf_p_value"] < 0.01 and same["chrf_p_value"] == same["bleu_p_value"] == 1
    verdicts = [x.split(": ")[-1] for x in cli(*arguments)[1].splitlines() if "Against" in x]
    assert verdicts == ["worse"] * 2 + ["could be chance"] * 2


def test_the_sentences_come_worst_first(loaded, cli, translator, tmp_path):
    pairs = [("", "空"), *PAIRS[:5], (SOURCES[5], "=1+1"), *PAIRS[6:9]]
    files = write_parallel(tmp_path, pairs)
    assert cli("evaluate", MODEL, *files, "--sentences", tmp_path / "s.tsv")[0] == 0
    with open(tmp_path / "s.tsv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, dialect="excel-tab"))
    assert (len(rows), rows[0]["pair"], rows[0]["reference"]) == (9, "7", "'=1+1")
    assert rows == sorted(rows, key=lambda row: float(row["chrf"]))
    for row in rows:
        source, target = pairs[int(row["pair"]) - 1]
        [(text, confidence)] = translator.translate_with_confidence([source])
        assert (row["source"], row["translation"]) == (source, text)
        assert float(row["confidence"]) == pytest.approx(confidence, abs=1e-3)
        assert float(row["chrf"]) == round(sacrebleu.sentence_chrf(text, [target]).score, 2)

    cli("evaluate", MODEL, MODEL, *files, "--sentences", tmp_path / "s.jsonl")
    row = json.loads((tmp_path / "s.jsonl").read_text("utf-8").splitlines()[0])
    assert row["reference"] == "=1+1" and row["translation_1"] == row["translation_2"]


@example(["a;=1+1;b"], "csv")
@given(st.lists(st.text("=+-@\"',;\t\n aä字"), min_size=1), st.sampled_from(["csv", "tsv"]))
def test_a_sheet_gives_each_text_back_and_holds_no_formula(tmp_path, texts, kind):
    path = tmp_path / f"sheet.{kind}"
    sheets.write(str(path), [{"n": -1, "text": text} for text in texts])
    with open(path, encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file, delimiter="," if kind == "csv" else "\t")
    for (number, cell), text in zip(rows, texts, strict=True):
        assert number == "-1" and cell.replace("'", "") == text.replace("'", "")
        assert cell == text or set(text) & set("=+-@")
        assert not any(part.strip().startswith(tuple("=+-@")) for part in cell.split(";"))


def test_translate_prints_a_confidence(loaded, cli, translator, tmp_path):
    (tmp_path / "in").write_text(f"{PHRASES[0]}\n\n")
    [(text, confidence)] = translator.translate_with_confidence(PHRASES[:1])
    _, output, _ = cli("translate", MODEL, "--input", tmp_path / "in", "--confidence")
    assert output == f"{confidence:.4f}\t{text}\n1.0000\t\n"


def test_mistakes_are_refused_before_any_model_is_loaded(refused, tmp_path, monkeypatch):
    monkeypatch.setattr(kt.Translator, "load", None)
    files = write_parallel(tmp_path, PAIRS)
    (tmp_path / "p.tsv").symlink_to(files[1])
    evaluate = "evaluate", *files, MODEL
    assert "nowhere is not a model" in refused(*evaluate, "nowhere")
    assert "also an input" in refused(*evaluate, "--sentences", tmp_path / "p.tsv")
    assert ".jsonl" in refused(*evaluate, "--sentences", tmp_path / "s.xlsx")
    assert "--n-best" in refused("translate", MODEL, "--confidence", "--n-best=2")
    monkeypatch.setattr(comparison, "MOST_SENTENCES", 39)
    assert "at most 39 pairs" in refused(*evaluate, MODEL)
