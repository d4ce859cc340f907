"""The examples, and the code in the README and the docs."""

import doctest
import importlib
import re
import runpy
import shlex
import shutil
import sys

import pytest
from helpers import FIXTURES, MODEL, PHRASES, ROOT, write_parallel

import keras_transformer as kt
from keras_transformer.cli import command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", ["train_translator.py", "train_paper_recipe.py"])
def test_the_trainers(example, tmp_path, name):
    files = write_parallel(tmp_path, kt.demo_pairs(60))
    output = example(name, *files, "--epochs=1", "--output", tmp_path / "out")
    assert output.count("\n-> ") == 4 and re.search(r"^BLEU \d", output, re.MULTILINE)
    assert (tmp_path / "out" / "best.weights.h5").exists()
    assert (tmp_path / "out" / "saved_model" / "saved_model.pb").exists()


@pytest.mark.slow
def test_text_classifier(example):
    assert float(example("text_classifier.py").split()[-1]) > 0.95


@pytest.mark.slow
def test_language_model(example):
    *log, first, second = example("language_model.py").splitlines()
    assert re.match(r"Anna will \w+", first) and re.match(r"Tom bought five \w+", second)
    assert float(log[-1].split()[-1]) < 6  # the perplexity


@pytest.mark.slow
def test_image_captions(example, tmp_path):
    assert int(example("image_captions.py", tmp_path / "export").split()[-3]) >= 15
    assert (tmp_path / "export" / "saved_model.pb").exists()


@pytest.mark.slow
def test_the_notebook():
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples" / "the_paper.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    printed = "".join(output.get("text", "") for output in outputs)
    assert float(re.search(r"BLEU (\S+)", printed)[1]) > 50


def test_docstring_examples():
    modules = {getattr(getattr(kt, name), "__module__", "keras_transformer") for name in kt.__all__}
    results = [doctest.testmod(importlib.import_module(name)) for name in sorted(modules)]
    assert sum(result.attempted for result in results) > 20
    assert not any(result.failed for result in results)


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("error:The model with")
@pytest.mark.slow
def test_python_in_the_docs(page, tmp_path, monkeypatch):
    run_page("\n".join(blocks(page, "python")), page.name, tmp_path, monkeypatch)


def run_page(code, title, folder, monkeypatch):
    """From top to bottom, with a model in `run` and text in `train.en` and `train.de`."""
    monkeypatch.chdir(folder)
    shutil.copytree(MODEL, "run")
    for name in ("train.en", "train.de"):
        (folder / name).write_text("\n".join(PHRASES))
    monkeypatch.setattr(
        kt.Translator,
        "from_pretrained",
        lambda _, **__: kt.Translator.load(FIXTURES / "v1" / "marian"),
    )
    exec(compile(code, title, "exec"), {"__name__": "docs"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_flags_in_the_docs(page):
    text = page.read_text("utf-8")
    for line in "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|[ /])keras-transformer ([^|<>]*)", line):
            name, *arguments = shlex.split(found[1], comments=True)
            command.commands[name].make_context(name, arguments)  # raises on a wrong flag
    flags = {
        flag
        for c in command.commands.values()
        for p in c.params
        for flag in p.opts + p.secondary_opts
    }
    assert set(re.findall(r"`(--[a-z-]+)", text)) <= flags | {"--help"}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_links_in_the_docs(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], path
