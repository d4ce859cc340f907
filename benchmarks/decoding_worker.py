"""One system's side of decoding.py."""

import functools
import json
import sys
from pathlib import Path

import turns

import keras_transformer as kt
from keras_transformer.runtime import usable_cores


def ours(
    folder: Path, configured: bool = False, whole: bool = False, **options: object
) -> turns.Translate:
    if configured:
        kt.configure_cpu("decoding")
    translator = kt.Translator.load(folder / "model")
    if whole:
        translator.shortlist = None
    return lambda texts, beam, length: translator.translate(
        texts, beam, min_length=length or 1, max_length=length, **options
    )


def ctranslate2(
    folder: Path, batches: int, threads: int, kind: str = "float32", mapped: bool = False
) -> turns.Translate:
    sys.modules["torch"] = sys.modules["transformers"] = None  # its converters would load them
    import ctranslate2
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "ct2" / "source.spm"))
    translator = ctranslate2.Translator(
        str(folder / "ct2"), inter_threads=batches, intra_threads=threads, compute_type=kind
    )

    def translate(texts: list[str], beam: int, length: int | None) -> list[str]:
        results = translator.translate_batch(
            [pieces.encode(text, out_type=str) for text in texts],
            beam_size=beam,
            use_vmap=mapped,
            max_batch_size=min(64, -(-len(texts) // batches)),
            min_decoding_length=length or 1,
            max_decoding_length=length or 80,
        )
        return [pieces.decode(result.hypotheses[0]) for result in results]

    return translate


def main(system: str, folder: Path) -> None:
    def shortlist() -> frozenset[int]:
        return frozenset(json.loads((folder / "shortlist.json").read_text()))

    translate = {
        "ours": lambda: ours(folder),
        "configured": lambda: ours(folder, configured=True),
        "whole": lambda: ours(folder, whole=True),
        "xla": lambda: ours(folder, jit_compile=True),
        "shortlist": lambda: ours(folder, shortlist=shortlist()),
        "uncached": lambda: ours(folder, use_cache=False),
        "ct2_batches": lambda: ctranslate2(folder, usable_cores(), 1),
        "ct2_threads": lambda: ctranslate2(folder, 1, usable_cores()),
        "ct2_int8": lambda: ctranslate2(folder, usable_cores(), 1, "int8"),
        "ct2_map": lambda: ctranslate2(folder, usable_cores(), 1, mapped=True),
    }[system]()

    def job(name: str, texts: list[str], beam: int, length: int | None) -> float:
        calls = [[text] for text in texts] if name == "single" else [texts]
        return sum(len(translate(call, beam, length)) for call in calls)

    jobs = json.loads((folder / "jobs.json").read_text())
    turns.serve({name: functools.partial(job, name, **spec) for name, spec in jobs.items()})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
