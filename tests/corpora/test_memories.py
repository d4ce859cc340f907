"""Pairs and glossaries from the files that translators have."""

import csv
import gzip
import io
import re
import xml.dom.minidom
import zipfile
from xml.sax.saxutils import escape

import openpyxl
import polib
import pytest
from helpers import MODEL, ROOT
from hypothesis import given
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.corpora.glossary import read_glossary
from keras_transformer.corpora.lines import read_lines

REAL = ROOT.parent / "shared" / "data" / "formats"
PAIRS = [("A dog runs.", "Ein Hund läuft."), ('Tom & "Ann" < 3', "汤姆，好"), ("Go on.", "Weiter.")]
REVERSED = [pair[::-1] for pair in PAIRS]


@pytest.fixture
def save(tmp_path):
    def save(content, name="pairs"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def read(save):
    return lambda content, **options: list(kt.read_pairs(save(content), **options))


def tmx(units, source="EN-US", lang="xml:lang", prologue=""):
    body = "".join(
        "<tu><prop type='x'>no</prop>"
        + "".join(f'<tuv {lang}="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit.items())
        + "</tu>\n"
        for unit in units
    )
    return f'{prologue}<tmx version="1.4"><header srclang="{source}"/><body>{body}</body></tmx>'


def as_tmx(pairs, **options):
    return tmx([{"de-de": escape(b), "en-US": escape(a)} for a, b in pairs], **options)


def xliff1(body):
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
        f'<file source-language="en" target-language="de"><body>{body}</body></file></xliff>'
    )


def as_xliff1(pairs):
    other = "<alt-trans><source>No</source><target>Nein</target></alt-trans>"
    return xliff1(
        "".join(
            f"<group><trans-unit><source>{escape(a)}</source><target>{escape(b)}</target>{other}"
            "</trans-unit></group>"
            for a, b in pairs
        )
    )


def xliff2(body):
    return (
        '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" '
        f'trgLang="de"><file>{body}</file></xliff>'
    )


def as_xliff2(pairs):
    segments = (f"<source>{escape(a)}</source><target>{escape(b)}</target>" for a, b in pairs)
    return xliff2(f"<unit>{''.join(f'<segment>{x}</segment>' for x in segments)}</unit>")


def as_po(pairs):
    entries = (f'msgid "{polib.escape(a)}"\nmsgstr "{polib.escape(b)}"\n' for a, b in pairs)
    return '# A title\nmsgid ""\nmsgstr "Language: de_DE\\n"\n\n#comment\n' + "\n".join(entries)


def workbook(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet() if number else book.active
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_xlsx(pairs):
    return workbook([["Title"], [], ["en", "de"], *pairs])


def as_sheet_text(pairs):
    csv.writer(text := io.StringIO(), delimiter="\t").writerows([("en", "de"), *pairs])
    return text.getvalue()


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


WRITERS = [as_tmx, as_xliff1, as_xliff2, as_po, as_xlsx, as_sheet_text]


@pytest.mark.parametrize("write", WRITERS)
def test_each_format_however_it_is_saved(read, write):
    content = write(PAIRS)
    assert read(content) == read(content, columns="EN,de") == PAIRS
    assert read(content, columns="de,en") == read(content, columns=(2, 1)) == REVERSED
    assert read(zipped(**{"a/b": content, "__MACOSX/a/._b": "x", "README": "x"})) == PAIRS
    with pytest.raises(kt.InputError, match="--columns"):
        read(content, columns="en,fr")
    if isinstance(content, str):
        assert read(gzip.compress(content.encode())) == PAIRS
        for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
            assert read(f"\ufeff{content}".encode(encoding)) == PAIRS
        for end in ("\r\n", "\r"):
            assert read(re.sub("\r?\n", end, content)) == PAIRS


texts = st.text("aß你 ,;\"'&<\\\n#", max_size=8).map(lambda text: f"x{text}y z.")


@pytest.mark.parametrize("write", WRITERS)
@given(pairs=st.lists(st.tuples(texts, texts), min_size=1, max_size=4))
def test_whatever_is_written_comes_back(read, write, pairs):
    def words(pairs):
        return [[side.split() for side in pair] for pair in pairs]

    assert words(read(write(pairs))) == words(pairs)


@pytest.mark.parametrize("declared", ["utf-16", "windows-1252"])
def test_tmx_1_1_in_its_declared_encoding(read, declared):
    prologue = f'<?xml version="1.0" encoding="{declared}"?><!DOCTYPE tmx SYSTEM "tmx11.dtd">'
    assert read(as_tmx(PAIRS[:1], lang="lang", prologue=prologue).encode(declared)) == PAIRS[:1]


def test_languages_of_a_memory(read, save):
    units = [{"EN-US": "a", "de-DE": "b"}, {"en_gb": "c", "DE": "d"}, {"en-us": "alone"}]
    pairs = kt.read_pairs(save(tmx(units)))
    assert list(pairs) == [("a", "b"), ("c", "d")] and sum(pairs.dropped.values()) == 1
    assert read(tmx([{"en-GB": "colour", "en-US": "color"}])) == [("color", "colour")]
    late = tmx([*[{"en": "a", "de": "b"}] * 2100, {"en": "c", "fra": "d"}])
    assert read(late, columns="fr,en") == [("d", "c")]
    for units, choice in [
        ([{"en": "a", "de": "x", "fr-CA": "b"}], "en,fr"),
        ([{"en": "a", "pt-PT": "x", "pt-BR": "b"}], "en,pt-br"),
        ([{"en": "a", "zh-CN": "x"}, {"en": "a", "zh-TW": "b"}], "en,zh_TW"),
    ]:
        with pytest.raises(kt.InputError, match="has the languages en, .* --columns"):
            read(tmx(units))
        assert read(tmx(units), columns=choice) == [("a", "b")]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("<bpt>&lt;b></bpt>a<ept>&lt;/b></ept> c", None, ("<b>a</b> c",) * 2),
        ("<bpt>&lt;b></bpt>a<ept>&lt;/b></ept>c", "d", ("ac", "d")),
        (r"<bpt>{\b </bpt>a<ept>}</ept> <hi>c<!-- no -->d</hi>", None, ("a cd",) * 2),
        ("a <ph>%s</ph>", "d", ("a %s", "d")),
        (r"a<ph>{\pict<sub>note</sub>}</ph>c", None, ("a<x/>c",) * 2),
        ("a<ph/>c", "d", ("a c", "d")),
    ],
)
def test_inline_markup(read, source, target, expected):
    assert read(tmx([{"en": source, "de": target or source}])) == [expected]


