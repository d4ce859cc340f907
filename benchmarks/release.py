"""Training and decoding speed against an earlier commit of this package, turn about in one run."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import decoding
import training
import turns

import keras_transformer as kt

ROOT = Path(__file__).parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    turns.add_corpus_flag(parser)
    parser.add_argument("--model", required=True, help="a Multi30k model that the commit trained")
    parser.add_argument("--new-model", help="one for this checkout (default: the same)")
    parser.add_argument("--only", choices=["training", "decoding"])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    turns.describe_machine()
    with tempfile.TemporaryDirectory() as name:
        new, old = Path(name, "new"), Path(name, "old")
        for folder, model in ((new, arguments.new_model), (old, None)):
            folder.mkdir()
            (folder / "model").symlink_to(Path(model or arguments.model).resolve())
            write_jobs(folder, arguments.multi30k)
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", arguments.commit])
        subprocess.run(["tar", "-x", "-C", old, "keras_transformer"], input=archive, check=True)

        for task, worker, jobs in (
            ("training", training.WORKER, {"short": "`classic`: target tokens a second"}),
            ("decoding", decoding.WORKER, {x: f"{x}: sentences a second" for x in JOBS}),
        ):
            if arguments.only in (None, task):
                command = sys.executable, worker, "ours"
                workers = {
                    "This checkout": turns.Worker(*command, new, PYTHONPATH=str(ROOT)),
                    arguments.commit: turns.Worker(*command, old, PYTHONPATH=str(old)),
                }
                for job, title in jobs.items():
                    turns.compare(title, job, workers, arguments.rounds)
                for process in workers.values():
                    process.close()


JOBS = {"greedy": (1000, 1), "beam": (1000, 4), "single": (50, 1)}  # sentences, and the beam


def write_jobs(folder: Path, corpus: Path | None) -> None:
    pairs = turns.multi30k(corpus, "train")
    tokenizer = kt.Tokenizer.train(text for pair in pairs for text in pair)
    training.write_shape(folder, "classic", tokenizer)
    for name in ("short", "long"):
        training.write_batches(folder / f"{name}.npz", pairs[:5000], tokenizer, 8)
    sources = [source for source, _ in turns.multi30k(corpus, "val")]
    jobs = {
        k: {"texts": sources[:n], "beam": beam, "length": None} for k, (n, beam) in JOBS.items()
    }
    (folder / "jobs.json").write_text(json.dumps(jobs))


if __name__ == "__main__":
    main()
