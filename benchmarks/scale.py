"""Peak memory and start-up as the input grows tenfold, and the refusal of a 100 MB line."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import turns

import keras_transformer as kt

MODEL = Path(__file__).parent.parent / "tests" / "fixtures" / "v1" / "run"


def measure(title: str, *arguments: object, status: int = 0) -> tuple[float, float]:
    """Run a command, print its row, and return its seconds and peak megabytes."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "keras_transformer", *map(str, arguments)]
        _, code, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        if os.waitstatus_to_exitcode(code) != status:
            log.seek(0)
            sys.exit(log.read())
    seconds, megabytes = time.perf_counter() - start, turns.peak_megabytes(usage)
    print(f"| {title} | {seconds:.1f} | {megabytes:,.0f} |", flush=True)
    return seconds, megabytes


def print_ratio(small: tuple[float, float], large: tuple[float, float]) -> None:
    print(f"| Ratio | {large[0] / small[0]:.2f} | {large[1] / small[1]:.2f} |", flush=True)


def main(folder: Path) -> None:
    turns.describe_machine()
    print("\n| Input | Seconds | Peak MB |\n|---|---|---|")
    pairs, rng, results = kt.demo_pairs(50_000), random.Random(0), []
    for count in (300_000, 3_000_000):
        with open(folder / "pairs.tsv", "w", encoding="utf-8") as file:
            for number in range(count):  # the number makes each pair a new one
                source, target = rng.choice(pairs)
                file.write(f"{source} {number}\t{target}{number}\n")
        flags = "--pairs", folder / "pairs.tsv", "--output", folder / str(count), "--steps=10"
        results.append(measure(f"`train --steps 10`, {count:,} pairs", "train", *flags))
    print_ratio(*results)

    translate = "translate", MODEL, "--input", folder / "in", "--output", folder / "out"
    results = []
    for count in (10_000, 100_000):
        (folder / "in").write_text("".join(f"{rng.choice(pairs)[0]}\n" for _ in range(count)))
        results.append(measure(f"`translate`, {count:,} lines", *translate, "--beam-size=1"))
    print_ratio(*results)

    with open(folder / "in", "w") as file:
        file.writelines("word " * 200_000 for _ in range(100))
    measure("`translate` refuses a 100 MB line", *translate, status=1)
    flags = "--source", folder / "in", "--target", folder / "in", "--output", folder / "none"
    measure("`train` refuses a 100 MB line", "train", *flags, status=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
