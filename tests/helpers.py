import subprocess
import sys
from pathlib import Path

import numpy as np

import keras_transformer as kt

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
MODEL = FIXTURES / "v3" / "run"
COMMAND = [sys.executable, "-m", "keras_transformer"]
PHRASES = [english for english, _ in kt.demo_pairs(60, seed=9)]
# The smallest model that trains, as options of `train` and as flags.
SMALL = {"num_layers": 1, "d_model": 16, "num_heads": 2, "dff": 32, "batch_tokens": 256}
SMALL_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]

sys.path.append(str(ROOT / "examples"))


def small_model(vocab=12, layers=1, **options):
    """A Transformer in which every weight, also each bias and norm, is random."""
    model = kt.Transformer(layers, 16, 2, 24, vocab, vocab, **options)
    model.build()
    return randomize(model)


def randomize(model, scale=0.2):
    rng = np.random.default_rng(1)
    model.set_weights([w + scale * rng.normal(size=w.shape) for w in model.get_weights()])
    return model


def random_batch(rows=9, vocab=12, seed=0):
    """`((source, target_in), labels)` with rows of unequal length."""
    rng = np.random.default_rng(seed)
    source, target = rng.integers(4, vocab, (2, rows, 7), dtype="int32")
    for ids in (source, target):
        ids[np.arange(7) >= rng.integers(2, 8, (rows, 1))] = 0
    target[:, 0] = 2
    return (source, target[:, :-1]), target[:, 1:]


def log_softmax(logits):
    logits = np.asarray(logits, "float64")
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def assert_same_weights(first, second, atol=1e-5):
    for a, b in zip(first.weights, second.weights, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=atol, rtol=0, err_msg=a.path)


def run(*command, **options):
    """Run a process that must succeed, and give its standard output."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, encoding="utf-8", timeout=600, **options
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def write_parallel(folder, pairs, name="train"):
    """Write two files, and give the flags that name them."""
    paths = [folder / f"{name}.{side}" for side in ("en", "zh")]
    for path, lines in zip(paths, zip(*pairs, strict=True), strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return ["--source", str(paths[0]), "--target", str(paths[1])]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
