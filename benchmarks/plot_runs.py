"""Plot validation BLEU against minutes: python benchmarks/plot_runs.py PLOT.png RUN [RUN ...]"""

import csv
import sys
from pathlib import Path

from matplotlib.figure import Figure

output, *runs = map(Path, sys.argv[1:])
figure = Figure((6, 3.5), layout="constrained")
axes = figure.subplots()
for run in runs:
    with open(run / "training" / "log.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["val_bleu"]]
    minutes, bleu = ([float(row[name]) for row in rows] for name in ("minutes", "val_bleu"))
    axes.plot(minutes, bleu, "o-", label=run.name)
axes.set(xlabel="Minutes of training", ylabel="Validation BLEU (greedy)", xlim=0)
axes.grid(alpha=0.3)
axes.legend()
figure.savefig(output)
