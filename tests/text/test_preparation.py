"""The rules for text, around a stand-in for the model. A graph must give what Python does."""

import dataclasses
import functools
import re

import numpy as np
import pytest
import tensorflow as tf
from helpers import python
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer as kt
from keras_transformer.corpora.glossary import read_glossary
from keras_transformer.text.graph_strings import GraphStrings
from keras_transformer.text.preparation import pipeline, sentences, steps
from keras_transformer.text.preparation.from_corpus import as_seen, preparation_for, with_words_of
from keras_transformer.text.reserved import TOKENS
from keras_transformer.text.strings import PYTHON, compiled

pytestmark = pytest.mark.filterwarnings("ignore::keras_transformer.FailedCheckWarning")

SENTENCE = "A dog and Tom saw the small dog on a beach in the Café"
ENDS = [" yet.", ', "the quick fox" (a jumpy vizor-wig); yes: no/no?', "'s 0123456789!"]
RULES = preparation_for([(SENTENCE + end, SENTENCE + end) for end in ENDS], reserved_tokens=True)
NAMES = dataclasses.replace(RULES, names=True)
NO_TOKENS = kt.Preparation()
SPANS = [
    *("https://example.org/a_(b)?c=1&d=%20#e", "www.example.com/Café", "example.co.za/x"),
    *("o'neil+x@mail.example.org", "%d", "%1$s", "%(count)03d", "%.2f", "{name}", "{0:>4}"),
    *("{{ name }}", "${HOME}", "`a  b`", "<code>x <= 1</code>", "<br/>", '<a href="x>y">'),
    *("👍", "👩🏽‍🚀", "🇩🇪", "1️⃣", "❤️", "12\u202f500", "\ufdd3"),
    *("mu\u0308ller@example.org", "münchen.com", "&amp;", "%USERNAME%", "`a\nb`"),
]
# What no list of patterns names. It is a span because it is no ordinary word.
ODD = [
    *("29", "8.4", "$500", "€250", "-20", "10%", "10:30", "2026-02-28", "10 000", "½", "x86-64"),
    *(
        "4,300,117",
        "90210345",
        "१२३४५६",
        "config.yaml",
        "max_seq_len",
        "@anna_k",
        "#summerfun",
        "C:\\scans\\001.png",
        "getValue()",
    ),
    *(
        "~/docs/a-b",
        "./run",
        "--dry-run",
        "a[0]",
        "______",
        "=>",
        "北京",
        "Нижний Новгород",
        "e.g.",
    ),
    *("1 1/2", "3．5", "10 – 20", "60 km/h", "12\xa0500,75", ".NET", "en-US", "a_b c_d", "–5"),
    *("[X0X]", "%#@days@", "$(PRODUCT_NAME)", "{amount, number, currency}", ":count", "%1%"),
    *("%<count>d", "{0:dd MMM yyyy}", "%10", "{n, plural, one {# dog} other {# dogs}}", "5%ige"),
]
WORDS = ["dog", "Tom", "THE", "Small", "Straße", "e\u0301", "so\xadft", "狗", "smlal", "7", "ΟΔΟΣ"]
WORDS += ["Mbeki", "İzmir", "iPhone"]
GAPS = [
    " ",
    " ",
    " ",
    "",
    ", ",
    ". ",
    "  ",
    "\xa0",
    "\n",
    "\t",
    " (",
    ") ",
    "。",
    "-",
    "… ",
    '." ',
    "’",
    "*",
]
TEXTS = st.lists(
    st.tuples(st.sampled_from([*WORDS * 3, *SPANS, *ODD, "<b>", "</b>"]), st.sampled_from(GAPS)),
    max_size=8,
).map(lambda parts: "".join(word + gap for word, gap in parts))
OUTPUTS = st.lists(st.sampled_from([*TOKENS[:3], *TOKENS[12:14], *TOKENS[18:22], *"a b. 犬"])).map(
    "".join
)


def source(text, rules=RULES):
    return rules.source_of(text)


def echo(text, rules=RULES):
    return rules.translate([text], lambda texts: texts)[0]


