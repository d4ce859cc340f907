"""A program written against a release keeps working."""

import json
import shutil
import subprocess
import tarfile

import public_api
import pytest
from helpers import FIXTURES, ROOT, python

RELEASE = "37874ea"
RECORDED = json.loads((FIXTURES / "v1" / "api.json").read_text())
EMPTY = "_empty"  # how the record shows a parameter without a default


@pytest.mark.parametrize("path", RECORDED["names"])
def test_a_released_name_takes_its_parameters(path):
    found, released = public_api.find(path), RECORDED["names"][path]
    if released is None:
        return
    now = public_api.parameters(found)
    positional = [p for p in released if p[1] == "POSITIONAL_OR_KEYWORD"]
    for before, after in zip(positional, now[: len(positional)], strict=True):
        assert before in (after, [*after[:2], EMPTY])  # it may have gained a default
    for name, kind, default in released:
        if kind == "KEYWORD_ONLY":
            assert [name, kind, default] in now
        elif kind.startswith("VAR_"):
            assert kind in [p[1] for p in now]
    required = [p for p in now if p[2] == EMPTY and not p[1].startswith("VAR_")]
    assert all(p in released for p in required)


def test_the_released_flags_and_recipe_fields_remain():
    now = public_api.describe()
    assert now["recipe"][: len(RECORDED["recipe"])] == RECORDED["recipe"]
    for command, flags in RECORDED["flags"].items():
        for flag, choices in flags.items():
            if flag.startswith("-"):  # no caller types the name of a positional argument
                assert set(now["flags"][command][flag]) >= set(choices)


@pytest.mark.slow
def test_the_releases_examples_and_docs_run_unchanged(tmp_path):
    """By the release's own tests of them, on today's package."""
    parts = ["README.md", "docs", "examples", "tests", "pyproject.toml"]
    archive = ["git", "-C", ROOT, "archive", "-o", tmp_path / "release.tar", RELEASE, *parts]
    if not shutil.which("git") or subprocess.run(archive, capture_output=True).returncode:
        pytest.skip(f"this checkout does not have the commit {RELEASE}")
    with tarfile.open(tmp_path / "release.tar") as file:
        file.extractall(tmp_path, filter="data")
    tests = ["tests/test_examples.py", "tests/test_subclassing.py", "-k"]
    tests += ["not links and not all_the_way"]
    quickly = "import gc, pytest; gc.set_threshold(50_000, 20, 20); exit(pytest.main())"
    assert " passed" in python("-c", quickly, "-v", "-p", "no:xdist", *tests, cwd=tmp_path)
