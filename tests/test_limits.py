"""Input far beyond each stated limit, given to a command whose memory and time are capped."""

import gzip
import io
import subprocess
import sys
import zipfile

import openpyxl
import pytest
from helpers import COMMAND, MODEL

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
# TensorFlow does not fit, so each refusal must also come before it starts.
CAPS = "ulimit -d 500000; ulimit -t 10; export OPENBLAS_NUM_THREADS=1"
MEGABYTE = b"a" * 10**6


def packed(start, piece, times):
    return gzip.compress(start) + gzip.compress(piece) * times


def workbook(start, piece, times, end, member="xl/worksheets/sheet1.xml"):
    """A workbook of two rows, with more at the end of its rows or in another member."""
    book = openpyxl.Workbook()
    book.active.append(["A dog runs.", "Ein Hund läuft."])
    book.active.append(["A cat sits.", "Eine Katze sitzt."])
    book.save(plain := io.BytesIO())
    old = zipfile.ZipFile(plain)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name in old.namelist():
            before, mark, after = old.read(name).partition(b"</sheetData>")
            with new.open(name, "w") as xml:
                xml.writelines([before, *[start, *[piece] * times, end] * (name == member)])
                xml.write(mark + after)
    return file.getvalue()


CELL = b'<row r="3"><c t="inlineStr"><is>%b', b"%b</is></c></row>"
RUNS = b"<r><t>aaaaaa</t></r>" * 50_000
LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
FILES = {
    "line.gz": lambda: packed(b"A dog.\n", MEGABYTE, 5000),
    "first.gz": lambda: packed(b"", MEGABYTE, 5000),
    "large.po.gz": lambda: packed(b'msgid "a"\nmsgstr "b"\n', b"#\n" * 500_000, 5000),
    "field.csv": lambda: b'a b,c d\ne f,g h\ni j,k l\n"m n,o p\n' + b"q r,s t\n" * 500_000,
    "text.tmx.gz": lambda: packed(b"<tmx><body><tu><tuv><seg>", MEGABYTE, 5000),
    "laughs.tmx": lambda: f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{LAUGHS}]><tmx>&e9;</tmx>'.encode(),
    "cell.xlsx": lambda: workbook(CELL[0] % b"<t>", MEGABYTE, 300, CELL[1] % b"</t>"),
    "longer.xlsx": lambda: workbook(CELL[0] % b"<t>", MEGABYTE, 2, CELL[1] % b"</t>"),
    "runs.xlsx": lambda: workbook(CELL[0] % b"", RUNS, 100, CELL[1] % b""),
    "row.xlsx": lambda: workbook(b'<row r="2000000000"><c><v>1</v></c></row>', b"", 0, b""),
    "large.xlsx": lambda: workbook(b"", MEGABYTE, 1001, b"", "xl/styles.xml"),
    "many.tsv": lambda: b"A dog runs.\tEin Hund rennt.\n" * 1_000_000,
    "term.tsv": lambda: b"a " * 400_000 + b"\tb\n",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("translate $MODEL --input line.gz", "line 2: over the limit of 1,000,000"),
        ("translate $MODEL < first.gz", "line 1: over the limit of 1,000,000"),
        ("train --output run --source line.gz --target line.gz", "over the limit of 1,000,000"),
        ("train --output run --pairs line.gz", "over the limit of 1,000,000"),
        ("train --output run --pairs large.po.gz", "over the limit of 100 MB"),
        ("train --output run --pairs field.csv", "field limit (131072)"),
        ("train --output run --pairs text.tmx.gz", "XML"),
        ("train --output run --pairs laughs.tmx", "entity"),
        ("train --output run --pairs cell.xlsx", "a cell is over the limit"),
        ("train --output run --pairs longer.xlsx", "row 3, a cell is over the limit"),
        ("train --output run --pairs runs.xlsx", "a cell is over the limit"),
        ("train --output run --pairs row.xlsx", "limit of 1,048,576 rows"),
        ("train --output run --pairs large.xlsx", "over the limit of 1 GB"),
        ("evaluate $MODEL $MODEL --pairs many.tsv", "at most 20,000 pairs"),
        ("translate $MODEL --glossary term.tsv", "over the limit of 64"),
        ("translate $MODEL --beam-size 1000000", "at most 4096"),
        ("evaluate $MODEL --dataset demo --beam-size 1000000", "at most 4096"),
        ("export $MODEL out --beam-size 1000000", "at most 4096"),
        ("translate $MODEL --threads 1000000", "1<=x<=1024"),
    ],
)
def test_input_beyond_a_limit_is_refused(tmp_path, arguments, cause):
    for name in FILES.keys() & arguments.split():
        (tmp_path / name).write_bytes(FILES[name]())
    script = f'{CAPS}; MODEL="{MODEL}"; "$@" {arguments}'
    done = subprocess.run(
        ["sh", "-c", script, "-", *COMMAND],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr and cause in done.stderr.splitlines()[-1]
