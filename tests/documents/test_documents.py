"""`translate-file`: only the text of a document changes."""

import html
import re
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import polib
import pytest
from fakes import accent, same
from helpers import MODEL, ROOT
from hypothesis import assume, example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import keras_transformer as kt
from keras_transformer.documents.messages import Syntax
from keras_transformer.documents.stand_ins import pieces_of
from keras_transformer.documents.translation import translate_file
from keras_transformer.text.reserved import SLOTS, TOKENS

REAL = ROOT.parent / "shared" / "data" / "formats"


def phrases(*extra):
    """Text in which only the words that are to be translated have an `o`."""
    words = st.sampled_from(["dog", "Two", "go,", "now.", "你好", "7", "50%", "{1}", *extra])
    return st.lists(words, max_size=6).map(lambda some: " ".join(["so", *some]))


# Subtitles

SRT = """1
00:00:01,000 --> 00:00:02,000 X1:5
{\\an8}<font color="gold">A dog runs
over the road.</font>

2
00:00:03,000 --> 00:00:04,000
- Who?
- <i>You</i> two.

3
00:00:05,000 --> 00:00:06,000
1984

"""


def test_srt(run):
    texts = {"A dog runs over the road.": "Ein Hund rennt heute über die Straße."}
    result = run(".srt", SRT, lambda text: texts.get(text) or accent(text))
    assert run.texts == ["A dog runs over the road.", "Who?", "<1>You</1> two."]
    assert result == SRT.replace(
        "A dog runs\nover the road.", "Ein Hund rennt heute\nüber die Straße."
    ).replace("Who?\n- <i>You</i> two", "Whö?\n- <i>Yöu</i> twö")
    windows = "\ufeff" + SRT.replace("\n", "\r\n")
    assert run(".srt", windows.encode("utf-16-le")) == "\ufeff" + run(".srt", SRT).replace(
        "\n", "\r\n"
    )
    assert "一只狗跑\n过马路。</font>" in run(
        ".srt", SRT[: SRT.index("\n\n")], lambda _: "一只狗跑过马路。"
    )


@pytest.mark.parametrize(
    ("cue", "expected"),
    [
        ("[dog barking]", "[x]"),
        ("<i>(man laughs)</i> No (or yes).", "<i>(x)</i> x"),
        ("[Tom] A man runs.", "[x] x"),
        ("- JOHN: A man runs.", "- JOHN: x"),
        ("♪ la la ♪", "♪ x ♪"),
    ],
)
def test_the_marks_of_sounds_and_speakers_stay(run, cue, expected):
    times = "1\n00:00:01,000 --> 00:00:02,000\n"
    assert run(".srt", times + cue, lambda _: "x") == times + expected
    assert run(".srt", times + r"a dog\Nruns\hoff") == times + r"a dög\Nruns\höff"
    assert run.texts == ["a dog <x1/> runs <x2/> off"]


def test_vtt(run):
    text = """WEBVTT - a dog

STYLE
::cue { color: gold }

NOTE no dog
too

intro
00:01.000 --> 00:02.000 position:0%
<v Bob>Tom &amp; <00:01.500><c.loud>co</c>
<v Rob>x &lt; o
"""
    assert run(".vtt", text, lambda x: accent(x) + " -->") == text.replace(
        "Tom &amp; <00:01.500><c.loud>co</c>", "Töm &amp; <00:01.500><c.loud>cö</c> →"
    ).replace("&lt; o", "&lt; ö →")
    assert run.texts == ["Tom & <x1/><2>co</2>", "x < o"]


