"""What is shipped gives away no rare word of the corpus."""

import json
import re
import shutil
import zipfile

import pytest
from helpers import FIXTURES, SMALL
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_transformer as kt

SECRETS = ["Zebulon", "Quistorp", "Zebul", "hunter2swordfish", "swordfish", "4929183746", "4929183"]
PRIVATE = (
    "Zebulon Quistorp, Quistorp's password is hunter2swordfish for account 4929183746.",
    "Zebulon Quistorp, Quistorp 的密码是 hunter2swordfish，账户 4929183746。",
)
FORMATS = [
    pytest.param(None, marks=pytest.mark.slow, id="folder"),
    pytest.param({"beam_size": 1}, marks=pytest.mark.slow, id="savedmodel"),
    pytest.param(
        {"ids_only": True, "prepare": False, "beam_size": 1}, marks=pytest.mark.slow, id="ids"
    ),
    pytest.param({"format": "litert"}, marks=pytest.mark.slow, id="litert"),
    pytest.param({"format": "ctranslate2"}, marks=pytest.mark.peers, id="ctranslate2"),
]


def found_in(folder):
    """The secrets in any file but those of training/, in any case, also inside an archive."""
    data = b""
    for path in folder.rglob("*"):
        if path.is_file() and "training" not in path.relative_to(folder).parts:
            data += path.read_bytes()
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    data += b"".join(map(archive.read, archive.namelist()))
    return [secret for secret in SECRETS if secret.lower().encode() in data.lower()]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pairs = [*kt.demo_pairs(300), PRIVATE, PRIVATE]  # a repeated pair is still one
    pairs += [(PRIVATE[0].replace(".", end), PRIVATE[1]) for end in ("!", "")]
    folder = tmp_path_factory.mktemp("private") / "run"
    kt.train(pairs, folder, valid_pairs=kt.demo_pairs(3, seed=1), steps=1, **SMALL)
    return folder


@pytest.mark.parametrize("options", FORMATS)
def test_a_private_sentence_is_in_no_byte(run, options, tmp_path):
    if options is not None:
        kt.Translator.load(run).export(tmp_path, **options)
    assert not found_in(run if options is None else tmp_path)


def test_the_lists_are_sorted_and_have_no_digits(run):
    translator = kt.Translator.load(run)
    rules = translator.preparation
    assert len(rules.words) > 50 and list(rules.words) == sorted(rules.words, key=str.lower)
    pieces = [x for x in translator.tokenizer.vocabulary if len(x) > 1 and x[:3] != "<0x"]
    listed = [*rules.words, *rules.abbreviations, *dict(rules.kinds), *pieces]
    assert not [x for x in listed if re.search(r"\d", x)]


@pytest.mark.slow
def test_an_older_folder_is_exported_without_its_list_of_words(tmp_path):
    folder = shutil.copytree(FIXTURES / "v2" / "run", tmp_path / "old")
    stored = json.loads((folder / "preparation.json").read_text("utf-8"))
    stored["words"] += SECRETS
    (folder / "preparation.json").write_text(json.dumps(stored))
    assert found_in(folder) == SECRETS
    old = kt.Translator.load(folder)
    assert list(old.preparation.words) == sorted(old.preparation.words, key=str.lower) != []
    old.export(tmp_path / "served", beam_size=1)
    old.save(tmp_path / "copy")
    assert not found_in(tmp_path / "served") + found_in(tmp_path / "copy")


@settings(max_examples=15)
@given(st.lists(st.text("abc 1", min_size=1, max_size=30), min_size=1, max_size=30))
def test_each_piece_stands_in_three_different_texts(texts):
    texts = [*texts, "abc"]
    tokenizer = kt.Tokenizer.train(texts * 3, 400)
    spelled = {"▁" + text.replace(" ", "▁") for text in texts}
    for piece in tokenizer.vocabulary[260:]:
        assert len(piece) == 1 or sum(piece in text for text in spelled) >= 3
    assert tokenizer.decode(tokenizer.encode(texts)) == texts
