"""Reading files as people save them."""

import csv
import gzip
import io
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.corpora.lines import read_lines
from keras_transformer.text.cleaning import MAX_LINE_CHARACTERS

PAIRS = [
    ("A dog runs.", "Ein Hund läuft."),
    ('"Stop," he said; twice.', '"Halt", sagte er; zweimal.'),
    ('"An open quote', "你好，世界？"),
    ("Two girls sing.", "Zwei Mädchen singen."),
]


def table(rows, delimiter):
    if delimiter == "\t":
        return "".join("\t".join(row) + "\n" for row in rows)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="pairs.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(kt.read_pairs(tmp_path / name, **options))

    return read


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize(
    "rows",
    [
        PAIRS,
        [("en", "de"), *PAIRS],
        [("English", "German"), *PAIRS],
        [("Source text", "Target text"), *PAIRS],
        [("My corpus",), (), ("source", "target"), *PAIRS],
        [("My corpus", ""), ("", ""), ("en", "de"), *PAIRS, ("", "")],
        [("My corpus",), *PAIRS],
        [PAIRS[0], (), ("", ""), *PAIRS[1:], ()],
        [(*pair, "CC-BY 2.0 (France) #12") for pair in PAIRS],
        [("", *pair, "") for pair in PAIRS],
        [("id", "target", "source"), *((str(i), b, a) for i, (a, b) in enumerate(PAIRS))],
    ],
)
def test_layouts(read, rows, delimiter):
    text = table(rows, delimiter)
    assert read(text) == PAIRS
    assert read("\ufeff" + text.replace("\n", "\r\n").rstrip("\r\n")) == PAIRS
    assert read(gzip.compress(text.encode()), "pairs.txt.gz") == PAIRS


@pytest.mark.parametrize("nested", [False, True])
def test_json_lines(read, nested):
    records = [{"en": a, "de": b} for a, b in PAIRS]
    records[2] = dict(reversed(records[2].items()))
    lines = [json.dumps({"id": 1, "translation": r} if nested else r) for r in records]
    text = "\ufeff" + "\r\n\r\n".join(lines)
    assert read(text) == PAIRS
    assert read(text, columns="de,en") == [(b, a) for a, b in PAIRS]


@pytest.mark.parametrize(
    "first",
    [
        ("It works.", "Es funktioniert."),
        ("No problem", "No importa"),
        ("English is fun", "Englisch macht Spaß"),
    ],
)
def test_a_pair_is_not_taken_for_a_header(read, first):
    assert read(table([first, *PAIRS], "\t")) == [first, *PAIRS]


def test_a_metadata_column_is_never_the_source(read):
    rows = [(f"s{i}f", *pair) for i, pair in enumerate(PAIRS)]
    assert read(table([("domain", "en", "de"), *rows], ",")) == PAIRS
    assert read(table([("id", "en", "de"), *rows], ",")) == PAIRS
    with pytest.raises(kt.InputError, match="--columns"):
        read(table(rows, "\t"))


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_tabs_with_a_spreadsheets_quotes(read, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter="\t", quoting=quoting).writerows([("en", "de"), *PAIRS])
    assert read(text.getvalue()) == read(text.getvalue(), format="quoted-tsv") == PAIRS
    with pytest.raises(kt.InputError, match="--pairs-format quoted-tsv"):
        read('"Hi."\t"Hallo."\n"Go."\t"Geh."\n')
    assert read('"Hi."\t"Hallo."\nGo.\tGeh.\n') == [('"Hi."', '"Hallo."'), ("Go.", "Geh.")]


def test_a_stray_tab_and_a_missing_value(read):
    text = table([*PAIRS * 9, ("Name:", "John", "Name: Johann")], "\t")
    with pytest.warns(UserWarning, match="line 37: left out"):
        assert read(text) == PAIRS * 9
    assert read(text, columns="1,2")[-1] == ("Name:", "John")
    assert read('{"en": "Hi", "de": NaN}') == [("Hi", "")]


def test_columns_and_header_flags(read):
    text = table([("nr", "frage", "antwort"), *(("7", *pair) for pair in PAIRS)], "\t")
    assert read(text, columns="Frage,antwort") == PAIRS
    assert read(text, columns=(3, 2), header=True) == [(b, a) for a, b in PAIRS]
    assert read(table([("en", "de"), *PAIRS], ","), header=False) == [("en", "de"), *PAIRS]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("One column.\nAnd no more.\n", "two columns"),
        (table([("frage", "antwort"), *PAIRS], "\t"), "--header or --no-header"),
        (table([(str(i), *pair) for i, pair in enumerate(PAIRS)], "\t"), "--columns"),
        ("a b,c;d e\nf g,h;i j\n", "--pairs-format"),
        ("a b,c d\ne f,g h\ni, j,k l\n", "line 3: 3 fields"),
        ('a b,c d\ne f,g h\ni j,k l\n"m n,o p\n', "line 4: not valid CSV"),
        ('{"en": "a", "de": "b"}\n{"en": "c", "de": \n', "line 2: not JSON"),
        ('{"en": "a", "de": "b", "fr": "c"}\n', "--columns"),
        ('[{"en": "a", "de": "b"}]', "JSON array"),
        ("a b\tc\rd e\tf\rg h\ti\n", "CR alone"),
        ("a b\tc\nMädchen\td\n".encode("cp1252"), r"pairs.csv, line 2: not UTF-8.*--encoding"),
        ("a b\tc\n".encode("utf-16-le"), "--encoding"),
    ],
)
def test_doubtful_files_are_refused(read, content, cause):
    with pytest.raises(kt.InputError, match=cause):
        read(content)


def test_other_encodings_and_broken_gzip(read):
    assert read(table(PAIRS, "\t").encode("utf-16"), encoding="utf-16") == PAIRS
    with pytest.raises(kt.InputError, match="not a whole gzip"):
        read(gzip.compress(table(PAIRS, "\t").encode())[:-9], "pairs.gz")


words = st.text("ab ,;\"\n'ß你", max_size=8).map(lambda text: f"x {text} y.")


@given(st.lists(st.tuples(words, words), min_size=1), st.sampled_from(["csv", "semicolon"]))
def test_whatever_a_spreadsheet_writes_comes_back(read, pairs, format):
    text = table(pairs, "," if format == "csv" else ";")
    assert read(text, format=format) == [
        tuple(x.replace("\n", " ") for x in pair) for pair in pairs
    ]


@pytest.mark.parametrize("character", ["\r", "\u2028", "\x85", "\f"])
def test_lines_end_at_lf_alone(tmp_path, character):
    (tmp_path / "a").write_bytes(f"\ufeffone{character}two\r\nthree".encode())
    (tmp_path / "b").write_bytes(b"eins\ndrei\n\n")
    pairs = kt.read_parallel(tmp_path / "a", tmp_path / "b")
    assert list(pairs) == [("one two", "eins"), ("three", "drei")]


def test_an_endless_line_is_refused(tmp_path):
    (tmp_path / "a").write_text("x" * MAX_LINE_CHARACTERS + "\n" + "x" * (MAX_LINE_CHARACTERS + 1))
    lines = read_lines(tmp_path / "a")
    assert len(next(lines)) == MAX_LINE_CHARACTERS
    with pytest.raises(kt.InputError, match="line 2: over the limit of 1,000,000"):
        next(lines)


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(kt.InputError, match="is a pipe"):
        kt.read_pairs(tmp_path / "pipe")