def test_what_xliff_leaves_out_and_divides(read, save):
    marks = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'.format
    body = f"""
        <trans-unit><source>a</source></trans-unit>
        <trans-unit><source>a</source><target state="new">a</target></trans-unit>
        <trans-unit><source>a</source><target state="needs-review-l10n">b</target></trans-unit>
        <group translate="no"><trans-unit><source>a</source><target>b</target></trans-unit></group>
        <trans-unit><source><g id="1">Hi</g> <x equiv-text="{{{{ name }}}}"/></source>
            <target><x equiv-text="{{{{ name }}}}"/>, <g id="1">hallo</g></target></trans-unit>
        <trans-unit><source>A. B.</source><seg-source>{marks("A.", "B.")}</seg-source>
            <target>{marks("C.", "D.")}</target></trans-unit>"""
    pairs = kt.read_pairs(save(xliff1(body)))
    assert list(pairs) == [("Hi {{ name }}", "{{ name }}, hallo"), ("A.", "C."), ("B.", "D.")]
    assert pairs.dropped == {"untranslated": 1, "not yet reviewed": 2, "not to be translated": 1}
    bold = '<pc dataRefStart="1" dataRefEnd="2">{}</pc>'.format
    body = f"""<unit><originalData><data id="1">&lt;b></data><data id="2">&lt;/b></data>
        </originalData><segment><source>{bold("a")}</source><target>{bold("c")}</target></segment>
        <segment state="initial"><source>a</source><target>a</target></segment></unit>"""
    assert read(xliff2(body)) == [("<b>a</b>", "<b>c</b>")]


def test_po_charset_plurals_and_drafts(save):
    text = r"""msgid ""
msgstr "Content-Type: text/plain; charset=KOI8-R\n"
"Plural-Forms: nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;\n"

#,fuzzy
msgid "a"
msgstr "б"

msgid "c"
msgstr ""

msgctxt "menu"
msgid "One "
"file"
msgid_plural "%d files"
msgstr[0] "Нет файлов"
msgstr[1] "Один файл"
msgstr[2] "%d файла"

#~ msgid "old"
#~ msgstr "старый"
"""
    pairs = kt.read_pairs(save(text.encode("koi8-r")))
    assert list(pairs) == [("One file", "Один файл"), ("%d files", "%d файла")]
    assert pairs.dropped == {"fuzzy": 1, "untranslated": 1}