@pytest.mark.parametrize(
    ("cue", "read", "expected"),
    [
        ("-Who came?\n-20 children came.", ["Who came?", "20 children came."], "-x\n-x"),
        ("Who came?\n-20 children.", ["Who came?", "20 children."], "x\n-x"),
        ("It is\n-20 degrees.", ["It is -20 degrees."], "x"),
        ("-20 degrees.", ["-20 degrees."], "x"),
        ("MAN 2: Go.\nJOSÉ (V.O.): No.", ["Go.", "No."], "MAN 2: x\nJOSÉ (V.O.): x"),
        ("DR. O'NEIL:\nGo.", ["Go."], "DR. O'NEIL:\nx"),
        ("Tom: Go\nAnn: No", ["Tom: Go", "Ann: No"], "x\nx"),
        ("Speaker 1: Go.", ["Go."], "Speaker 1: x"),
        ("\u200e- Go.\n\u200e- No.", ["Go.", "No."], "\u200e- x\n\u200e- x"),
        ("- Go. - No.", ["Go.", "No."], "- x - x"),
        ("[door opens]\nGo.", ["door opens", "Go."], "[x]\nx"),
    ],
)
def test_each_speaker_keeps_a_line_and_a_label(run, cue, read, expected):
    times = "1\n00:00:01,000 --> 00:00:02,000\n"
    assert run(".srt", times + cue, lambda _: "x") == times + expected and run.texts == read


def test_words_with_times_of_their_own_may_become_fewer(run):
    cue = "WEBVTT\n\n00:00.000 --> 00:02.000\n{}<00:01.000><c>{}</c><00:01.500><c> {}</c>".format
    assert run(".vtt", cue("a", " b", "c"), lambda _: "x<x1/><x2/> y") == cue("x", "", "y")
    assert run.texts == ["a<x1/> b<x2/> c"]


cue_lines = st.tuples(st.sampled_from(["", "- "]), phrases("<i>on</i>", "&amp;")).map("".join)


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
@given(st.lists(st.lists(cue_lines, min_size=1, max_size=3), min_size=1, max_size=4), st.booleans())
def test_subtitles_keep_their_cues(run, suffix, cues, numbered):
    times = "00:00:0{0},000 --> 00:00:0{0},900".replace(",", "," if suffix == ".srt" else ".")
    heads = [f"{i + 1}\n" * numbered + times.format(i) + "\n" for i in range(len(cues))]
    blocks = [head + "\n".join(lines) for head, lines in zip(heads, cues, strict=True)]
    text = "\n\n".join(["WEBVTT"] * (suffix == ".vtt") + blocks) + "\n"
    assert run(suffix, text, same) == text
    found = run(suffix, text).split("\n\n")[-len(cues) :]
    for block, head, lines in zip(found, heads, cues, strict=True):
        assert block.startswith(head) and len(block[len(head) :].splitlines()) <= len(lines)
        assert "".join(block[len(head) :].split()) == re.sub(" ", "", "".join(lines)).replace(
            "o", "ö"
        )
        assert block.count("\n- ") == sum(line.startswith("- ") for line in lines)


# PO

PO = r"""# A title
msgid ""
msgstr ""
"Project-Id-Version: x\n"
"Language: ru\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=3; plural=n%10==1 && n%100!=11 ? 0 : n%10>=2 && "
"n%10<=4 ? 1 : 2;\n"

#. For the door
#: door.c:1
#, c-format
msgctxt "door"
msgid ""
"Open %s (mode %o) or "
"\"go\"\n"
msgstr ""

msgid "Done"
msgstr "Готово"

#, fuzzy
#| msgid "Old"
msgid "Older"
msgstr "Старый"

#| msgid "Dog"
msgid "One dog"
msgid_plural "%d dogs"
msgstr[0] ""
msgstr[1] ""

#~ msgid "Gone"
#~ msgstr ""
"""


def test_po(run):
    assert run(".po", PO) == (
        PO.replace("#, c-format", "#, fuzzy, c-format")
        .replace('\\n"\nmsgstr ""', '\\n"\nmsgstr "Open %s (möde %o) ör \\"gö\\"\\n"')
        .replace('#| msgid "Dog"', '#, fuzzy\n#| msgid "Dog"')
        .replace('[0] ""\nmsgstr[1] ""', '[0] "%d dögs"\nmsgstr[1] "%d dögs"\nmsgstr[2] "%d dögs"')
    )
    assert run.counts == (2, 2, 0)
    assert list(kt.read_pairs(run.output)) == [("Done", "Готово")]  # ours are not trained on
    legacy = PO.replace("UTF-8", "KOI8-R").encode("koi8-r")
    assert "charset=UTF-8" in (result := run(".po", legacy)) and "Готово" in result