@pytest.mark.parametrize(
    "text",
    [
        "Tom saw the small dog in the Cafe\u0301.",
        "Tom saw the sm\xadall d\u200bog in the Café.",
        "\ufeffTom\xa0saw  the\u2009small\tdog in\nthe Café.",
        "TOM SAW THE SMALL DOG IN THE CAFÉ.",
        "Tom Saw The Small Dog In The Café.",
        "Tom Saw the Small Dog in the Café.",
    ],
)
def test_the_model_reads_the_plain_sentence(text):
    assert source(text) == "Tom saw the small dog in the Café."


@pytest.mark.parametrize(
    "text",
    [
        "می\u200cخواهم क्\u200dष",
        "Tom met Kowalski",
        "Tom Kowalski",
        "Tom saw the smlal dog on trial",
        "DNA 检测",
        "50% off, a < b > c",
        "kids <5 years and adults >65 years",
        "I",
    ],
)
def test_what_is_right_stays(text):
    assert source(text, NO_TOKENS) == text == echo(text)


@pytest.mark.parametrize("token", ODD)
def test_what_the_corpus_did_not_teach_is_one_span(token):
    text = f"Tom saw {token} today, and {token}, too"
    assert re.sub(f"[{TOKENS}]", "_", source(text)) == "Tom saw _ today, and _, too"
    assert echo(text) == text


@pytest.mark.parametrize(
    ("text", "output", "expected"),
    [
        ("Please wait…", "Bitte warten.", "Bitte warten…"),
        ("Loading...", "Laden", "Laden..."),
        ("• A dog", "Ein Hund", "• Ein Hund"),
        ("a 10-year-old dog", "ein ①-jähriger Hund", "ein 10-jähriger Hund"),
        ("a **small** dog", "ein❶ kleiner❷ Hund", "ein **kleiner** Hund"),
        ("a dog—a fox", "ein Hund❶ ein Fuchs", "ein Hund—ein Fuchs"),
        ("a dog in the U.S.", "ein Hund in den ①.", "ein Hund in den U.S."),
        ("[Dog barks] a fox", "Hund bellt❶ ein Fuchs", "[Hund bellt] ein Fuchs"),
        ("on May 5", "5月①日", "5月5日"),
    ],
)
def test_symbols_stand_beside_words_that_are_translated(text, output, expected):
    output = output.replace("①", TOKENS[0]).replace("❶", TOKENS[18]).replace("❷", TOKENS[19])
    assert RULES.translate([text], lambda texts: [output] * len(texts)) == [expected]


def test_apostrophes_and_quotation_marks_are_read_as_the_corpus_writes_them():
    assert source("Tom’s “small” «dog»") == 'Tom\'s "small" "dog"'
    curly = preparation_for([("Tom’s “small” dog", "x")], True)
    assert source('Tom\'s "small" dog', curly) == "Tom’s “small” dog"
    for term, text in [("Tom's dog", "see Tom’s dog"), ("Tom’s dog", "see Tom's dog")]:
        assert echo(text, RULES.with_options({term: "X"})) == "see X"


def test_turkish_capitals():
    turkish, english = "Işıklı bir şehir ve ılık bir gün, değil mi?", "A city with lights is fine"
    reads = preparation_for([(turkish, english)], True)
    writes = preparation_for([(english, turkish)], True)
    for rules in (reads, NO_TOKENS):
        assert source("IŞIKLI BİR ŞEHİR", rules) == "Işıklı bir şehir"
        assert rules.translate(["BİR ŞEHİR"], lambda _: ["Nice city"]) == ["NICE CITY"]
    assert source("IT IS FINE", writes) == "It is fine"
    assert writes.translate(["FINE CITY"], lambda _: ["Şehir iyi"]) == ["ŞEHİR İYİ"]


def test_capitals_and_the_outer_space_come_back():
    texts = ["    A DOG AT www.example.com/Ab\r\n", "\ta dog ", " \t", ""]
    found = RULES.translate(texts, lambda _: [f"Ein großer Hund bei {TOKENS[0]}", "ein Hund"])
    assert found == ["    EIN GROSSER HUND BEI www.example.com/Ab\r\n", "\tein Hund ", "", ""]


