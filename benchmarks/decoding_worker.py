"""One system's side of decoding.py."""

import functools
import json
import sys
from pathlib import Path

import turns

import keras_transformer as kt
from keras_transformer.runtime import usable_cores


def ours(folder: Path) -> turns.Translate:
    translator = kt.Translator.load(folder)
    return lambda texts, beam, length: translator.translate(
        texts, beam, min_length=length or 1, max_length=length, on_failure=lambda rows: None
    )


def saved_model(stem: Path) -> turns.Translate:
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    load = functools.cache(lambda beam: tf.saved_model.load(f"{stem}_{beam}"))

    def translate(texts: list[str], beam: int, _: int | None) -> list[str]:
        found = load(beam).signatures["serving_default"](text=tf.constant(texts))
        return [text.decode() for text in found["translation"].numpy()]

    return translate


def ctranslate2(
    folder: Path, batches: int, threads: int, kind: str = "float32", mapped: bool = False
) -> turns.Translate:
    sys.modules["torch"] = sys.modules["transformers"] = None  # its converters would load them
    import ctranslate2
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "source.spm"))
    prefix = json.loads((folder / "export.json").read_text())["source_prefix"]
    translator = ctranslate2.Translator(
        str(folder), inter_threads=batches, intra_threads=threads, compute_type=kind
    )

    def translate(texts: list[str], beam: int, length: int | None) -> list[str]:
        results = translator.translate_batch(
            [pieces.encode(f"{prefix} {text}".lstrip(), out_type=str) for text in texts],
            beam_size=beam,
            use_vmap=mapped,
            max_batch_size=min(64, -(-len(texts) // batches)),
            min_decoding_length=length or 1,
            max_decoding_length=length or 200,
        )
        return [pieces.decode(result.hypotheses[0]) for result in results]

    return translate


def job(
    translate: turns.Translate, singly: bool, texts: list[str], beam: int, length: int | None
) -> float:
    calls = [[text] for text in texts] if singly else [texts]
    count = sum(len(translate(call, beam, length)) for call in calls)
    turns.wait_for_compiling()
    return count


def main(system: str, folder: Path) -> None:
    translate = {
        "live": lambda: ours(folder / "model"),
        "saved": lambda: saved_model(folder / "saved"),
        "xla": lambda: saved_model(folder / "xla"),
        "our_ct2": lambda: ours(folder / "ct2"),
        "our_int8": lambda: ours(folder / "int8"),
        "ct2": lambda: ctranslate2(folder / "ct2", usable_cores(), 1),
        "ct2_threads": lambda: ctranslate2(folder / "ct2", 1, usable_cores()),
        "ct2_int8": lambda: ctranslate2(folder / "ct2", usable_cores(), 1, "int8"),
        "ct2_map": lambda: ctranslate2(folder / "map", usable_cores(), 1, mapped=True),
    }[system]()

    jobs = json.loads((folder / "jobs.json").read_text())
    turns.serve({x: functools.partial(job, translate, x == "single", **jobs[x]) for x in jobs})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
