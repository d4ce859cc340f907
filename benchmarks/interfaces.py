"""One model through each interface, beside CTranslate2's float32, with a beam of 4.

python benchmarks/interfaces.py MODEL SOURCE_FILE TARGET_FILE [SENTENCES]

The short sentences are the shorter half of the file, and the long ones its longest tenth. A
command's time is that of its whole process.
"""

import functools
import json
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import decoding_worker
import serving
import turns

import keras_transformer as kt
from keras_transformer.runtime import usable_cores

WARM = ["CTranslate2", "Translator", "generate", "SavedModel", "SavedModel --xla", "serve"]
COMMANDS = ["translate", "evaluate", "translate-file"]


def generate(translator: kt.Translator, texts: list[str], beam: int, _: None) -> list[str]:
    tokens, found = translator.tokenizer, []
    sources = sorted(tokens.encode(texts), key=len)
    for start in range(0, len(sources), 64):
        batch, ends = sources[start : start + 64], (tokens.bos_id, tokens.eos_id)
        ids, _ = kt.generate(translator.model, batch, *ends, beam, early_stop=True)
        found += tokens.decode(ids.numpy())
    return found


def request(url: str, texts: list[str], *_: object) -> list[str]:
    found = []
    for start in range(0, len(texts), 50):
        body = json.dumps({"q": texts[start : start + 50], "source": "en", "target": "de"})
        asked = urllib.request.Request(f"{url}/translate", body.encode())
        asked.add_header("Content-Type", "application/json")
        with urllib.request.urlopen(asked) as answer:
            found += json.load(answer)["translatedText"]
    return found


def command(name: str, folder: Path, targets: dict[str, str], texts: list[str], *_: object) -> list:
    source, target, output = (folder / f"{name}{x}" for x in (".md", ".target", ".out.md"))
    source.write_text(("\n\n" if name == "translate-file" else "\n").join(texts) + "\n", "utf-8")
    target.write_text("".join(f"{targets[text]}\n" for text in texts), "utf-8")
    arguments = {
        "translate": ["--input", source],
        "evaluate": ["--source", source, "--target", target],
        "translate-file": [source, "--output", output],
    }[name]
    subprocess.run(
        [*serving.COMMAND, name, folder / "model", *arguments], check=True, capture_output=True
    )
    return texts


def work(name: str, folder: Path, url: str) -> None:
    sets, targets = json.loads((folder / "texts.json").read_text())
    translate = {
        "CTranslate2": lambda: decoding_worker.ctranslate2(folder / "ct2", usable_cores(), 1),
        "Translator": lambda: decoding_worker.ours(folder / "model"),
        "generate": lambda: functools.partial(generate, kt.Translator.load(folder / "model")),
        "SavedModel": lambda: decoding_worker.saved_model(folder / "saved"),
        "SavedModel --xla": lambda: decoding_worker.saved_model(folder / "xla"),
        "serve": lambda: functools.partial(request, url),
    }.get(name, lambda: functools.partial(command, name, folder, targets))()
    sets["one"] = sets["one"][: 1 if name in COMMANDS else None]
    job = functools.partial(decoding_worker.job, translate, beam=4, length=None)
    turns.serve({x: functools.partial(job, x == "one", texts) for x, texts in sets.items()})


def main(model: str, source: str, target: str, sentences: str = "500") -> None:
    turns.describe_machine()
    translator, count = kt.Translator.load(model), int(sentences)
    targets = dict(kt.read_parallel(source, target))
    texts = sorted(targets, key=len)
    sets = {
        "one": list(targets)[: count // 10],
        "short": texts[: len(texts) // 2][-count:],
        "long": texts[-len(texts) // 10 :][: count // 5],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "texts.json").write_text(json.dumps([sets, targets]))
        translator.save(folder / "model")
        translator.export(folder / "ct2", "ctranslate2")
        translator.export(folder / "saved_4")
        translator.export(folder / "xla_4", jit_compile=True)
        with serving.server(folder / "model") as (url, _):
            names = WARM + COMMANDS
            workers = {
                x: turns.Worker(sys.executable, __file__, "work", x, folder, url) for x in names
            }
            for job in sets:
                turns.compare(f"{job}: ms a sentence", job, workers, 1, True, peer_first=True)
            for worker in workers.values():
                worker.close()


if __name__ == "__main__":
    if sys.argv[1] == "work":
        work(sys.argv[2], Path(sys.argv[3]), sys.argv[4])
    else:
        main(*sys.argv[1:])