@pytest.mark.parametrize(
    "text", ["7", "...", "👍", " 3  +  4 ", "<b>%d</b>", "https://example.org"]
)
@pytest.mark.parametrize("rules", [RULES, NO_TOKENS])
def test_a_line_without_letters_never_reaches_the_model(text, rules):
    assert rules.translate([text], pytest.fail) == [text]


@pytest.mark.parametrize("span", SPANS)
def test_a_span_is_one_token_and_comes_back_byte_for_byte(span):
    text = f"Tom saw {span} today, and ({span})."
    assert re.sub(f" ?[{TOKENS}] ?", "_", source(text)) == "Tom saw_today, and (_)."
    assert source(text, NO_TOKENS) == "Tom saw today, and ()."
    assert echo(text).count(span) == echo(text, NO_TOKENS).count(span) == 2


@pytest.mark.parametrize("rules", [RULES, NO_TOKENS])
@pytest.mark.parametrize(
    "text",
    [
        "A man reads %d books to %s.",
        "<p>A <b><i>small</i> dog</b> runs.</p>",
        "See https://example.org/a, or write to tom@example.org. 👍",
        "%s saw a dog 🐶 run",
        "请看{name}的狗。",
    ],
)
def test_an_echo_puts_each_span_where_it_was(text, rules):
    assert echo(text, rules) == text


@settings(max_examples=150)
@given(st.lists(st.sampled_from(["%s", "%d", "<b>", "</b>", "{a}", "{b}"]), max_size=30), OUTPUTS)
def test_whatever_a_model_writes_each_span_comes_once_and_in_order(spans, output):
    for rules in (RULES, NO_TOKENS):
        [found] = rules.translate([" dog ".join(["A", *spans, "ran"])], lambda _: [output])
        for kind in ("%.", "</?b>"):
            assert re.findall(kind, found) == re.findall(kind, "".join(spans))
        assert sorted(re.findall("{.}", found)) == sorted(x for x in spans if "{" in x)
        assert not re.search("[\ufdd0-\ufdef]", found)


def test_a_span_that_the_model_spells_out_is_not_doubled():
    [found] = NO_TOKENS.translate(["Cannot open %s now"], lambda _: ["Kann %s nicht öffnen"])
    assert found.count("%s") == 1


def test_a_templates_blocks_keep_their_order():
    swapped = f"{TOKENS[19]} Neue Post{TOKENS[18]}"
    [found] = RULES.translate(["{% if n %}New mail{% endif %}"], lambda _: [swapped])
    assert found == "{% if n %}Neue Post{% endif %}"


def test_fine_tuning_adds_what_its_corpus_teaches():
    more = [(f"a naïve Mbeki on {day}.02.2026", f"2026-02-{day}") for day in range(10, 29)]
    text = "a naïve dog saw Mbeki on 03.04.2027"
    assert re.sub(f"[{TOKENS}]", "_", source(text, NAMES)) == "a _ dog saw _ on _"
    assert source(text, with_words_of(more, NAMES)) == text


def test_a_glossary_takes_whole_words_and_the_longest_first():
    terms = {"dog": "1", "hot dog": "2", "a hot": "3", "hot dog stand": "4", "C++": "5"}
    terms |= {
        "Apple": "6",
        "собака": "7",
        "学校": "8",
        "la la": "9",
        "café": "<x>",
        "ISO 27001": "I",
        "straße": "S",
        "कम": "0",
    }
    rules = dataclasses.replace(RULES, alphabet="").with_options(terms)
    for text, expected in {
        "the dog, dogs, hotdog and dog_house": "the 1, dogs, hotdog and dog_house",
        "see a hot dog stand": "see a 4",
        "Hot  do\xadg or DOG here": "2 or 1 here",
        "we use C++, an Apple and an apple": "we use 5, an 6 and an apple",
        "Собака и собакам": "7 и собакам",
        "我去学校了": "我去8了",
        "sing la la la": "sing 9 la",
        "the cafe\u0301 at www.dog.com": "the <x> at www.dog.com",
        "कम कमी": "0 कमी",
        "dog": "1",
        "a *dog* in the STRASSE has ISO 27001": "a *1* in the S has I",
    }.items():
        assert echo(text, rules) == expected


