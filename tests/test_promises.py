"""A program that follows the last release's docs keeps working, but for the listed upgrades."""

import json
import shutil
import subprocess
import tarfile

import public_api
import pytest
from helpers import ROOT, python
from test_examples import blocks, run_page

RELEASE = "abb0853"
RECORDED = json.loads((ROOT / "tests" / "released_api.json").read_text())
EMPTY = "_empty"  # how the record shows a parameter without a default
UPGRADES = {"from_marian": "from_pretrained"}  # steps of the changelog that the docs' code needs


@pytest.fixture(scope="module")
def listed():
    """The names and flags in the changelog's steps to upgrade."""
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    return public_api.code_words(changelog.partition("### To upgrade")[2].partition("\n#")[0])


@pytest.mark.parametrize("path", RECORDED["names"])
def test_a_released_name_takes_its_parameters(path, listed):
    try:
        found = public_api.find(path)
    except AttributeError as error:
        assert error.name in listed or path.partition(":")[2].split(".")[0] in listed
        return
    if (released := RECORDED["names"][path]) is None:
        return
    now = public_api.parameters(found)
    for place, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR_"):
            assert kind in [p[1] for p in now]
            continue
        candidates = now[place : place + 1]
        if kind == "KEYWORD_ONLY":  # it may have moved into `**options`
            candidates = [p for p in now if p[0] == name] or now[-1:]
        kept = any(
            (p[0] == name and default in (p[2], EMPTY))
            or (kind, p[1]) == ("KEYWORD_ONLY", "VAR_KEYWORD")
            for p in candidates
        )
        assert kept or name in listed, name
    required = [p for p in now if p[2] == EMPTY and not p[1].startswith("VAR_")]
    assert all(p in released for p in required)


def test_the_released_commands_and_flags_remain(listed):
    now = public_api.flags()
    assert RECORDED["flags"].keys() - now.keys() <= listed
    for command in RECORDED["flags"].keys() & now.keys():
        for flag, choices in RECORDED["flags"][command].items():
            if flag not in now[command]:  # no caller types the name of a positional argument
                assert flag in listed or not flag.startswith("-"), f"{command} {flag}"
            else:
                assert set(now[command][flag]) >= set(choices)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = ["git", "-C", ROOT, "archive", "-o", folder / "release.tar", RELEASE]
    archive += ["README.md", "docs", "examples"]
    if not shutil.which("git") or subprocess.run(archive, capture_output=True).returncode:
        pytest.skip(f"this checkout does not have the commit {RELEASE}")
    with tarfile.open(folder / "release.tar") as file:
        file.extractall(folder, filter="data")
    return folder


@pytest.mark.slow
def test_the_code_in_the_releases_docs_runs(release, listed, tmp_path, monkeypatch):
    """Today's tests run the pages whose code is the same."""
    assert UPGRADES.keys() <= listed
    for page in [release / "README.md", *sorted(release.glob("docs/*.md"))]:
        today = ROOT / page.relative_to(release)
        if blocks(page, "python") not in ([], today.exists() and blocks(today, "python")):
            code = "\n".join(blocks(page, "python"))
            for old, new in UPGRADES.items():
                code = code.replace(old, new)
            (tmp_path / page.stem).mkdir()
            run_page(code, page.name, tmp_path / page.stem, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["text_classifier.py", "language_model.py", "image_captions.py"])
def test_the_releases_examples_run(release, name, tmp_path):
    """Its trainer is today's train_paper_recipe.py."""
    example = release / "examples" / name
    if example.read_text("utf-8") == (ROOT / "examples" / name).read_text("utf-8"):
        pytest.skip("test_examples.py runs the same program")
    assert python(example, tmp_path / "export")
