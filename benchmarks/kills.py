"""Kill a run 20 times with SIGKILL, and compare its last weights with an unbroken run's."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

KILLS = 20
TRAIN = [sys.executable, "-m", "keras_transformer", "train", "--steps=800", "--checkpoint-steps=5"]
TRAIN += ["--num-layers=1", "--d-model=32", "--dff=64", "--batch-tokens=512", "--output"]


def checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("training/checkpoint-*.npz"))


def kill(folder: Path, rng: random.Random, during_a_save: bool) -> None:
    """Start the run, let it save once, and kill it a random time later or in its next write."""
    before = checkpoints(folder)
    with subprocess.Popen([*TRAIN, folder], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and checkpoints(folder) == before:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.6))
        while during_a_save and process.poll() is None and not unfinished(folder):
            pass
        if process.poll() is not None:
            sys.exit(f"The run ended by itself, with status {process.returncode}.")
        process.kill()
    torn = ", in the middle of a write" if unfinished(folder) else ""
    print(f"Killed after {checkpoints(folder)[-1].name}{torn}", flush=True)


def unfinished(folder: Path) -> bool:
    return any(folder.glob("**/.unfinished-*"))


def main(broken: Path, unbroken: Path) -> None:
    rng = random.Random(0)
    for index in range(KILLS):
        kill(broken, rng, during_a_save=index % 2 == 1)
    for folder in (broken, unbroken):
        subprocess.run([*TRAIN, folder], check=True, stderr=subprocess.DEVNULL)
    first, second = (np.load(checkpoints(folder)[-1]) for folder in (broken, unbroken))
    different = [name for name in first if name != "state" and (first[name] != second[name]).any()]
    print(f"{len(different)} of {len(first) - 1} variables differ from the unbroken run's.")
    sys.exit(bool(different))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name, "broken"), Path(name, "unbroken"))