def test_the_users_own_patterns():
    rules = RULES.with_options(protect=[r"(SKU|ID)-\d+", re.compile(":smile:", re.IGNORECASE)])
    assert source("Order SKU-12 now :Smile:", rules) == f"Order {TOKENS[0]} now {TOKENS[1]}"
    for pattern, cause in [("(?<=a)b", "RE2"), ("x*", "empty"), ("(", "missing")]:
        with pytest.raises(kt.InputError, match=cause):
            RULES.with_options(protect=[pattern])


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("Tom saw Kowalczyk in Reykjavík.", "Tom saw ① in ②."),
        ("A dog saw Oluwaseun Smith-Mbeki's small iPhone", "A dog saw ①'s small ②"),
        ("Thabo Mbeki saw the small dog", "① saw the small dog"),
        ('Tom saw "Mbeki" and %1$s on a beach', 'Tom saw "①" and ② on a beach'),
        ("Poodles saw the small dog", None),  # a first word has a capital anyway
        ('"Poodles saw the small dog"', None),
        ("Tom saw a poodle on a beach", None),
        ("Privacy Policy", None),  # a label
        ("Tom saw 5 ml", "Tom saw ① ②"),
        ("Tom saw the SMALL Dog on a beach", None),
    ],
)
def test_names_that_the_corpus_lacks_are_protected(text, read):
    assert source(text, NAMES) == (read or text).replace("①", TOKENS[0]).replace("②", TOKENS[1])
    assert echo(text, NAMES) == text


def test_names_give_way_to_terms_and_spans():
    rules = NAMES.with_options({"Munich": "München"})
    assert echo("a small dog in Munich Pasing", rules) == "a small dog in München Pasing"
    crowded = "the small Mbeki " + " ".join(f"{{a{i}}}" for i in range(12))
    assert source(crowded, NAMES) == "the small Mbeki " + " ".join(TOKENS[:12])


@settings(max_examples=300)
@given(TEXTS)
def test_no_span_or_name_hides_in_a_text_that_passes_for_plain(text):
    for rules in (NAMES, NO_TOKENS):
        if steps.is_plain(PYTHON, rules, PYTHON.array([text]))[0]:
            assert source(text, rules) == text


def test_names_are_protected_only_if_the_corpus_copies_them():
    names = [f"K{a}{b}" for a in "aeiou" for b in "lmnrs"]

    def protects(target, count=25, tokens=True, corpus_pairs=25):
        sample = [(f"I see {name}", target.format(name)) for name in names[:count]]
        return preparation_for(sample, tokens, corpus_pairs).names

    assert protects("Ich sehe {}") and protects("我看见{}了")
    assert not protects("Widzę {}a") and not protects("我看见他")
    assert not protects("Ich sehe {}", count=5, corpus_pairs=5)
    assert not protects("Ich sehe {}", tokens=False)
    assert not protects("Ich sehe {}", corpus_pairs=1000)


def test_it_can_be_switched_off():
    off = RULES.with_options(prepare=False)
    assert off.translate([" A  DOG %s\n", "7"], lambda x: [f"[{t}]" for t in x]) == [
        "[A  DOG %s]",
        "[7]",
    ]
    with pytest.raises(kt.InputError, match="off"):
        off.with_options({"a": "b"})


@pytest.fixture(scope="module", params=["tokens", "no tokens", "glossary", "names"])
def in_graph(request):
    rules = {
        "tokens": RULES,
        "names": NAMES,
        "no tokens": kt.Preparation(language_tokens=True),
        "glossary": RULES.with_options({"dog": "Köter", "small dog": "X", "狗": "y"}, [r"T\w+"]),
    }[request.param]
    ops = GraphStrings(rules.tables)
    signature = [tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.string)]
    return rules, tf.function(functools.partial(whole_way, ops, rules), signature, autograph=False)