def test_entities_are_neither_fetched_nor_multiplied(read, save):
    def with_entities(declarations):
        return tmx([{"en": "&e9;", "de": "b"}], prologue=f"<!DOCTYPE tmx [{declarations}]>")

    assert read(with_entities('<!ENTITY e9 "Acme">')) == [("Acme", "b")]
    laughs = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
    outside = f'<!ENTITY e9 SYSTEM "{save("private", "other").as_uri()}">'
    for declarations in ('<!ENTITY e0 "haha">' + laughs, outside):
        with pytest.raises(kt.InputError, match="(?i)not well-formed XML.*entity"):
            read(with_entities(declarations))


def test_sheets_and_cells(read):
    rows = [["en", "de"], [7, 7.5], ["Line\none", "#N/A"]]
    assert read(workbook([["Notes"]], rows, [rows[0], *PAIRS])) == [
        ("7", "7.5"),
        ("Line one", ""),
        *PAIRS,
    ]
    with pytest.warns(UserWarning, match="but not 'Sheet1'"):
        assert read(workbook(PAIRS, rows)) == PAIRS


def test_a_cell_with_a_line_break_far_down(read):
    text = as_sheet_text([*PAIRS[:1] * 300, ("Line one\nLine two", "Zeile eins\nZeile zwei")])
    assert read(text.encode("utf-16"))[299:] == [
        PAIRS[0],
        ("Line one Line two", "Zeile eins Zeile zwei"),
    ]


@pytest.mark.parametrize(
    "rows",
    [
        [('"I go.', '"Ich gehe.'), ('I stay."', 'Ich bleibe."')],
        [("I go.", '"Ich gehe.'), ('I stay."', "Ich bleibe.")],
        [('"I go.', "Ich gehe."), ('I stay."', "Ich bleibe.")],
    ],
)
def test_a_quotation_over_two_pairs_is_no_cell(read, rows):
    assert read("".join(f"{a}\t{b}\n" for a, b in rows)) == rows


@pytest.mark.parametrize(
    "header", ["en\tyor", "nso\tzul", "eng_Latn\tyor_Latn", "EN-US\tHAW", "text_fr\ttext_wol"]
)
def test_any_language_code_heads_a_column(read, header):
    assert read(f"{header}\nA dog.\tAjá kan.\n") == [("A dog.", "Ajá kan.")]
    assert read(f"id\t{header}\n1\tA dog.\tAjá kan.\n") == [("A dog.", "Ajá kan.")]


def test_short_words_are_no_header(read):
    assert read("cat\tgat\ncar\tbil\n") == [("cat", "gat"), ("car", "bil")]


