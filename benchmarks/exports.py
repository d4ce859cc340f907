"""Each export's size, start-up, BLEU and agreement with the live model, each in its own runtime.

python benchmarks/exports.py MODEL SOURCE_FILE TARGET_FILE
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sacrebleu
import turns

import keras_transformer as kt

EXAMPLES = Path(__file__).parent.parent / "examples"
EXPORTS = [
    ("SavedModel, beam 5", "savedmodel", "call_saved_model.py", {"beam_size": 5}),
    ("SavedModel, greedy", "savedmodel", "call_saved_model.py", {"beam_size": 1}),
    ("CTranslate2 float32", "ctranslate2", "call_ctranslate2.py", {}),
    ("CTranslate2 int8", "ctranslate2", "call_ctranslate2.py", {"quantize": "int8"}),
    ("LiteRT float32", "litert", "call_litert.py", {}),
    ("LiteRT int8", "litert", "call_litert.py", {"quantize": "int8"}),
]


def call(script: str, folder: Path, sources: list[str]) -> tuple[list[str], float]:
    start = time.perf_counter()
    command = [sys.executable, EXAMPLES / script, folder, *sources]
    output = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
    return output.splitlines(), time.perf_counter() - start


def main(model: str, source: str, target: str) -> None:
    turns.describe_machine()
    translator = kt.Translator.load(model)
    sources, targets = map(list, zip(*kt.read_parallel(source, target), strict=True))
    print("\n| Export | MB | Start-up, s | Same text | BLEU |\n" + "|---" * 5 + "|")
    for title, format, script, options in EXPORTS:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name, "export")
            translator.export(folder, format, **options)
            size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
            _, start_up = call(script, folder, sources[:1])
            texts, _ = call(script, folder, sources)
        live = translator.translate(sources, options.get("beam_size", 1))
        same = sum(a == b for a, b in zip(texts, live, strict=True)) / len(live)
        bleu = sacrebleu.corpus_bleu(texts, [targets]).score
        print(f"| {title} | {size / 1e6:.1f} | {start_up:.1f} | {same:.1%} | {bleu:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
