"""The placeholders and the markup of a program's messages, in PO and XLIFF."""

import re

import polib
import pytest
from fakes import accent, same

import keras_transformer as kt


def translated(run, message, function, flag=""):
    text = f'#, {flag}\nmsgid "{polib.escape(message)}"\nmsgstr ""\n'
    return polib.pofile(run(".po", text, function))[0].msgstr


@pytest.mark.parametrize(
    ("flag", "message", "read", "written", "expected"),
    [
        ("c-format", "%d wool", "%1d wool", "%1d 50 % Wolle", "%d 50 %% Wolle"),
        ("c-format", "100%% of % d", "100% of %1d", "%1d zu 100%", "% d zu 100%%"),
        ("no-c-format", "50% wool", "50% wool", "50 % Wolle", "50 % Wolle"),
        ("java-format", "It''s {0}", "It's {1}", "C'est {1}", "C''est {0}"),
        ("python-brace-format", "Hi {a}", "Hi {1}", "{1} :-{", "{a} :-{{"),
        ("sh-format", "In $dir now", "In {1} now", "{1}s jetzt", "$dir s jetzt"),
        ("qt-format", "%1 of %10", "{1} of {2}", "{2}: {1}", "%10: %1"),
        ("elixir-format", "Hi %{a}", "Hi {1}", "{1} x", "%{a} x"),
        ("", "Hi %name, %PATH%", "Hi %1d, {2}", None, None),
        ("other-format", "A dog.", "A dog.", "x", "x"),
        ("", "git add <file> now", "git add {1} now", "{1} x", "<file> x"),
        ("", "See :ref:`fees` now", "See {1} now", "见{1}吧", "见 :ref:`fees` 吧"),
        ("", "A :doc:`dog <a/b>`.", "A <1>dog</1>.", "<1>x</1>y", ":doc:`x <a/b>` y"),
        ("", "A `dog <http://a>`_.", "A <1>dog</1>.", "y <1> x </1>", "y `x <http://a>`_"),
        ("", "A **very** *big* dog", "A <1>very</1> <2>big</2> dog", None, None),
        ("", "Use ``a b``, |c|, Go_ or [1]_::", "Use {1}, {2}, {3} or {4}", None, None),
        ("", "Run `ls' or `cp' now", "Run `ls' or `cp' now", None, None),
    ],
)
def test_a_message_is_read_and_written_by_its_flag(run, flag, message, read, written, expected):
    result = translated(run, message, (lambda _: written) if written else same, flag)
    assert run.texts == [read] and result == (expected or message)


@pytest.mark.parametrize(
    ("flag", "message", "written"),
    [
        ("c-format", "%s has %d", "%2d hat %1d"),
        ("c-format", "%s runs", "läuft"),
        ("sh-format", "Pay $a", "{1} in $"),
        ("qt-format", "A dog", "Ein %1"),
        ("java-format", "{0,choice,0#no dog|1#a dog} ran", "{2} lief"),
        ("other-format", "Hi @@name", "Hallo @@name"),
        ("", "A dog", "Ein %s"),
        ("", "A dog", "Ein <b>Hund"),
        ("", "A **big** ``dog`` ran", "Ein <1>großer {2}</1>"),
        ("", "A **big** dog", "Ein *so <1>großer</1>"),
        ("", "{n, plural, other {a dog}}", "ein } Hund"),
    ],
)
def test_what_would_break_a_message_is_left_and_named(run, flag, message, written):
    with pytest.warns(UserWarning, match="Left untranslated.*line 2"):
        assert translated(run, message, lambda _: written, flag) == ""
    assert run.counts == (0, 0, 1) and "fuzzy" not in run.output.read_text("utf-8")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (r"Go to C:\\scans\\001.png", r"Gö tö C:\\scans\\001.png"),
        (r"\033[1mgo\x1b[0m\a", r"\033[1mgö\033[0m\a"),
        (r"caf\303\251 o", "café ö"),
    ],
)
def test_escapes(run, typed, expected):
    assert run(".po", f'msgid "{typed}"\nmsgstr ""\n').endswith(f'msgstr "{expected}"\n')