def whole_way(ops, rules, texts, noise):
    """With a model that repeats its source, but changes a number, and adds `noise`."""

    def search(sources, *_):
        outputs = ops.where(sources == "", "", ops.sub(sources, "9", "") + noise)[:, None]
        return outputs, ops.length(sources)[:, None], ops.full([ops.size(sources), 1], 1.0)

    parts, rows = sentences.split(ops, rules, texts)
    return pipeline.joined(
        ops, pipeline.translate(ops, rules, parts, search), rows, ops.size(texts)
    )


@settings(max_examples=60)
@given(st.lists(TEXTS | TEXTS.map(">>deu<< ".__add__), min_size=1, max_size=6), OUTPUTS)
def test_the_graph_gives_the_same_text(in_graph, texts, noise):
    rules, graph = in_graph
    found, expected = graph(texts, noise), whole_way(PYTHON, rules, PYTHON.array(texts), noise)
    assert [x.decode() for x in found.texts.numpy()[:, 0]] == expected.texts[:, 0].tolist()
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_the_patterns_fit_the_memory_that_tensorflow_gives_them(in_graph, capfd):
    """Past that, each use is slow and logs an error."""
    rules, graph = in_graph
    graph([" ".join(SPANS + ODD) + ". A dog, a cat."], "")
    assert "out of memory" not in capfd.readouterr().err
    chinese = preparation_for([("".join(map(chr, range(0x4E00, 0x9000, 3))), "x")], True)
    assert compiled(chinese.tokens.pattern).programsize < 16_000


def test_the_rules_follow_the_corpus_or_the_vocabulary():
    assert not preparation_for([("A DOG", "x")], True).case
    assert source("A DOG RUNS", preparation_for([("a dog runs", "x")], True)) == "a dog runs"
    known = kt.Preparation.for_vocabulary(["▁dog", "▁Dog", "▁Paris"])
    assert source("The Dog Visits Paris", known) == "The dog visits Paris"
    assert not kt.Preparation.for_vocabulary(["e\u0301", "a\u0301", "▁e\u0301t"]).nfc


def test_training_sees_the_tokens_that_translation_will():
    pair = "Send  <b>%s</b> to a@b.org or c@d.org", "c@d.org oder a@b.org: <b>%s</b> senden"
    seen = as_seen(pair, RULES)
    assert seen[0] == source(pair[0])
    assert RULES.translate(pair[:1], lambda _: seen[1:]) == [pair[1]]
    assert as_seen(("It is 10,000 m", "Es sind 10.000 m"), RULES)[1] == "Es sind 10.000 m"


def test_it_is_saved_whole_and_needs_only_the_packages_that_the_docs_name(tmp_path):
    rules = RULES.with_options({"dog": "Köter"}, ["x+"])
    rules.save(tmp_path)
    assert kt.Preparation.load(tmp_path) == rules
    script = """
import sys
before = set(sys.modules)
from keras_transformer import Preparation
print(ascii(Preparation.load(sys.argv[1]).translate(["A dog"], lambda texts: texts)))
used = {name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
assert used <= {"keras_transformer", "numpy", "re2", "lazy_loader", "wrapt"}, used
"""
    assert python("-c", script, tmp_path).strip() == ascii(["A Köter"])


@pytest.mark.parametrize(
    "content",
    [
        "dog\tKöter\nhot dog\tWürstchen, warm\n",
        "\ufeffsource\ttarget\r\ndog \tKöter\tnoun\r\n\r\nhot dog\tWürstchen, warm\t\r\n",
        'Term,Translation\ndog,Köter\nhot dog,"Würstchen, warm"\ndog,Köter',
        "id;target;source\n1;Köter;dog\n2;Würstchen, warm;hot dog\n",
    ],
)
def test_a_glossary_file(content, tmp_path):
    (tmp_path / "terms").write_bytes(content.encode())
    assert read_glossary(tmp_path / "terms") == {"dog": "Köter", "hot dog": "Würstchen, warm"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [("a\tb\nc\t\n", "'c' stands alone"), ("a\tb\na\tc\n", "as 'b' and as 'c'"), ("", "empty")],
)
def test_a_faulty_glossary_is_refused(content, cause, tmp_path):
    (tmp_path / "terms").write_text(content)
    with pytest.raises(kt.InputError, match=cause):
        read_glossary(tmp_path / "terms")
