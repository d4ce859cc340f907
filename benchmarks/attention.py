"""Attention over long sequences, beside Keras' own layer and PyTorch's fused kernel.

A step is the forward and the backward pass of causal self-attention with its four projections, for
one sequence of width 256 in 4 heads. TensorFlow's graphs are traced for any length. The memory is
what the steps add to the peak of a process that has already taken a short step.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable

import numpy as np
import turns

WIDTH, HEADS, VOCABULARY = 256, 4, 8000
STEPS = 4  # in a round
Step = Callable[[np.ndarray], object]


def on_tensorflow(system: str) -> Step:
    import keras
    import tensorflow as tf

    import keras_transformer as kt

    if system == "ours":
        layer = kt.MultiHeadAttention(WIDTH, HEADS, causal=True)
    else:
        layer = keras.layers.MultiHeadAttention(HEADS, WIDTH // HEADS)

    def attend(x: tf.Tensor) -> tf.Tensor:
        return layer(x, x, x)[0] if system == "ours" else layer(x, x, use_causal_mask=True)

    @tf.function(input_signature=[tf.TensorSpec([None, None, WIDTH])], autograph=False)
    def step(x: tf.Tensor) -> object:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_mean(tf.square(attend(x)))
        return tape.gradient(loss, [x, *layer.trainable_weights])

    attend(tf.ones([1, 8, WIDTH]))
    return step


def on_pytorch() -> Step:
    import torch

    inner, outer = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)

    def step(array: np.ndarray) -> None:
        x = torch.tensor(array, requires_grad=True)
        q, k, v = inner(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        outer(heads.transpose(1, 2).flatten(2)).square().mean().backward()

    return step


def serve(system: str, length: int) -> None:
    step = on_pytorch() if system == "pytorch" else on_tensorflow(system)
    x = np.random.default_rng(0).normal(size=(1, length, WIDTH)).astype("float32")
    step(x[:, :16])
    before = turns.own_peak_megabytes()

    def job() -> float:
        for _ in range(STEPS):
            step(x)
        return STEPS * length

    turns.serve({"step": job}, peak=lambda: turns.own_peak_megabytes() - before)


def language_model(length: int) -> None:
    import keras_transformer as kt

    model = kt.LanguageModel(2, WIDTH, HEADS, 4 * WIDTH, VOCABULARY, max_seq_len=length)
    model.compile(kt.FusedAdam(), kt.SmoothedCrossentropy())
    ids, start = np.random.default_rng(0).integers(1, VOCABULARY, (1, length + 1)), time.time()
    model.fit(ids[:, :-1], ids[:, 1:], verbose=0)
    print(
        f"\nOne step of `fit` on {length:,} tokens, for a LanguageModel of 2 layers, width {WIDTH} "
        f"and {VOCABULARY:,} ids: {time.time() - start:.0f} s with tracing, and a peak of "
        f"{turns.own_peak_megabytes():,.0f} MB for the whole process"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", nargs="*", type=int, default=[4096, 8192])
    parser.add_argument("--model-length", type=int, default=32_768, help="0 leaves that step out")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments, _ = parser.parse_known_args()
    if arguments.serve:
        return serve(arguments.serve, *arguments.lengths)
    turns.describe_machine()
    for length in arguments.lengths:
        worker = functools.partial(turns.Worker, sys.executable, __file__, "--lengths", length)
        workers = {
            "keras_transformer": worker("--serve=ours"),
            "keras.layers.MultiHeadAttention": worker("--serve=keras"),
            "PyTorch's fused attention": worker("--serve=pytorch"),
        }
        turns.compare(f"{length:,} positions: tokens a second", "step", workers, arguments.rounds)
        for process in workers.values():
            process.close()
    if arguments.model_length:
        language_model(arguments.model_length)


if __name__ == "__main__":
    main()
