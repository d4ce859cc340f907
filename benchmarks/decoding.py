"""Translation speed, text to text: live and exported, beside CTranslate2 on the same weights.

No process has any setting of TensorFlow's, and the ratios are to CTranslate2's float32.

`tiny` is the trained model given by --model. The other sizes have random weights, which never
end a sentence by themselves, so every system is held to the same number of tokens.
"""

import json
import shutil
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
TITLES = {
    "greedy": "greedy: sentences a second",
    "beam": "beam 4: sentences a second",
    "single": "one sentence, beam 4: milliseconds",
}
SYSTEMS = [
    ("CTranslate2, float32", "ct2"),
    ("CTranslate2, float32, all cores on one batch", "ct2_threads"),
    ("CTranslate2, int8", "ct2_int8"),
    ("CTranslate2, float32, with a map of aligned pieces", "ct2_map"),
    ("Live model", "live"),
    ("SavedModel", "saved"),
    ("SavedModel with `--xla`", "xla"),
    ("Our CTranslate2 export, float32", "our_ct2"),
    ("Our CTranslate2 export, int8", "our_int8"),
]


def untrained(size: str, tokenizer: kt.Tokenizer) -> kt.Translator:
    recipe = kt.PRESETS[size]
    sizes = recipe.num_layers, recipe.d_model, recipe.num_heads, recipe.dff
    options = {"num_decoder_layers": recipe.num_decoder_layers, "tie_embeddings": "all"}
    return kt.Translator(kt.Transformer(*sizes, *[tokenizer.vocab_size] * 2, **options), tokenizer)


def write_vocabulary_map(
    translator: kt.Translator, pairs: list[tuple[str, str]], folder: Path
) -> None:
    """CTranslate2 at its fastest: only the pieces that were aligned with those of the batch."""
    sources, targets = zip(*pairs, strict=True)
    tokenizer, pieces = translator.tokenizer, translator.tokenizer.vocabulary
    sides = [Sequences.of(tokenizer.encode(list(side))) for side in (sources, targets)]
    links = Aligner(*sides, len(pieces)).counts.toarray()
    rows = {"": (-np.bincount(sides[1].ids)).argsort()[:500]}  # these are always allowed
    for piece, counts in zip(pieces, links, strict=True):
        rows[piece] = np.flatnonzero(counts > 0.02 * counts.sum())
    lines = (
        f"{key}\t{' '.join(pieces[i] for i in ids)}\n" for key, ids in rows.items() if len(ids)
    )
    (folder / "vmap.txt").write_text("".join(lines), "utf-8")


def main() -> None:
    parser = turns.sizes_parser(__doc__, list(SENTENCES))
    parser.add_argument(
        "--model", help="a `tiny` model trained on Multi30k (default: random weights)"
    )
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
            "single": {"texts": texts[: len(texts) // 10], "beam": 4, "length": length},
        }
        with tempfile.TemporaryDirectory() as name:
            folder, fixed = Path(name), {"min_length": length or 1, "max_length": length}
            translator.save(folder / "model")
            translator.export(folder / "ct2", "ctranslate2")
            translator.export(folder / "int8", "ctranslate2", quantize="int8")
            for beam in (1, 4):
                translator.export(folder / f"saved_{beam}", beam_size=beam, **fixed)
            translator.export(folder / "xla_4", jit_compile=True, **fixed)
            write_vocabulary_map(translator, pairs, shutil.copytree(folder / "ct2", folder / "map"))
            (folder / "jobs.json").write_text(json.dumps(jobs))
            run(size, folder, arguments.rounds)


def run(size: str, folder: Path, rounds: int) -> None:
    workers = {title: turns.Worker(sys.executable, WORKER, name, folder) for title, name in SYSTEMS}
    for job, title in TITLES.items():
        chosen = {name: x for name, x in workers.items() if job == "single" or "--xla" not in name}
        turns.compare(f"`{size}`, {title}", job, chosen, rounds, job == "single", peer_first=True)
    for worker in workers.values():
        worker.close()


if __name__ == "__main__":
    main()