def test_two_files_with_cr_alone(save):
    pairs = kt.read_parallel(save("a b\rc d\r", "en"), save("e f\rg h".encode("utf-16"), "de"))
    assert list(pairs) == [("a b", "e f"), ("c d", "g h")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xd0\xcf\x11\xe0\xa1", "line 1: not UTF-8 text"),
        (zipped(a="x", b="y"), "zip of 2 files"),
        (zipped(**{"xl/workbook.xml": "<"}), "not a valid xlsx"),
        (as_xlsx(PAIRS)[:-99], "not a whole zip"),
        (as_tmx(PAIRS)[:-30], "not well-formed XML.*line 3"),
        ("<tmx><body/></tmx>", "TMX with no translations"),
        ('msgid "a"\nmsgstr ""\n', "1 untranslated"),
        ('msgid "a"\nmsgstr "b\n', "line 2"),
        ('msgid "a"\nmsgid "b"\n', "line 2"),
        (xliff1("<trans-unit><source>a</source></trans-unit>"), "1 untranslated"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_other_things_are_named(read, content, cause):
    with pytest.raises(kt.InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.PDF", "%PDF-1.7\n", "PDF files are not read"),
        ("a.rtf", "{\\rtf1 a\tb}\n", "RTF files are not read"),
        ("a.xml", "<resources>\n\t<string/>\n\t<string/>\n</resources>", "<resources>"),
        ("a.tmx", as_tmx(PAIRS[:1]).encode("cp1252"), "must name the encoding"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nHello, you\n", "translate-file"),
        ("a.tmx", "", "is empty"),
        ("a.po", 'msgd "a"\n', "line 1"),
        ("a.json", '{\n"en": "a",\n"de": "b",\n"fr": "c"}', "not JSON"),
    ],
    ids=lambda _: "",
)
def test_the_extension_says_what_is_wrong(save, name, content, cause):
    with pytest.raises(kt.InputError, match=cause):
        list(kt.read_pairs(save(content, name)))


@pytest.mark.parametrize("first", ['<?xml version="1.0"?>', "<tmx>", 'msgid "a"', '{"a": 1}'])
def test_the_extension_or_the_flag_decides_first(save, first):
    text = f"{first}\tb c.\nd e.\tf g.\n"
    expected = [(first, "b c."), ("d e.", "f g.")]
    assert list(kt.read_pairs(save(text, "a.tsv"))) == expected
    assert list(kt.read_pairs(save(text), format="tsv")) == expected


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("name", ["a.csv", "a.xls", "a.xml", "a.po", "a.jsonl"])
def test_a_file_with_a_wrong_extension_is_read(save, write, name):
    assert list(kt.read_pairs(save(write(PAIRS), name))) == PAIRS


@pytest.mark.parametrize("text", ["GIF89a supports animation.", "%PDF-1.7 is a header.", "Rar!"])
def test_text_may_start_like_any_format(save, text):
    assert list(read_lines(save(text))) == [text]


def test_an_invalid_byte_far_down_is_named_by_its_line(save):
    with pytest.raises(kt.InputError, match="line 9001: not UTF-8"):
        list(read_lines(save("Mädchen\n".encode() * 9000 + "Mädchen\n".encode("cp1252"))))


TERMS = [("dog", "Köter"), ("English", "Englisch"), ("hot dog", "Würstchen, warm")]
TBX = """<martif type="TBX" xml:lang="en"><text><body>{}</body></text></martif>""".format(
    "".join(
        f'<termEntry><langSet xml:lang="de"><tig><term>alt</term><termNote>deprecatedTerm-admn-sts'
        f'</termNote></tig><tig><term>{b}</term></tig></langSet><langSet xml:lang="en"><ntig>'
        f"<termGrp><term>{a}</term></termGrp></ntig></langSet></termEntry>"
        for a, b in TERMS
    )
)


@pytest.mark.filterwarnings("ignore:.*taken as its header")
@pytest.mark.parametrize(
    "content",
    [
        TBX,
        *(write(TERMS) for write in WRITERS),
        workbook(TERMS),
        "".join(f'"{a}"\t"{b}"\n' for a, b in TERMS),
        workbook(
            [[None, "No.", "English", "German", "Note"], *([None, 1, *t, "x"] for t in TERMS)]
        ),
        workbook([["Terms", "May"], ["Translation", "Term"], *(term[::-1] for term in TERMS)]),
        as_sheet_text(TERMS).replace("en\tde", "en\tyor").encode("utf-16"),
    ],
    ids=lambda _: "",
)
def test_a_glossary_in_each_format(save, content):
    assert read_glossary(save(content)) == dict(TERMS)


def test_a_glossary_is_never_misread(save, cli, refused, tmp_path):
    with pytest.raises(kt.InputError, match="columns for en, fr, de"):
        read_glossary(save("en;fr;de\ndog;chien;Hund\n"))
    text = tmp_path / "text"
    text.write_text("dog, café\n", "cp1252")
    command = ["translate", MODEL, "--input", text, "--encoding=cp1252", "--beam-size=1"]
    assert "Köter" in cli(*command, "--glossary", save("dog\tKöter\n"))[1]
    command += ["--glossary", save("dog\tKöter\n".encode("cp1252"))]
    assert "--glossary-encoding" in refused(*command)
    assert "Köter" in cli(*command, "--glossary-encoding=cp1252")[1]


@pytest.mark.skipif(not REAL.exists(), reason="needs files from other tools")
def test_files_from_other_tools():
    """Against a reader of a few lines, on another XML parser."""

    def words(node):
        if node.nodeType == node.TEXT_NODE:
            return re.findall(r"\w+", re.sub("<[^<>]*>", " ", node.data))
        is_code = node.nodeName in ("bpt", "ept", "ph", "it", "ut")
        return [] if is_code else [word for child in node.childNodes for word in words(child)]

    files = [*REAL.glob("*.tmx"), *REAL.glob("*.xlf")]
    assert files
    for path in files:
        tree = xml.dom.minidom.parse(str(path))
        targets = tree.getElementsByTagName("seg")[1::2] or [
            x for x in tree.getElementsByTagName("target") if x.parentNode.nodeName != "alt-trans"
        ]
        found = [re.sub(r"<[^<>]*>|\W", "", target) for _, target in kt.read_pairs(path)]
        assert found == ["".join(words(target)) for target in targets], path.name


@pytest.mark.parametrize(
    "content",
    [
        'msgid "Yes, sir"\nmsgstr "Ja, Herr"\n',
        '<tmx><body><tu><tuv xml:lang="en"><seg>Yes, sir</seg></tuv>'
        '<tuv xml:lang="de"><seg>Ja, Herr</seg></tuv></tu></body></tmx>',
    ],
)
def test_a_memory_that_is_named_like_a_table_is_not_split_at_its_commas(tmp_path, content):
    (path := tmp_path / "pairs.csv").write_text(content)
    assert list(kt.read_pairs(path)) == [("Yes, sir", "Ja, Herr")]
