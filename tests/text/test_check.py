"""What a corpus teaches, the splitting of sentences, and the check with its retry."""

import dataclasses
import random
import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.text.preparation import check, sentences, steps
from keras_transformer.text.preparation.from_corpus import preparation_for
from keras_transformer.text.reserved import TOKENS
from keras_transformer.text.strings import PYTHON

RNG = random.Random(0)
WORDS = "a dog cat bird runs sits flies he she says the big quick jumps over lazy vixen".split()


def corpus(source, target, count=400):
    """Pairs of one form, with a few random words for {0} and numbers for {1} and {2}."""
    values = [
        (" ".join(RNG.sample(WORDS, 4)), RNG.randrange(10, 29), RNG.randrange(2000, 2100))
        for _ in range(count)
    ]
    return [(source.format(*x), target.format(*x)) for x in values]


PROSE = corpus(
    'A {0}, "{1}" (yes)?! It\'s: 0123456789.', 'A {0}, "{1}" (yes)?! It\'s: 0123456789.', 9
)
NUMBERS = preparation_for(corpus("A {0}, {1} times.", "A {0}, {1} times.") + PROSE, True)


def split(text, rules=NUMBERS):
    return sentences.split(PYTHON, rules, PYTHON.array([text]))[0].tolist()


def attempts(rules, text, model):
    """The result, what the model read, and whether the line was named."""
    read = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        [found] = rules.translate([text], lambda x: read.extend(x) or list(map(model, x)))
    return found, [re.sub(f"[{TOKENS}]", "_", x) for x in read], bool(caught)


@pytest.mark.parametrize(
    "parts",
    [
        ["A dog runs.", "A cat sleeps."],
        ['He says: "A dog runs.', "A cat sits.", 'A bird flies."', "Then?"],
        ["Dr. Lee and Mrs. J. Smith run, e.g. At No. 5 on Jan. 3.", "So do I.", "2 dogs sit."],
        ['"Stop!" he says.', "a dog runs.", "a cat sits!", "why?"],
        ["See www.example.org/a. or `A. B` and 3.5 kg.", "(It is big.)", "<b>Run.</b>", "Sit"],
        ["He takes vitamin D.", "The dog is on Main St.", "He saw J. A. Brown in the U.S. Army."],
        ["A dog runs.[1]", "Ein Hund, z. B. Rex, kostet 5 Mio. Euro."],
        ["A dog runs .", "A cat sits ."],
        ["कुत्ता दौड़ता है।", "बिल्ली सोती है।"],
    ],
)
def test_sentences_are_found(parts):
    assert split(" ".join(parts)) == parts


def test_what_stands_between_sentences():
    assert split("狗跑。“猫睡！”鸟飞") == ["狗跑。", "“猫睡！”", "鸟飞"]
    assert split("他是谁?我不知道") == ["他是谁?", "我不知道"] and len(split("see a?b=c")) == 1
    assert split("A dog.<br>A cat\n\nA bird") == ["A dog.<br>", "A cat\n\n", "A bird"]
    text = " A dog runs.  A cat sits.\n\nA bird flies. "
    assert NUMBERS.translate([text], lambda x: x) == [text.replace("  ", " ")]
    assert NUMBERS.translate(["A dog. A cat."], lambda x: ["狗。", "猫。"]) == ["狗。猫。"]
    assert split("At Yahoo! Mail. Yes.", NUMBERS.with_options({"Yahoo! Mail": "Y"}))[1] == "Yes."


def test_a_quotation_of_several_sentences_keeps_its_two_marks():
    def closes_quotations(text):
        return text + '"' * (text.count('"') % 2)

    text = 'He says: "A dog runs. A cat sits. A bird flies."'
    assert attempts(NUMBERS, text, closes_quotations)[0] == text


def test_abbreviations_and_paragraphs_are_the_corpuss():
    assert len(split("Am 3. Mai kam Abt. Sieben")) == 3
    german = preparation_for(corpus("Am {1}. Mai {0} Abt. Sieben.", "x") + PROSE, True)
    assert split("Am 3. Mai kam Abt. Sieben. Gut.", german) == [
        "Am 3. Mai kam Abt. Sieben.",
        "Gut.",
    ]
    assert german.split_sentences
    paragraphs = preparation_for(corpus("A {0}. A {0}.", "A {0}. A {0}."), True)
    assert attempts(paragraphs, "A dog. A cat.", str)[1] == ["A dog. A cat."]


@pytest.mark.parametrize(
    ("source", "target", "count", "kinds"),
    [
        ("{0} {1}", "{1} {0}", 400, {"dd": "copied"}),
        ("{0} {1}", "{1} {0}", 50, {}),  # too few to learn from
        ("{0} ${1}.5", "{1},5 $", 400, {"$dd.d": "copied"}),
        ("{0} {1}th", "{1}. {0}", 400, {"ddaa": "numbers kept"}),
        ("{1}.02.{2}", "{2}-02-{1}", 50, {"dd.dd.dddd": "rewritten"}),
        ("{0} & {1}", "{0} and a dozen", 400, {"&": "rewritten", "dd": "rewritten"}),
    ],
)
def test_the_corpus_says_which_kinds_the_model_reads(source, target, count, kinds):
    assert dict(preparation_for(corpus(source, target, count), True).kinds) == kinds


def test_a_kind_that_the_targets_rewrite_is_left_to_the_model():
    rules = preparation_for(corpus("{1}.02.{2}", "{2}-02-{1}"), True)
    found = attempts(rules, "28.02.2026", lambda _: "2026-02-28")
    assert found == ("2026-02-28", ["28.02.2026"], False)


