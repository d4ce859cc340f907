"""Whatever a translator returns, another parser finds the source's structure in the output."""

import io
import os
import random
import re
import shutil
import subprocess
import warnings
import xml.etree.ElementTree as ElementTree

import cmarkgfm
import lxml.html
import polib
import pytest
import srt
import webvtt
from fakes import same
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.documents.document import MAX_DEPTH, MAX_SEGMENT_CHARACTERS

pytestmark = pytest.mark.filterwarnings("ignore:Left untranslated")

AWKWARD = [
    *r"""``` ~~~ <!-- --> *** <b> </p> <script> <![CDATA[ ]]> % %s %d %1 %n %@ %(a)s { } {0} {a}
    {{ <7> {7} ' " ~ $ $x $$ \ \001 & &amp; < | ` * _ [ ] ](x) [^1] --- === : ( ) ! # 1""".split(),
    *["\n\n", "\n", "\t", "    ", "\0", "\4", "\ud800", "- ", "1. ", "> ", "[a]: b", "50 % Wolle"],
    "\n\n9\n00:00:01,000 --> 00:00:02,000\n",
]


def awkward(seed):
    """A translator that adds markup and blank lines, and loses, repeats or moves what it read."""
    rng = random.Random(seed)

    def translate(text):
        words = [x for x in re.split(r"( |</?x?\d+/?>|\{\d+\}|%\d+d)", text) if x]
        for _ in range(rng.randint(1, 3)):
            some = rng.randrange(len(words))
            new = rng.choice([[], [words[some]], *([x] for x in rng.sample(AWKWARD, 6))])
            if len(words) > 1 and rng.random() < 0.25:
                del words[some]
            place = rng.choice([0, len(words), rng.randint(0, len(words))])
            words[place:place] = new
        return "".join(words)

    return translate


def tree(element, moving):
    """The nested tags and attributes. Elements that count as words are listed apart."""
    attributes = sorted((k, v) for k, v in element.attrib.items() if k != "alt")
    if element.tag in moving:
        moving[element.tag].append((attributes, "".join(element.itertext())))
        return None
    return str(element.tag), attributes, list(filter(None, (tree(x, moving) for x in element)))


def parse_html(text):
    moving = {"code": [], "script": []}
    found = tree(lxml.html.fragment_fromstring(text, create_parent="div"), moving)
    return found, {tag: sorted(some) for tag, some in moving.items()}


def parse_markdown(text):
    unsafe = cmarkgfm.cmark.Options.CMARK_OPT_UNSAFE
    return parse_html(cmarkgfm.markdown_to_html_with_extensions(text, unsafe, ["table"]))


def parse_cues(cues):
    tags, dashes = r"</?[a-z][^<>]*>|\{\\.*?\}", r"(?m)^(?:- |MAN 2:)"
    return [(x.start, x.end, re.findall(tags, text), re.findall(dashes, text)) for x, text in cues]


def parse_srt(text):
    return parse_cues((cue, cue.content) for cue in srt.parse(text))


def parse_vtt(text):
    return parse_cues((cue, cue.raw_text) for cue in webvtt.from_buffer(io.StringIO(text)))


def parse_xliff(text):
    """Of each target, or of its source if there is none."""
    found = []
    for unit in ElementTree.fromstring(text).iterfind(".//source/.."):
        side = unit[-1]
        words = "".join(side.itertext())
        slots = [x for x in re.findall("%%|%.?", words) if x != "%%"]
        markup = re.findall(r"\{\w*\}|</?[a-z]>|Zoo", words)
        moving = {"ph": [], "x": []}
        tags = tree(side, moving)[2]
        found.append((tags, moving, sorted(markup), slots if "%d" in unit[0].text else None))
    return found