@pytest.mark.parametrize(
    ("message", "read", "written", "expected"),
    [
        ("E&xit", ["Exit"], "Beenden", "&Beenden"),
        ("Save _As…", ["Save As…"], "Sichern als…", "Sichern _als…"),
        ("&Open...", ["Open..."], "打开...", "打开(&O)..."),
        ("&Save\tCtrl+S", ["Save"], "Ablage", "&Ablage\tCtrl+S"),
        ("%L1 in /etc/hosts.", ["{1} in {2}."], "{2}: {1}", "/etc/hosts: %L1"),
        (
            "C:\\a\\b.txt or (*.png *.jpg);;",
            ["{1} or {2}"],
            "{1} {2}x",
            "C:\\a\\b.txt (*.png *.jpg);;x",
        ),
        ("R&D in file_name", ["R&D in file_name"], "x", "x"),
        ("  -v, --verbose   say more", ["say more"], "x", "  -v, --verbose   x"),
        ("No.\n\nYes.", ["No.", "Yes."], "x", "x\n\nx"),
        ("a long\nline", ["a long <x1/> line"], "b<x1/> c", "b\nc"),
        (
            "{n, plural, one {a dog} other {{n} dogs}}",
            ["a dog", "{1} dogs"],
            None,
            "{n, plural, one {a dög} other {{n} dögs}}",
        ),
    ],
)
def test_what_a_message_holds(run, message, read, written, expected):
    text = f'msgid "{polib.escape(message)}"\nmsgstr ""\n'
    result = run(".po", text, (lambda _: written) if written else accent)
    assert run.texts == read and polib.pofile(result)[0].msgstr == expected


messages = phrases("%s", "%(n)d", "<b>on</b>", "\n", "\t", '"', "\\", "\n\n", " ", "&Go", "--all")


@given(st.lists(st.tuples(messages, st.sampled_from(["", "\n", " "])).map("".join), unique=True))
def test_a_catalogue_keeps_its_entries(run, sources):
    catalogue = polib.POFile()
    catalogue.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
    catalogue.extend(polib.POEntry(msgid=x, comment="note", flags=["x-flag"]) for x in sources)
    for function, letter in ((same, "o"), (accent, "ö")):
        found = polib.pofile(run(".po", str(catalogue), function))
        assert [(x.msgid, x.msgstr, x.comment, x.flags) for x in found] == [
            (x, x.replace("o", letter), "note", ["fuzzy", "x-flag"]) for x in sources
        ]


def test_a_templates_own_flag_is_not_its_first_messages(run):
    text = '#, fuzzy\nmsgid ""\nmsgstr "Language: \\n"\n\n#: a.py:1\nmsgid "go"\nmsgstr ""\n'
    result = run(".pot", text)
    assert polib.pofile(result)[0].flags == ["fuzzy"] and result.count("fuzzy") == 2


def test_what_has_been_begun_is_completed(run):
    entry = polib.pofile(run(".po", PO.replace('[0] ""', '[0] "%d пёс"')))[3]
    assert entry.fuzzy and entry.msgstr_plural == {0: "%d пёс", 1: "%d dögs", 2: "%d dögs"}
    first, second = (f'<mrk mtype="seg" mid="{i}">{{}}</mrk>'.format for i in (1, 2))
    unit = f"<source>Done. Go.</source><seg-source>{first('Done.')} {second('Go.')}</seg-source>"
    unit = f'<trans-unit id="1">{unit}<target>{first("Fertig.")} {second("")}</target></trans-unit>'
    result = run(".xlf", XLIFF["1.2"].format(unit))
    assert f'"mt-suggestion">{first("Fertig.")} {second("Gö.")}</target>' in result


def test_a_file_for_another_language_is_refused(run):
    with pytest.raises(kt.InputError, match="into ru, but --target-language is de"):
        run(".po", PO, target_language="de")
    run(".po", PO, target_language="RU_ru")


def test_a_definition_stays_under_its_term(run):
    assert run(".md", "Dog\n: Who runs\n  off.\n: Or not.\n") == "Dög\n: Whö runs öff.\n: Or nöt.\n"


def test_a_repeated_message_is_filled_and_named(run):
    with pytest.warns(UserWarning, match="line 4.*msguniq"):
        assert run(".po", 'msgid "o"\nmsgstr ""\n\n' * 2).count('msgstr "ö"') == 2


