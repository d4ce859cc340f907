"""The first weights of a model, whatever its classes. `Corpus.initialize` calls these."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_transformer.data.aligned_embeddings import pull_together
from keras_transformer.data.batching import Sequences
from keras_transformer.data.context_embeddings import group_by_context
from keras_transformer.data.first_attention import attend_to_neighbours, pass_on_values
from keras_transformer.data.word_alignment import WordAlignment
from keras_transformer.serialization.overrides import custom_classes


def create_weights(model: Any) -> None:
    """Build a model that reads ids. Only a call also builds what a subclass has added."""
    if custom_classes(model):
        ids = keras.ops.ones((1, 2), "int32")
        model((ids, ids))
    elif not model.built:
        model.build()


def shrink_residual_branches(model: Any) -> None:
    """Halve what feeds a residual sum. Each layer starts nearer the identity, and learns sooner."""
    for weight in model.weights:
        if weight.path.endswith(("attention/dense/kernel", "feed_forward/outer/kernel")):
            weight.assign(weight * 0.5)


def start_from_alignment(
    model: Any, alignment: WordAlignment, sample: tuple[Sequences, Sequences]
) -> list[str]:
    """Set a new model on its way: to attend to a word, and to pass it on.

    Returns:
        A sentence for each part of that which the model's layers do not allow.
    """
    left_out = []
    shape = alignment.tokenizer.vocab_size, model.decoder.embedding.d_model
    if all(tuple(getattr(table, "shape", ())) == shape for table in _tables(model)):
        random = keras.ops.convert_to_numpy(model.decoder.embedding.embeddings)
        start_embeddings(model, pull_together(group_by_context(random, *sample), alignment.links))
    else:
        left_out.append(
            "The embeddings start at random: the encoder and the decoder do not each have an "
            f"`embedding.embeddings` of shape {shape}."
        )
    for attention, offsets in _self_attentions(model):
        if obstacle := attend_to_neighbours(attention, offsets):
            name = type(attention).__name__
            left_out.append(f"No head of {name} starts on its neighbours: {obstacle}.")
    last = getattr(model.decoder.layers[-1], "cross_attention", None)
    if obstacle := pass_on_values(last):
        left_out.append(f"The last cross-attention does not start as a copy: {obstacle}.")
    return list(dict.fromkeys(left_out))


def start_embeddings(model: Any, vectors: np.ndarray) -> None:
    """Give the source and the output the same `vectors`, so that a word can be passed on.

    Where the decoder's input has a table of its own, that gets a random rotation of them. Otherwise
    the likeliest next token would be the last one again, and the layers would have to cancel it.
    """
    source, target, output = _tables(model)
    source.assign(vectors)
    output.assign(vectors)
    if target is not source and target is not output:
        width = vectors.shape[1]
        rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))
        target.assign(vectors @ rotation)


def _tables(model: Any) -> list[Any]:
    """Those of the source, of the decoder's input and of the output. They may be one."""
    embeddings = (getattr(stack, "embedding", None) for stack in (model.encoder, model.decoder))
    return [*(getattr(x, "embeddings", None) for x in embeddings), model.output_matrix]


def _self_attentions(model: Any) -> Iterator[tuple[Any, tuple[int, int]]]:
    """Each once, with the offsets of the neighbours that it can see."""
    for stack, offsets in ((model.encoder, (-1, 1)), (model.decoder, (-1, -2))):
        found = (getattr(layer, "self_attention", None) for layer in getattr(stack, "layers", ()))
        yield from {id(x): (x, offsets) for x in found if x is not None}.values()
