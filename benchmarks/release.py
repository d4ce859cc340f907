"""Training and decoding speed against an earlier commit of this package, turn about in one run."""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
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
    parser.add_argument("--model", default="run", help="a Multi30k model that the commit trained")
    parser.add_argument("--new-model", help="one for this checkout (default: the same)")
    parser.add_argument("--only", choices=["training", "decoding", "command"])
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
        if arguments.only in (None, "command"):
            codes = {"This checkout": ROOT, arguments.commit: old}
            compare_commands(codes, Path(name), arguments.multi30k, min(arguments.rounds, 3))


def compare_commands(
    codes: dict[str, Path], folder: Path, corpus: Path | None, rounds: int
) -> None:
    """The start and the first steps of `train --steps 2000` on Multi30k."""
    table = folder / "train.jsonl"
    rows = ({"source": a, "target": b} for a, b in turns.multi30k(corpus, "train"))
    table.write_text("".join(json.dumps(row) + "\n" for row in rows))
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in codes}
    for number in range(rounds):
        for place, (name, code) in enumerate(codes.items()):
            times[name].append(time_command(code, table, folder / f"run-{number}-{place}"))
    medians = {x: [*map(statistics.median, zip(*times[x], strict=True))] for x in codes}
    print("\n| `train` | Seconds to the first step | ms a step |\n|---|---|---|")
    for name, (start, step) in medians.items():
        print(f"| {name} | {start:.1f} | {1000 * step:.0f} |")
    print(
        "| Ratio | {:.2f} | {:.2f} |".format(
            *(a / b for a, b in zip(*medians.values(), strict=True))
        )
    )


def time_command(code: Path, table: Path, output: Path) -> tuple[float, float]:
    """The seconds until the end of the first step, and those of each of the next 99."""
    command = [sys.executable, "-m", "keras_transformer", "train", "--steps=2000"]
    command += ["--pairs", str(table), "--output", str(output)]
    environment, log = os.environ | {"PYTHONPATH": str(code)}, output / "training" / "log.csv"
    start, rows = time.perf_counter(), []
    with subprocess.Popen(command, cwd=code, env=environment, stderr=subprocess.DEVNULL) as process:
        while len(rows) < 2:  # there is one for each 50 steps, whose clock starts after the first
            if process.poll() is not None:
                sys.exit(f"`train` failed in {code}.")
            time.sleep(0.05)
            rows = list(csv.DictReader(log.read_text().splitlines())) if log.exists() else []
        seconds = time.perf_counter() - start
        process.kill()
    trained = 60 * float(rows[1]["minutes"])
    return seconds - trained, trained / 99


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