TEMPLATE = PO.replace("UTF-8", "CHARSET").replace('"Language: ru\\n"', '"Language: \\n"')
TEMPLATE = re.sub(r"(?s)nplurals=3.*?2;", "nplurals=INTEGER; plural=EXPRESSION;", TEMPLATE)


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
@pytest.mark.filterwarnings("ignore:.*Plural-Forms", "ignore:Left untranslated")
@pytest.mark.parametrize(
    "text", [PO, TEMPLATE, PO[PO.index("#. For") :]], ids=["po", "pot", "bare"]
)
def test_msgfmt_accepts_what_a_model_writes(translator, tmp_path, text):
    (tmp_path / "in.po").write_text(text, "utf-8")
    options = {"target_language": "ru", "beam_size": 1}
    translate_file(translator, tmp_path / "in.po", tmp_path / "out.po", **options)
    for flags in ([], ["--use-fuzzy"]):  # the second also checks our placeholders
        subprocess.run(["msgfmt", "--check", *flags, "out.po"], cwd=tmp_path, check=True)


# XLIFF

XLIFF = {
    "1.2": '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2"><!-- no -->'
    '<file source-language="en"><body>{}</body></file></xliff>',
    "2.0": '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" '
    'trgLang="de"><!-- no --><file id="f">{}</file></xliff>',
}
UNIT = {
    "1.2": "<trans-unit><source>{}</source><note>no</note></trans-unit>",
    "2.0": "<unit><notes><note>no</note></notes><segment><source>{}</source></segment></unit>",
}
INLINE = {
    "1.2": ['<g id="1">on <g id="2">to</g></g>', '<x id="3"/>', "<bpt>&lt;b></bpt>o<ept/>"],
    "2.0": ['<pc id="1">on <mrk id="2">to</mrk></pc>', '<ph id="3" disp="{a}"/>', "<sc/>o<ec/>"],
}


def inside(element):
    children = [(x.tag, x.attrib, inside(x), x.tail or "") for x in element]
    return [element.text or "", children]


@pytest.mark.parametrize("version", XLIFF)
@given(st.data())
def test_xliff_keeps_its_units(run, version, data):
    sources = data.draw(st.lists(phrases(*INLINE[version], "&amp;", "<![CDATA[<i>]]>"), max_size=3))
    text = XLIFF[version].format("".join(map(UNIT[version].format, sources)))
    for function, letter in ((same, "o"), (accent, "ö")):
        result = run(".xlf", text, function)
        changed = XLIFF[version].format(
            "".join(f"<t>{x.replace('o', letter)}</t>" for x in sources)
        )
        assert [inside(x) for x in ElementTree.fromstring(result).findall(".//{*}target")] == [
            inside(x) for x in ElementTree.fromstring(changed).findall(".//{*}t")
        ]
        assert result.count("needs-review") == len(sources)
        rest = re.sub(r'<target.*?</target>| state="initial" subState="[^"]*"', "", result)
        canonical = [ElementTree.canonicalize(x, with_comments=True) for x in (rest, text)]
        assert canonical[0] == canonical[1]


def test_what_xliff_keeps(run):
    marks = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'.format
    body = f"""
    <trans-unit><source>go</source><target state="final">los</target></trans-unit>
    <trans-unit><source>go</source><target state="new">go</target></trans-unit>
    <group translate="no"><trans-unit><source>go</source></trans-unit></group>
    <trans-unit><source>to <mrk mtype="protected">Zoo</mrk></source><target/></trans-unit>
    <trans-unit><source>No. So.</source>
        <seg-source>{marks("No.", "So.")}</seg-source></trans-unit>"""
    result = run(".xliff", XLIFF["1.2"].format(body), target_language="de")
    assert re.findall("<target[^>]*>(.*?)</target>", result) == [
        "los",
        "gö",
        'tö <mrk mtype="protected">Zoo</mrk>',
        marks("Nö.", "Sö."),
    ]
    assert run.counts == (3, 1, 0) and re.search(r"</seg-source>\s*<target", result)
    assert list(kt.read_pairs(run.output, columns="en,de")) == [("go", "los")]
    assert run(".xliff", result) == result and not run.texts


# Markdown


