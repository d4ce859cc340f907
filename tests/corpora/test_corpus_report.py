"""The report before training: what it counts, where it finds a shift, and what `--clean` drops."""

import gzip
import random

import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.corpora import inspection as module
from keras_transformer.corpora.inspection import Inspection
from keras_transformer.corpora.pairs import as_pairs
from keras_transformer.corpora.report import findings

PAIRS = kt.demo_pairs(1500)
DATA = ROOT.parent / "shared" / "data"


def inspect(pairs, validation=()):
    inspection = Inspection(set(validation))
    assert list(inspection.watch(pairs)) == pairs
    return inspection


def without_target(pairs, lost, added):
    """One target is lost at the index `lost`, and a stray one makes up for it before `added`."""
    sources, targets = map(list, zip(*pairs, strict=True))
    targets[lost:added] = [*targets[lost + 1 : added], "a stray line"]
    return list(zip(sources, targets, strict=True))


TEXTS = st.sampled_from(["", "a", "b", "cd", "e?", "7"])


@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=45), st.sets(st.tuples(TEXTS, TEXTS)))
def test_the_counts_are_those_of_a_plain_loop(monkeypatch, pairs, validation):
    for name, size in (("_PAIRS_IN_A_CHUNK", 3), ("_PAIRS_IN_A_BLOCK", 7), ("_HASHES_AT_ONCE", 9)):
        monkeypatch.setattr(module, name, size)
    lines = {module.EQUAL: [], module.IN_VALIDATION: [], module.REPEATED: []}
    for line, pair in enumerate(pairs, start=1):
        tests = pair[0] == pair[1], pair in validation, pair in pairs[: line - 1]
        for found, holds in zip(lines.values(), tests, strict=True):
            found += [line] * (holds and all(pair))
    inspection, faulty = inspect(pairs, validation), set().union(*lines.values())
    assert inspection.counts == {fault: len(found) for fault, found in lines.items() if found}
    assert inspection.first_lines == {fault: found[0] for fault, found in lines.items() if found}
    kept = [pair for line, pair in enumerate(pairs, start=1) if line not in faulty]
    assert list(inspection.without_faults(pairs)) == kept
    assert sum(inspection.dropped().values()) == len(faulty)


def test_a_length_ratio_is_judged_against_the_corpus_own():
    pairs = [(f"{i} {'word ' * 20}", f"{i}{'字' * 20}") for i in range(40)]
    pairs[7], pairs[9] = ("word " * 20, "字"), ("word " * 20, "字" * 100)
    inspection = inspect(pairs)
    assert (
        inspection.counts == {module.LOPSIDED: 2} and inspection.first_lines[module.LOPSIDED] == 8
    )


@given(st.integers(0, 1200), st.integers(150, 1500), st.booleans())
def test_a_lost_line_is_found_near_its_place(lost, length, of_the_sources):
    added = min(len(PAIRS), lost + length)
    pairs = without_target(PAIRS, lost, added)
    pairs = [pair[::-1] for pair in pairs] if of_the_sources else pairs
    [(first, last, offset)] = inspect([("", "")] * 10 + pairs).shifts
    assert abs(first - 11 - lost) <= 50 and abs(last - 10 - added) <= 50
    assert offset == (1 if of_the_sources else -1)


def test_a_stretch_in_no_order_is_found_and_an_order_by_length_is_no_fault():
    targets = random.Random(0).sample([target for _, target in PAIRS[400:700]], 300)
    middle = [(source, target) for (source, _), target in zip(PAIRS[400:], targets, strict=False)]
    [(first, last, offset)] = inspect(PAIRS[:400] + middle + PAIRS[700:]).shifts
    assert abs(first - 401) <= 25 and abs(last - 700) <= 25 and offset == 0
    assert not inspect(PAIRS).counts
    assert not inspect(sorted(PAIRS, key=lambda pair: len(pair[0]))).counts


@pytest.mark.skipif(not DATA.exists(), reason="the real corpora are not here")
def test_real_corpora():
    def parallel(name, *sides):
        return list(kt.read_parallel(*(DATA / name / f"train.{side}.gz" for side in sides)))

    # Line 4093 of the Sepedi file is a stray "ns1:t", and line 6007 is right again.
    [(first, last, _)] = inspect(parallel("autshumato", "en", "nso")).shifts
    assert abs(first - 4093) <= 5 and abs(last - 6006) <= 5
    assert not inspect(parallel("multi30k", "en", "de")).shifts
    with gzip.open(DATA / "tatoeba" / "en-zh.tsv.gz", "rt", encoding="utf-8") as file:
        by_length = [tuple(line.rstrip("\n").split("\t")[:2]) for line in file]
    assert not inspect(by_length).shifts
    assert (
        abs(inspect(without_target(by_length, 7777, len(by_length))).shifts[0].start - 7777) < 200
    )


def test_the_report_gives_each_count_and_the_place():
    pairs = without_target(PAIRS[:600], 300, 600) + [(f"Name {i}",) * 2 for i in range(5)]
    inspection = inspect(pairs, PAIRS[10:20] + PAIRS[-20:])
    report = "\n".join(findings(as_pairs(pairs, "mine"), inspection, cleans=False))
    assert "10 also in the validation pairs, the first at line 11 (10 of the 30 there)" in report
    assert "5 with equal sides, the first at line 601" in report and "unless you give" in report
    assert f"from about line {inspection.shifts[0].start} " in report and "1 line above" in report
