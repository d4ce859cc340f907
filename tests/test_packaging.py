"""The package as users install it, away from the checkout."""

import os
import re
import shutil
import sys

import pytest
from helpers import ROOT, SMALL_FLAGS, python, run

import keras_transformer as kt


def test_a_type_checker_sees_the_public_names(tmp_path):
    (tmp_path / "user.py").write_text(
        "import keras_transformer as kt\n"
        "reveal_type(kt.Translator.load('run').translate(['a']))\n"
        "reveal_type(kt.Transformer(1, 8, 2, 8, 9, 9).max_seq_len)\n"
        + "".join(f"reveal_type(kt.{name})\n" for name in kt.__all__)
    )
    output = python("-m", "mypy", tmp_path / "user.py", cwd=ROOT).replace("builtins.", "")
    types = re.findall('Revealed type is "(.*)"', output)
    assert types[:2] == ["list[str]", "int"] and len(types) == 2 + len(kt.__all__)
    assert "Any" not in types


@pytest.mark.peers
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains_translates_and_exports(origin, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT / "keras_transformer",
        source / "keras_transformer",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
        [package] = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            run(*git, *arguments)
        package = f"git+{source.as_uri()}"
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        package,
    )
    shutil.rmtree(source)

    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in python("-c", "import keras_transformer as kt; print(kt.__file__)", **there)
    command = [sys.executable, site / "bin" / "keras-transformer"]
    run(*command, "train", "--output=run", "--steps=1", *SMALL_FLAGS, **there)
    assert run(*command, "translate", "run", input="May 1\nMay 2\n", **there).count("\n") == 2
    run(*command, "export", "run", "export", **there)
    assert (tmp_path / "export" / "saved_model.pb").exists()