MARKDOWN = """# A *dog* runs #

Two **dogs** and `a cat` see [the road](a_b "t")
from ![a house](b.png), or [home].\\
And more

[home]: b
A line after a definition

A title
-------

- One dog
  1. Two <b>dogs</b>

     > Three `dogs` run
- [ ] A task

| A dog | Two `cats` |
|---|---|
| a \\| b | the *end* |

> <div>A <i>dog</i>
> runs</div>

```
code
```

$$ x $$ and `more` -->
"""
HTML = """<h1>A dog</h1><p class="a">The <a href="?a&amp;b">big <i>dog</i></a> runs <code>f</code>
off.<br>Fish &amp; <a translate="no">chips</a> <!-- c --> too
<ul><li>One<li>Two <img src="a>"> dogs</ul>
<script>if (a<b) c("</p>")</script><table><tr><td>A cell</td></tr></table>"""
CUES = [
    "A dog runs\nover the <i>long</i> road.",
    "- Who is it?\n- <b>You</b> two.",
    "MAN 2: Go home now.",
    "One line",
]
TIMES = "00:00:0{0},000 --> 00:00:0{0},900\n{1}\n\n"
XLIFF_1 = [
    'A <g id="1">big <g id="2">dog</g></g> runs <x id="3"/> off',
    'See <bpt id="1">&lt;b></bpt>the dog<ept id="1">&lt;/b></ept> go',
    "Open %d of %@ at 5%% now",
    "Hello {name}, see &lt;b>the dog&lt;/b> go",
]
XLIFF_2 = [
    'A <pc id="1">big <mrk id="2">dog</mrk></pc> runs <ph id="3" disp="{a}"/> off',
    'See <sm id="m" translate="no"/>the Zoo<em startRef="m"/> now',
]
FORMATS = {
    "a.md": (MARKDOWN, parse_markdown),
    "a.html": (HTML, parse_html),
    "a.srt": ("".join(f"{i}\n{TIMES.format(i, x)}" for i, x in enumerate(CUES, 1)), parse_srt),
    "a.vtt": (
        "WEBVTT\n\n" + "".join(TIMES.replace(",", ".").format(*x) for x in enumerate(CUES)),
        parse_vtt,
    ),
    "1.xlf": (
        '<xliff version="1.2"><file>{}</file></xliff>'.format(
            "".join(f"<trans-unit><source>{x}</source></trans-unit>" for x in XLIFF_1)
        ),
        parse_xliff,
    ),
    "2.xlf": (
        '<xliff version="2.0" trgLang="de"><file>{}</file></xliff>'.format(
            "".join(f"<unit><segment><source>{x}</source></segment></unit>" for x in XLIFF_2)
        ),
        parse_xliff,
    ),
}


@pytest.mark.parametrize("name", FORMATS)
@given(st.integers(0, 10**9))
def test_the_output_has_the_structure_of_the_source(run, name, seed):
    text, parse = FORMATS[name]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = run(name, text, awkward(seed))
    assert parse(result) == parse(text)
    assert bool(run.counts.left) == any("Left untranslated" in str(x.message) for x in caught)


@pytest.mark.parametrize("name", FORMATS)
def test_not_by_leaving_everything(run, name):
    text, _ = FORMATS[name]
    run(name, text, lambda text: f"so {text} ok")
    assert run.counts.translated and not run.counts.left
    counts = [(run(name, text, awkward(seed)), run.counts)[1] for seed in range(10)]
    assert sum(x.translated for x in counts) > sum(x.left for x in counts) / 2 > 0


PRINTF, NUMBERED = "%s %d %5.2f %%", "%1$s %2$d"
DIRECTIVES = {  # for each flag of gettext 0.21, sets of those that may stand in one message
    "c": [f"{PRINTF} %lu %<PRIu64> %*.*s %'d %m %hhx", NUMBERED],
    "objc": [f"{PRINTF} %@", "%1$@ %2$d"],
    "python": [f"{PRINTF} %r %ld", "%(a)s %(n(x))5s %%"],
    "python-brace": ["{a} {b.c} {n:>{w}} {{ {0}"],
    "java": ["{0} {1,number} '' '{' {2,date,yy-MM}"],
    "java-printf": [f"{PRINTF} %tY %,d %n %(d", NUMBERED],
    "csharp": ["{0} {1,5:N2} }}"],
    "javascript": [f"{PRINTF} %j", NUMBERED],
    "scheme": ["~a ~s ~% ~~ ~10,2f ~{~a~}"],
    "lisp": ["~A ~D ~% ~[a~;b~] ~5,'0D"],
    "elisp": [f"{PRINTF} %S", NUMBERED],
    "librep": ["%s %d %^5s %%", NUMBERED],
    "ruby": [PRINTF, NUMBERED, "%<a>d %{b} %-5<c>s"],
    "sh": ["$a ${b} $c_1"],
    "awk": [PRINTF, NUMBERED],
    "lua": [f"{PRINTF} %q"],
    "object-pascal": [f"{PRINTF} %-5d"],
    "smalltalk": ["%1 %2 %%"],
    "ycp": ["%1 %2 %%"],
    "qt": ["%1 %2 %L3 %10"],
    "qt-plural": ["%n %Ln"],
    "kde": ["%1 %2"],
    "kde-kuit": ["%1 %2 <b>x</b> <nl/> &amp;"],
    "boost": [PRINTF, "%1% %2% %|3$5|"],
    "tcl": [f"{PRINTF} %ld", NUMBERED],
    "perl": [f"{PRINTF} %vd", NUMBERED],
    "perl-brace": ["{a} {b_c}"],
    "php": [f"{PRINTF} %'*10s", NUMBERED],
    "gcc-internal": ["%s %qs %<-f%> %q+#D %wd %m %.*s %% %<%s%>"],
    "gfc-internal": ["%s %L %C %ld %%"],
}
HEADER = {
    "Content-Type": "text/plain; charset=UTF-8",
    "Plural-Forms": "nplurals=2; plural=n != 1;",
}