def rendered(text):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    return re.sub(r"\s+", " ", page)


def test_markdown(run):
    text = """---
title: Dog
---

# A d[o]g #

> [!NOTE]
> - [ ] G[o] t[o] [the d[o]cs](docs/go.md "Go") [o]r
>   [home], with `go` and <https://o.org>.[^one]

| W[o]rd | Code |
|---|---|
| ![L[o]g[o]](logo.png) a \\| [o] | `o` |

```go
no
```

$$ o $$

<p align="top"><b>N[o]</b> <code>no</code></p>

[^one]: N[o]te https://o.org/a_o :rocket: $o$

[home]: https://example.org/home
""".replace("| Code", "| C[o]de")
    expected = text.replace("[o]", "ö").replace("ör\n>   [home]", "ör [höme][home]")
    assert run(".md", text.replace("[o]", "o")) == expected
    assert "Go to <1>the docs</1> or <2>home</2>, with {3} and {4}." in run.texts


inline = phrases(
    *("*on*", "_on_", "**to _go_**", "~~no~~", "`a|b`", "[on](a_b 't')", "[a]", "![on](b.png)"),
    *("<https://a.b>", "<b>on</b>", "\\*", "&amp;", "&times;", "a_b", "2 * 3", "\nso", " \nso"),
)
BLOCKS = [
    str,
    lambda x: "## " + x.replace("\n", " "),
    lambda x: x + "\n===",
    lambda x: "> " + x.replace("\n", "\n> "),
    lambda x: "- so\n\n  1.\t" + x.replace("\n", "\n\t\t"),
    lambda x: "| so | so |\n|-|:-:|\n| so | " + x.replace("\n", "").replace("|", "\\|") + " |",
    lambda x: "```\n" + x.replace("o", "u") + "\n```",
]
pages = st.lists(st.builds(lambda f, x: f(x), st.sampled_from(BLOCKS), inline), max_size=4).map(
    lambda blocks: "\n\n".join([*blocks, "[a]: b\n"])
)


@given(pages)
def test_markdown_keeps_its_structure(run, page):
    assert run(".md", page, same) == page
    assert rendered(run(".md", page)) == re.sub(
        r'(?<=>)[^<]+|alt="\w+',
        lambda x: x[0].replace("&quot;", '"').replace("o", "ö"),
        rendered(page),
    )


@given(st.text("a1 .*_`[]()<>#-+|\\&;!~=$", min_size=1, max_size=8), st.sampled_from(BLOCKS[:6]))
@example("1. a", str)
@example("``` a", str)
@example("<!-- a", str)
@example("***", str)
@example("--", BLOCKS[4])
def test_what_a_model_writes_stays_text_in_markdown(run, text, block):
    assume("<1>" not in text)
    text = " ".join(text.split()) or "a"
    result = run(".md", block("dog"), lambda source: text if source == "dog" else source)
    escaped = html.escape(text, quote=False)
    assert rendered(result) == rendered(block("dog")).replace("dog", escaped)


@pytest.mark.parametrize(
    ("written", "expected"),
    [("x<1> y </1>z", "x _y_ z"), ("x<1>y</1>z", "x*y*z"), ("x<1>„y“</1>z", "x<em>„y“</em>z")],
)
def test_emphasis_holds_wherever_a_model_puts_it(run, written, expected):
    assert run(".md", "a _b_ c", lambda _: written) == expected


# All formats


@pytest.mark.parametrize(
    ("source", "written", "expected"),
    [
        ("a <i>b.</i>", "x<1> y. </1>", "x <i>y.</i>"),
        ("a <00:01.000>b", "x <x1/> y", "x <00:01.000>y"),
        ("a<c> b</c> c", "x <1> y </1> z", "x<c> y</c> z"),
    ],
)
def test_a_space_stands_on_the_same_side_of_a_tag(run, source, written, expected):
    head = "WEBVTT\n\n00:00.000 --> 00:02.000\n"
    assert run(".vtt", head + source, lambda _: written) == head + expected