@pytest.mark.parametrize(
    ("source", "result", "passes"),
    [
        ("29 children", "29 Kinder", True),
        ("29 children", "Zwei9 Kinder", False),
        ("29 children", "129 Kinder", False),
        ("29 children", "29 Kinder 29", False),
        ("7 and 7", "7 und", False),
        ("Take 8.4 ml", "8,4 ml", True),
        ("Take 8.4 ml", "84 ml", False),
        ("to 01234", "an 1234", False),
        ("0.125 l", "125 l", False),
        ("1,234,567.5 m", "1 234 567,5 m", True),
        ("12 500 m", "12.500 m", True),
        ("pays $500", "zahlt 500 $", True),
        ("pays $500", "zahlt 500", False),
        ("at -5 now", "bei 5", False),
        ("edit config.yaml", "config.yaml ändern", True),
        ("edit config.yaml", "Konfig.yaml ändern", False),
        ("A man sits down", "Ein Mann und ein Mann und ein Mann und ein Mann", False),
        ("A man sits down", "人坐下坐下坐下", False),
        ("No, no, no, no", "Nein, nein, nein, nein, nein", True),
        ("A man with a parasol", "Ein Sonnenschirmschirmschirm", False),
        ("A man sits down", "", False),
        ("A man in a red shirt sits on a bench and reads a long book", "Ein Mann", False),
    ],
)
def test_the_check(source, result, passes):
    rules = kt.Preparation(adds_numbers=False, length_ratio=1.2, length_tolerance=1.8)
    [fault] = check.faults(
        PYTHON, rules, PYTHON.array([source]), PYTHON.array([result]), np.zeros(1, int)
    )
    assert (fault == check.NONE) == passes


@given(st.lists(st.lists(st.sampled_from("ab"), max_size=14), min_size=1, max_size=4))
def test_loops_are_those_that_a_backreference_finds(rows):
    expected = [bool(re.search(r"(.)\1{3}|(.{2,8})\2{2}", "".join(row))) for row in rows]
    found = check.repeats(PYTHON, PYTHON.array([" ".join(row) for row in rows]))
    np.testing.assert_array_equal(found, expected)


def test_a_changed_number_is_retried_as_a_span():
    assert attempts(NUMBERS, "A dog, 29 times.", str)[1] == ["A dog, 29 times."]
    found = attempts(NUMBERS, "A dog, 29 times.", lambda text: text.replace("2", "Zwei"))
    assert found == ("A dog, 29 times.", ["A dog, 29 times.", "A dog, _ times."], False)
    imported = dataclasses.replace(NUMBERS, reserved_tokens=False, alphabet="")
    found = attempts(imported, "A dog runs to a_b over", lambda text: text.replace("_", " "))
    assert found == (
        "A dog runs to a_b over",
        ["A dog runs to a_b over", "A dog runs to over"],
        False,
    )


def test_an_imported_model_may_rewrite_the_usual_kinds_and_reads_tokens_as_they_are():
    rules = kt.Preparation.for_vocabulary(["▁Take"])
    text, result = "On the 1st at 5 pm, e.g. here", "Am 1. um 17 Uhr, z. B. hier"
    assert attempts(rules, text, lambda _: result) == (result, [text], False)
    assert attempts(rules, "Now Press Ctrl+C", str)[1] == ["Now Press Ctrl+C"]


def test_a_changed_number_does_not_pass_beside_its_span():
    rules = kt.Preparation.for_vocabulary(["▁take"])
    assert attempts(rules, "Take 0.125 mg.", lambda _: "Nimm 125 mg.")[2]


def test_a_sentence_with_more_spans_than_tokens_is_translated_in_clauses():
    text = "He says " + ", ".join(f"{number} dog" for number in range(100, 114)) + "."
    found, read, named = attempts(NUMBERS, text, str)
    assert (found, read[-1], named) == (text, "_ dog.", False)
    without_tokens = dataclasses.replace(NUMBERS, reserved_tokens=False, alphabet="a-zA-Z,. ")
    assert attempts(without_tokens, text, str)[0] == text


def test_a_result_that_drops_a_clause_is_retried_in_clauses():
    text = "A dog runs, a big cat sits over the lazy vixen, a quick bird flies over the dog."
    found, read, named = attempts(NUMBERS, text, lambda x: re.sub(",.+", ".", x))
    assert (found, len(read), named) == (text, 4, False)


def test_what_fails_twice_is_named():
    with pytest.warns(kt.FailedCheckWarning, match="lines 2, 3[.]") as caught:
        NUMBERS.translate(["7", "A dog.", "A cat. A dog."], lambda x: ["wau " * 9] * len(x))
    assert caught[0].message.indices == [1, 2]


def test_t5_is_split_and_checked_only_where_it_translates():
    pieces = ["<pad>", "</s>", "<unk>", "▁a"]
    for prefix, translates in {"": False, "summarize:": False, "translate English:": True}.items():
        rules = kt.Preparation.for_vocabulary(pieces, prefix)
        assert rules.check == rules.split_sentences == translates


def test_an_endless_word_is_copied_and_a_repeated_letter_may_not_grow():
    assert NUMBERS.translate([f"A {'a' * 625}"], lambda texts: texts) == [f"A {'a' * 625}"]
    assert "aa" not in steps.prepare(PYTHON, NUMBERS, f"A {'a' * 625}").text
    sources, results = PYTHON.array(["a" * 39] * 2), PYTHON.array(["a" * 40, "a" * 88])
    faults = check.faults(PYTHON, NUMBERS, sources, results, PYTHON.full([2], check.NONE))
    assert list(faults) == [check.NONE, check.GARBLED]