def msgfmt(path, *flags):
    command = ["msgfmt", "--statistics", "--output-file=-", *flags, path]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    assert done.returncode == 0, done.stderr
    return done.stderr.decode()


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
@pytest.mark.parametrize("flag", DIRECTIVES)
def test_msgfmt_accepts_every_message_and_counts_it_as_fuzzy(run, flag):
    rng, catalogue = random.Random(flag), polib.POFile()
    catalogue.metadata = HEADER

    def message(directives):
        gaps = [" dog ", " ", ", see ", ".\nThe "]
        return "".join(["the ", *(x + rng.choice(gaps) for x in directives), "end"])

    for number in range(60):
        choices = rng.choice(DIRECTIVES[flag]).split()
        some = rng.sample(choices, rng.randint(1, min(3, len(choices))))
        entry = polib.POEntry(msgctxt=str(number), msgid=message(some), flags=[f"{flag}-format"])
        if number % 3 == 0:
            entry.msgid, entry.msgid_plural = message(some[: rng.randint(0, 3)]), entry.msgid
            entry.msgstr_plural = {0: "", 1: ""}
        catalogue.append(entry)

    for function, least in ((str.capitalize, 60), (awkward(flag), 10)):
        entries = polib.pofile(run(".po", str(catalogue), function))
        ours = sum(bool(x.msgstr or any(x.msgstr_plural.values())) for x in entries)
        assert [x.msgid for x in entries] == [x.msgid for x in catalogue] and ours >= least
        msgfmt(run.output, "--check-format", "--use-fuzzy")
        assert re.match(f"0 translated messages, {ours} fuzzy", msgfmt(run.output))


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
@pytest.mark.parametrize(
    "before",
    [
        '#, c-format\n#~ msgid "a"\n#~ msgstr "b"\n\n',
        '#, fuzzy\n#~| msgid "c"\n#~ msgid "a"\n#~ msgstr "b"\n',
        "#, c-format\n#, no-wrap\n",
        "#, fuzzy\n#: a.c:1\n#, c-format\n",
        "#! c-format\n",
        "  #,c-format\n",
        '#, no-wrap\n#| msgid "c"\n',
        'msgid "a" msgstr "" ',
        "# fuzzy\n",
    ],
)
def test_a_message_is_fuzzy_whatever_comments_stand_before_it(run, before):
    run(".po", before + 'msgid "A dog " "runs."\nmsgstr ""\n', same)
    assert run.texts[-1] == "A dog runs."
    assert f"0 translated messages, {run.counts.translated} fuzzy" in msgfmt(run.output)


LONG = "a " * (MAX_SEGMENT_CHARACTERS // 2 + 1)
UNCLOSED = "<code>" * 160_000


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        (".md", "a\n\nb " + UNCLOSED, "line 3.*100,000 characters"),
        (".md", "<div>\n" + UNCLOSED, "line 2.*100 levels"),
        (".md", "> " * (MAX_DEPTH + 1) + "a", "line 1.*100 levels"),
        (".md", "".join("  " * i + "- a\n" for i in range(MAX_DEPTH + 20)), "line 101.*100 levels"),
        (".md", "a\n\n" + "b\n" * 480_000, "line 3.*100,000 characters"),
        (".md", "- " * 480_000 + "a", "line 1.*100 levels"),
        (".html", "<p>\n" + UNCLOSED, "line 2.*100 levels"),
        (".html", "<p>\n" + LONG, "line 2.*100,000 characters"),
        (".html", "a" + "<b>" * 160_000, "line 1.*100,000 characters"),
        (".po", f'msgid "{UNCLOSED}"\nmsgstr ""', "line 1.*100,000 characters"),
        (".srt", TIMES.format(1, UNCLOSED), "line 2.*100,000 characters"),
        (".xlf", f"<xliff><trans-unit><source>{LONG}</source></trans-unit></xliff>", "100,000"),
    ],
    ids=lambda value: value[:8],
)
def test_what_is_past_a_limit_is_refused(run, suffix, content, cause):
    with pytest.raises(kt.InputError, match=cause):
        run(suffix, content)


def test_a_picture_in_a_paragraph_does_not_count_towards_the_limit(run):
    picture = "data:image/png;base64," + "A" * 2 * MAX_SEGMENT_CHARACTERS
    assert run(".md", f"go ![]({picture})") == f"gö ![]({picture})"
    assert run(".html", f'go <img src="{picture}">') == f'gö <img src="{picture}">'