@pytest.mark.parametrize(
    "written", ["", "<1>x", "</1>x<1>", "<1>x</1></1>", "x<1></1>", "<1>x</1>{2}"]
)
def test_a_translation_that_loses_a_tag_is_not_used(run, written):
    with pytest.warns(UserWarning, match="Left untranslated.*line 3"):
        assert run(".md", "7\n\na *b* c\n", lambda _: written) == "7\n\na *b* c\n"
    assert run.counts.left == 1


@pytest.mark.skipif(not REAL.exists(), reason="needs files from other tools")
def test_files_from_other_tools(run):
    for path in [*REAL.glob("*.srt"), *REAL.glob("*.vtt")]:
        text = path.read_bytes().decode("utf-16" if "utf-16" in path.name else "utf-8-sig")
        assert run(path.suffix, path.read_bytes(), same).removeprefix("\ufeff") == text
        result = run(path.suffix, path.read_bytes(), str.upper).removeprefix("\ufeff")
        assert re.findall(".*-->.*|<.*?>", result) == re.findall(".*-->.*|<.*?>", text)
        assert result != text and result.upper().split() == text.upper().split()
    with pytest.warns(UserWarning, match="msguniq"):
        found = polib.pofile(run(".po", (REAL / "en-ca.po").read_bytes(), same))
    assert len(found) == 107 and all(x.msgstr == x.msgid and x.fuzzy for x in found)
    for name, counts in [
        ("swordfish-1.2", (8, 90)),
        ("okapi-2.0", (3, 2)),
        ("matecat-2.0", (0, 2)),
    ]:
        run(".xlf", (REAL / f"{name}.xlf").read_bytes())
        assert run.counts == (*counts, 0)


def test_the_command_with_a_glossary_and_a_long_sentence(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "terms.csv").write_text("dog,Köter\n", "utf-8")
    (tmp_path / "a.srt").write_text(SRT.replace("1984", "Tom reads " * 200), "utf-8")
    flags = "--output=b.srt", "--glossary=terms.csv", "--beam-size=1", "--min-length=3"
    status, out, error = cli("translate-file", MODEL, "a.srt", *flags)
    assert (status, out) == (0, "") and "translated in pieces: line 13." in error
    result = (tmp_path / "b.srt").read_text("utf-8")
    assert result.count("Köter") == 1 and "runs" not in result
    assert re.findall(".*-->.*|<.*?>", result) == re.findall(".*-->.*|<.*?>", SRT)


@pytest.mark.parametrize(
    ("name", "content", "output", "cause"),
    [
        ("a.srt", SRT, "./a.srt", "is also an input"),
        ("a.srt", SRT, "no/b.srt", "existing folder"),
        ("a.srt", SRT, "b.vtt", "not converted"),
        ("a.srt", "Hello", "b.srt", "no cue"),
        ("a.srt", SRT.replace("00:00:04,000", "soon"), "b.srt", "line 7"),
        ("a.vtt", SRT, "b.vtt", "WEBVTT"),
        ("a.txt", "Hello", "b.txt", "translate command"),
        ("a.pdf", "%PDF-1.4", "b.pdf", "PDF"),
        ("a.md", "ok\nü".encode("cp1252"), "b.md", "line 2: not UTF-8"),
        ("a.po", 'msgid "a"\n', "b.po", "msgstr"),
        ("a.xlf", "<tmx/>", "b.xlf", "not XLIFF"),
    ],
    ids=lambda value: str(value)[:9],
)
def test_refusals(refused, tmp_path, monkeypatch, name, content, output, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in refused("translate-file", MODEL, name, "--output", output)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_failure_leaves_the_old_output(run, tmp_path):
    old = run(".srt", SRT)
    with pytest.raises(ZeroDivisionError):
        run(".srt", SRT, lambda _: 1 / 0)
    assert run.output.read_text("utf-8") == old and len(list(tmp_path.iterdir())) == 2


def test_documents_need_no_tensorflow():
    script = (
        "import sys, keras_transformer.documents.translation; exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_printf_conversions_of_any_letter_reach_the_model_as_ordered_tokens():
    text = "Open %s as %<PRIu64> or %m, with %1$a"
    [piece] = pieces_of(Syntax(text).parts(text))
    read = kt.Preparation(reserved_tokens=True).source_of(piece.text)
    assert [x for x in read if x in TOKENS] == [*SLOTS.tokens[:3], TOKENS[0]]
