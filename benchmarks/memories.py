"""Peak memory and time of reading a TMX file, as it grows tenfold."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import turns

READ = "import sys, keras_transformer as kt; print(sum(1 for _ in kt.read_pairs(sys.argv[1])))"
UNIT = (
    '<tu tuid="{0}"><prop type="x-file">f{0}</prop><tuv xml:lang="EN-US"><seg>Dog number {0} runs '
    '<bpt i="1">&lt;b></bpt>fast<ept i="1">&lt;/b></ept>.</seg></tuv><tuv xml:lang="DE-DE"><seg>'
    'Hund Nummer {0} läuft <bpt i="1">&lt;b></bpt>schnell<ept i="1">&lt;/b></ept>.</seg></tuv>'
    "</tu>\n"
)


def measure(path: Path, count: int) -> tuple[float, float]:
    """Write a memory of `count` units. Gives the seconds and peak megabytes of reading it."""
    with open(path, "w", encoding="utf-8") as file:
        file.write('<tmx version="1.4"><header srclang="EN-US"/><body>\n')
        file.writelines(map(UNIT.format, range(count)))
        file.write("</body></tmx>\n")
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", READ, path], stdout=subprocess.PIPE) as process:
        found = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    if found.strip() != str(count).encode():
        sys.exit(f"{count} units were written, but the reader gave {found}.")
    seconds, megabytes = time.perf_counter() - start, turns.peak_megabytes(usage)
    print(f"| {count:,} | {seconds:.1f} | {megabytes:,.1f} |", flush=True)
    return seconds, megabytes


if __name__ == "__main__":
    turns.describe_machine()
    print("\n| Units | Seconds | Peak MB |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(Path(folder) / "a.tmx", n) for n in (100_000, 1_000_000))
    print(f"| Ratio | {large[0] / small[0]:.2f} | {large[1] / small[1]:.2f} |")
