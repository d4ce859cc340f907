"""The package as users install it, away from the checkout."""

import ast
import os
import shutil
import sys

import pytest
from helpers import ROOT, SMALL_FLAGS, python, run

# Each part may import only from the levels before its own.
LEVELS = [
    {"errors", "files", "runtime"},
    {"layers", "text", "decoding"},
    {"consistency", "fitting", "steps", "model", "language_model"},
]


def test_imports_point_one_way():
    for path in (ROOT / "keras_transformer").rglob("*.py"):
        part = path.relative_to(ROOT / "keras_transformer").parts[0].removesuffix(".py")
        imported = {
            [*node.module.split("."), node.names[0].name][1]
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("keras_transformer")
        }
        assert "cli" not in imported or part in ("cli", "__main__"), path
        if part in LEVELS[1]:
            assert imported <= LEVELS[0] | {part}, path
        if part in LEVELS[2]:
            assert imported <= LEVELS[0] | LEVELS[2] | {"layers"}, path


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
