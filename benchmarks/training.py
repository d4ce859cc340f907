"""Training speed beside PyTorch's nn.Transformer and keras-hub's layers, on the same batches."""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import turns

import keras_transformer as kt
from keras_transformer.data.batching import Buckets
from keras_transformer.data.encoded_corpus import EncodedCorpus

WORKER = Path(__file__).with_name("training_worker.py")
STEPS = {"classic": 12, "base": 2}


def write_batches(
    path: Path, pairs: list[tuple[str, str]], tokenizer: kt.Tokenizer, steps: int
) -> None:
    corpus = EncodedCorpus(pairs, tokenizer, Buckets(2048, 1024), expected_pairs=len(pairs), seed=0)
    batches = zip(range(steps), corpus.batches(), strict=False)
    np.savez(path, *(array for _, (inputs, labels) in batches for array in (*inputs, labels)))


def write_shape(folder: Path, size: str, tokenizer: kt.Tokenizer) -> None:
    shape = dataclasses.asdict(kt.PRESETS[size]) | {"vocab_size": tokenizer.vocab_size}
    (folder / "shape.json").write_text(json.dumps(shape))


def main() -> None:
    parser = turns.sizes_parser(__doc__, list(STEPS))
    parser.add_argument("--keras-hub-python", default=".venv-keras-hub/bin/python")
    arguments, _ = parser.parse_known_args()
    turns.describe_machine()
    pairs = turns.multi30k(arguments.multi30k, "train")
    tokenizer = kt.Tokenizer.train(text for pair in pairs for text in pair)
    long_pairs = list(
        zip(*(turns.joined(list(side), 10) for side in zip(*pairs, strict=True)), strict=True)
    )

    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_shape(folder, size, tokenizer)
            write_batches(folder / "short.npz", pairs, tokenizer, STEPS[size])
            write_batches(folder / "long.npz", long_pairs, tokenizer, max(2, STEPS[size] // 2))
            workers = {
                "keras_transformer": turns.Worker(sys.executable, WORKER, "ours", folder),
                "PyTorch nn.Transformer": turns.Worker(
                    sys.executable, WORKER, "pytorch", folder, **turns.KEEP_MEMORY
                ),
                "keras-hub": turns.Worker(
                    arguments.keras_hub_python,
                    WORKER,
                    "keras_hub",
                    folder,
                    TF_ENABLE_ONEDNN_OPTS="1",
                    **turns.KEEP_MEMORY,
                ),
            }
            turns.compare(
                f"`{size}`: real target tokens a second", "short", workers, arguments.rounds
            )
            turns.compare(
                f"`{size}`, ten times the length", "long", workers, min(3, arguments.rounds)
            )
            for worker in workers.values():
                worker.close()


if __name__ == "__main__":
    main()
