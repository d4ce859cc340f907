"""Translation speed, text to text, beside CTranslate2 on the same weights and our uncached loop.

`tiny` is the trained model given by --model. The other sizes have random weights, which never
end a sentence by themselves, so every system is held to the same number of tokens.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import turns

import keras_transformer as kt
from keras_transformer.data.alignment import Aligner
from keras_transformer.data.batching import Sequences

WORKER = Path(__file__).with_name("decoding_worker.py")
SENTENCES = {"tiny": 1000, "classic": 500, "base": 100}


def untrained(size: str, tokenizer: kt.Tokenizer) -> kt.Translator:
    recipe = kt.PRESETS[size]
    sizes = recipe.num_layers, recipe.d_model, recipe.num_heads, recipe.dff
    options = {"num_decoder_layers": recipe.num_decoder_layers, "tie_embeddings": "all"}
    return kt.Translator(kt.Transformer(*sizes, *[tokenizer.vocab_size] * 2, **options), tokenizer)


def write_shortlists(translator: kt.Translator, pairs: list[tuple[str, str]], folder: Path) -> None:
    """Ours from the targets, and CTranslate2's vocabulary map from the aligned words."""
    sources, targets = zip(*pairs, strict=True)
    (folder / "shortlist.json").write_text(json.dumps(sorted(translator.make_shortlist(targets))))
    tokenizer, pieces = translator.tokenizer, translator.tokenizer.vocabulary
    sides = [Sequences.of(tokenizer.encode(list(side))) for side in (sources, targets)]
    links = Aligner(*sides, len(pieces)).counts.toarray()
    rows = {"": (-np.bincount(sides[1].ids)).argsort()[:500]}  # these are always allowed
    for piece, counts in zip(pieces, links, strict=True):
        rows[piece] = np.flatnonzero(counts > 0.02 * counts.sum())
    lines = (
        f"{key}\t{' '.join(pieces[i] for i in ids)}\n" for key, ids in rows.items() if len(ids)
    )
    (folder / "ct2" / "vmap.txt").write_text("".join(lines), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    turns.add_corpus_flag(parser)
    parser.add_argument(
        "--model", help="a `tiny` model trained on Multi30k (default: random weights)"
    )
    parser.add_argument("--sizes", nargs="+", default=list(SENTENCES), choices=list(SENTENCES))
    parser.add_argument("--rounds", type=int, default=5)
    arguments, _ = parser.parse_known_args()
    turns.describe_machine()
    pairs = turns.multi30k(arguments.multi30k, "train")
    tokenizer = kt.Tokenizer.train(text for pair in pairs for text in pair)
    sources = [source for source, _ in turns.multi30k(arguments.multi30k, "val")]

    for size in arguments.sizes:
        trained = size == "tiny" and arguments.model
        translator = kt.Translator.load(arguments.model) if trained else untrained(size, tokenizer)
        texts, length = sources[: SENTENCES[size]], None if trained else 15
        jobs = {
            "greedy": {"texts": texts, "beam": 1, "length": length},
            "beam": {"texts": texts, "beam": 4, "length": length},
            "single": {"texts": texts[: len(texts) // 10], "beam": 1, "length": length},
            "long": {"texts": turns.joined(texts, 10), "beam": 1, "length": 150},
        }
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            translator.save(folder / "model")
            translator.export(folder / "ct2", "ctranslate2")
            (folder / "jobs.json").write_text(json.dumps(jobs))
            write_shortlists(translator, pairs, folder)
            run(size, folder, arguments.rounds)


def run(size: str, folder: Path, rounds: int) -> None:
    names = ["ours", "configured", "whole", "shortlist", "xla", "uncached"]
    names += ["ct2_batches", "ct2_threads", "ct2_int8", "ct2_map"]
    workers = [turns.Worker(sys.executable, WORKER, name, folder) for name in names]
    ours, configured, whole, short, xla, uncached, batches, threads, int8, mapped = workers
    both = {
        "keras_transformer, from plain Python": ours,
        "Ours after `configure_cpu`": configured,
        "CTranslate2, a batch on each core": batches,
        "CTranslate2, all cores on a batch": threads,
        "CTranslate2 in int8, a batch on each core": int8,
    }
    with_shortlist = both | {
        "Ours without the model's own shortlist": whole,
        "Ours with a shortlist": short,
        "CTranslate2 with a vocabulary map": mapped,
    }
    turns.compare(
        f"`{size}`, greedy: sentences a second",
        "greedy",
        with_shortlist | {"Our loop without the cache": uncached},
        rounds,
    )
    turns.compare(f"`{size}`, beam 4: sentences a second", "beam", with_shortlist, rounds)
    single = {"keras_transformer with XLA": xla} | both
    turns.compare(
        f"`{size}`, one sentence, greedy: milliseconds", "single", single, rounds, as_time=True
    )
    if size != "tiny":
        turns.compare(
            f"`{size}`, greedy, ten times the length: texts a second", "long", both, min(3, rounds)
        )
    for worker in workers:
        worker.close()


if __name__ == "__main__":
    main()
