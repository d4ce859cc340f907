"""One system's side of training.py: the same shape, dropout, smoothed loss and Adam in each."""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import turns

Batches = list[tuple[tuple[np.ndarray, np.ndarray], np.ndarray]]
Fit = Callable[[Batches], object]


def keras_fit(model: object) -> Fit:
    import tensorflow as tf

    def fit(batches: Batches) -> None:
        ids, options = tf.TensorSpec([None, None], tf.int32), tf.data.Options()
        options.autotune.enabled = False
        data = tf.data.Dataset.from_generator(batches.__iter__, output_signature=((ids, ids), ids))
        data = data.with_options(options).prefetch(2)
        model.fit(data, steps_per_epoch=len(batches), shuffle=False, verbose=0)

    return fit


def ours(shape: SimpleNamespace) -> Fit:
    import keras_transformer as kt

    kt.configure_cpu("training")
    sizes = shape.num_layers, shape.d_model, shape.num_heads, shape.dff
    model = kt.Transformer(*sizes, shape.vocab_size, shape.vocab_size, tie_embeddings="all")
    model.compile(kt.FusedAdam(1e-4), kt.SmoothedCrossentropy(0.1), parallel_parts=2)
    return keras_fit(model)


def keras_hub(shape: SimpleNamespace) -> Fit:
    import keras
    from keras import ops
    from keras_hub import layers

    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    embedding = layers.ReversibleEmbedding(shape.vocab_size, shape.d_model)

    def embed(ids: object) -> object:
        x = embedding(ids) * shape.d_model**0.5
        return keras.layers.Dropout(0.1)(x + layers.SinePositionEncoding()(x))

    x, y, keep = embed(source), embed(target), ops.not_equal(source, 0)
    for _ in range(shape.num_layers):
        x = layers.TransformerEncoder(shape.dff, shape.num_heads, 0.1)(x, padding_mask=keep)
    for _ in range(shape.num_layers):
        y = layers.TransformerDecoder(shape.dff, shape.num_heads, 0.1)(
            y, x, encoder_padding_mask=keep
        )
    model = keras.Model((source, target), embedding(y, reverse=True))
    for layer in model._flatten_layers():  # the paper has no dropout on attention weights
        if hasattr(layer, "_dropout_layer"):
            layer._dropout_layer.rate = layer._dropout = 0.0
    # Keras has no sparse loss with smoothing. Leaving it out favours this peer.
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    model.compile(keras.optimizers.Adam(1e-4), loss)
    return keras_fit(model)


def pytorch(shape: SimpleNamespace, device: str = "cpu", compiled: bool = False) -> Fit:
    import torch
    from torch.nn import functional

    on_gpu, depth, width = device != "cpu", shape.num_layers, shape.d_model
    model = torch.nn.Transformer(width, shape.num_heads, depth, depth, shape.dff, batch_first=True)
    for module in model.modules():  # keep only the dropout that the paper has
        if isinstance(module, torch.nn.MultiheadAttention):
            module.dropout = 0.0
        elif hasattr(module, "linear1"):
            module.dropout.p = 0.0
    model.to(device)
    embedding = torch.nn.Parameter(torch.randn(shape.vocab_size, width).to(device) * width**-0.5)
    positions = torch.randn(1024, width).to(device)
    optimizer = torch.optim.Adam([embedding, *model.parameters()], 1e-4, fused=True)

    def embed(ids: torch.Tensor) -> torch.Tensor:
        return functional.dropout(
            functional.embedding(ids, embedding) * width**0.5 + positions[: ids.shape[1]], 0.1
        )

    def loss_of(source: torch.Tensor, target: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        output = model(
            embed(source),
            embed(target),
            tgt_mask=model.generate_square_subsequent_mask(target.shape[1], device),
            tgt_is_causal=True,
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
        ).flatten(0, 1)
        labels = labels.flatten()
        if not on_gpu:  # a GPU would have to stop and wait for the count
            output, labels = output[labels != 0], labels[labels != 0]
        logits = output @ embedding.T
        return functional.cross_entropy(logits, labels, ignore_index=0, label_smoothing=0.1)

    forward = torch.compile(loss_of) if compiled else loss_of

    def fit(batches: Batches) -> None:
        for inputs, labels in batches:
            tensors = (torch.from_numpy(ids).long() for ids in (*inputs, labels))
            with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
                loss = forward(*(ids.to(device, non_blocking=True) for ids in tensors))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the device

    return fit


def main(system: str, folder: Path) -> None:
    shape = SimpleNamespace(**json.loads((folder / "shape.json").read_text()))
    fit = {"ours": ours, "keras_hub": keras_hub, "pytorch": pytorch}[system](shape)

    def job(batches: Batches) -> float:
        fit(batches)
        return float(sum(np.count_nonzero(labels) for _, labels in batches))

    jobs = {}
    for name in ("short", "long"):
        arrays = list(np.load(folder / f"{name}.npz").values())
        batches = [((arrays[i], arrays[i + 1]), arrays[i + 2]) for i in range(0, len(arrays), 3)]
        jobs[name] = functools.partial(job, batches)
    turns.serve(jobs)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