def test_the_frames_of_nested_choices_stay(run):
    inner = "{n, plural, one {a d[o]g} other {# d[o]gs}}"
    message = f"{{g, select, boy {{{inner}}} other {{{inner}}} zoo {{g[o] {inner}}}}} [o]r {{who}}"
    assert translated(run, message.replace("[o]", "o"), accent) == message.replace("[o]", "ö")


def test_an_entry_is_left_whole_if_its_plural_fails(run):
    text = 'msgid "%d dog"\nmsgid_plural "%d dogs"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    with pytest.warns(UserWarning, match="Plural-Forms|line 1"):
        assert run(".po", text, lambda x: "" if "dogs" in x else x).endswith("\n\n" + text)
    assert run.counts == (0, 0, 1)


def test_strings_on_one_line_are_trained_on(tmp_path):
    (tmp_path / "a.po").write_text('msgid "A dog " "runs." msgstr "Ein Hund " "rennt." # so\n')
    assert list(kt.read_pairs(tmp_path / "a.po")) == [("A dog runs.", "Ein Hund rennt.")]


def targets(run, *sources, function=None):
    segments = "".join(f"<segment><source>{x}</source></segment>" for x in sources)
    text = f'<xliff version="2.0" trgLang="de"><file><unit>{segments}</unit></file></xliff>'
    return re.findall("<target>(.*?)</target>", run(".xlf", text, *filter(None, [function])))


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("You have %#@days@ left", "You have %1d left"),
        ("%1$#@geese@ on %2$lld", "{1} on {2}"),
        ("%.1f%% of %@", "%1d% of %2d"),
        ("%lld%% of %@", "%1d% of %2d"),
        ("Save 50% on %@", "Save 50% on %1d"),
        ("^[%lld dog](inflect: true) in $(PRODUCT_NAME)", "<1>%2d dog</1> in {3}"),
        ("%arg days, see [the guide](https://a.b)", "%1d days, see <2>the guide</2>"),
    ],
)
def test_the_placeholders_of_xcode(run, source, read):
    assert targets(run, source, function=same) == [source] and run.texts == [read]


def test_a_per_cent_sign_is_doubled_beside_a_conversion(run):
    assert targets(run, "%@ wool", "wool", function=lambda x: x.replace("wool", "50 %")) == [
        "%@ 50 %%",
        "50 %",
    ]


def test_text_between_sm_and_em_is_kept_wherever_the_em_stands(run):
    start, end = '<sm id="m" translate="no"/>', '<em startRef="m"/>'
    for sources in [
        [f"g[o] {start}Zoo &amp; 5% of <ph/>co{end} t[o]"],
        [f'g[o] <pc id="1">t[o] {start}Zoo</pc> of{end} n[o]'],
        [f"g[o] {start}Zoo", "of", f"co{end} n[o]"],
        ["g[o] <!-- no --><?no?> t[o]"],
        ['<sm id="m"/>g[o]<em startRef="m"/> t[o]'],
    ]:
        found = targets(run, *(x.replace("[o]", "o") for x in sources))
        assert found == [x.replace("[o]", "ö") for x in sources]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("x y <x1/> .", "x\ny."),
        ("x y <x1/>", "x\ny"),
        ("<x1/> x y", "x\ny"),
        ("x <x1/> , y", "x,\ny"),
        ("x <x1/>", ""),  # msgfmt would refuse that
    ],
)
@pytest.mark.filterwarnings("ignore:Left untranslated")
def test_a_line_break_stays_between_words(run, written, expected):
    [entry] = polib.pofile(run(".po", 'msgid "a\\nb"\nmsgstr ""', lambda _: written))
    assert entry.msgstr == expected
