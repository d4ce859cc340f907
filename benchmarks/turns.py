"""Timing systems turn about, each in its own process, so that a noisy machine treats all alike."""

import argparse
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

Jobs = dict[str, Callable[[], float]]  # each does a round of work and returns how much it did
Translate = Callable[..., list[str]]
# PyTorch gains from keeping freed memory, so the peers get what `configure_cpu` gives us.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**30)}


def serve(jobs: Jobs, peak: Callable[[], float] | None = None) -> None:
    """In a worker: run the job named on each line of input, and answer with its rate."""
    for line in sys.stdin:
        start = time.perf_counter()
        amount = jobs[line.strip()]()
        rate = amount / (time.perf_counter() - start)
        print("RESULT", json.dumps([rate, (peak or own_peak_megabytes)()]), flush=True)


def wait_for_compiling() -> None:
    """Let a `Translator` finish what it compiles in the background, as part of the warm-up."""
    for thread in threading.enumerate():
        if thread.name == "compiling":
            thread.join()


def own_peak_megabytes() -> float:
    """On Linux, `getrusage` would report the parent's peak if that was higher."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))


def peak_megabytes(usage: resource.struct_rusage) -> float:
    """Peak resident memory. Linux counts it in kibibytes and macOS in bytes."""
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


class Worker:
    """A process that calls `serve`."""

    def __init__(self, *command: object, **environment: str) -> None:
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"} | environment,
        )
        self.megabytes = 0.0

    def start(self, job: str) -> None:
        print(job, file=self.process.stdin, flush=True)

    def result(self) -> float:
        for line in self.process.stdout:
            if line.startswith("RESULT"):
                rate, self.megabytes = json.loads(line.removeprefix("RESULT"))
                return rate
        sys.exit(f"A worker failed: {self.process.args}")

    def close(self) -> None:
        self.process.communicate()


def compare(
    title: str,
    job: str,
    workers: dict[str, Worker],
    rounds: int,
    as_time: bool = False,
    peer_first: bool = False,
) -> None:
    """Print a table of medians. The first worker is the product, or else the peer to beat."""
    for worker in workers.values():  # warm up, untimed and all at once
        worker.start(job)
    for worker in workers.values():
        worker.result()
    rates: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(rounds):
        for name, worker in workers.items():
            worker.start(job)
            rate = worker.result()
            rates[name].append(1000 / rate if as_time else rate)
    first, heading = statistics.median(next(iter(rates.values()))), "Ours / this"
    if peer_first:
        heading = "Speed / the first's"
    print(f"\n{title}\n\n| System | Median | Range | {heading} | Peak MB |\n|---|---|---|---|---|")
    for name, values in rates.items():
        median = statistics.median(values)
        ratio = median / first if peer_first and not as_time else first / median
        print(
            f"| {name} | {median:,.1f} | {min(values):,.1f} to {max(values):,.1f} "
            f"| {ratio:.2f} | {workers[name].megabytes:,.0f} |",
            flush=True,
        )


def add_corpus_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--multi30k", type=Path, help="a folder with train.en.gz and so on (default: download them)"
    )


def sizes_parser(description: str, sizes: list[str]) -> argparse.ArgumentParser:
    """The flags of a benchmark that runs on Multi30k at several sizes of model."""
    parser = argparse.ArgumentParser(description=description)
    add_corpus_flag(parser)
    parser.add_argument("--sizes", nargs="+", default=sizes, choices=sizes)
    parser.add_argument("--rounds", type=int, default=5)
    return parser


def multi30k(folder: Path | None, split: str) -> list[tuple[str, str]]:
    """The English-German pairs of "train" or "val"."""
    from keras_transformer.corpora.datasets import load_dataset
    from keras_transformer.corpora.pairs import read_parallel

    if folder is None:
        return list(load_dataset("multi30k:en-de")[split == "val"])
    return list(read_parallel(folder / f"{split}.en.gz", folder / f"{split}.de.gz"))


def joined(texts: list[str], count: int) -> list[str]:
    """Texts of `count` times the length."""
    return [" ".join(texts[i : i + count]) for i in range(0, len(texts) - count + 1, count)]


def describe_machine() -> None:
    from keras_transformer.runtime import usable_cores

    print(f"{usable_cores()} cores, {platform.platform()}, Python {platform.python_version()}")
