"""The model that a run trains, and the techniques that a user's classes rule out."""

import dataclasses
import random
from typing import Any

import keras
import numpy as np

from keras_transformer.data.first_weights import create_weights
from keras_transformer.errors import InputError
from keras_transformer.fitting import fused_loss
from keras_transformer.model import Transformer
from keras_transformer.serialization.copying import copy_model
from keras_transformer.training.presets import DROPOUT, SHAPE, Recipe
from keras_transformer.training.recipe import StartingModel

_ROTARY_BASE = 1000.0  # sentences are short


def new_model(
    recipe: Recipe, vocab_size: int, model_cls: Any = None, **options: Any
) -> Transformer:
    """An untrained model of the recipe's shape. `options` are further arguments for it."""
    arguments = {name: getattr(recipe, name) for name in (*SHAPE, *DROPOUT)}
    if recipe.rotary:
        arguments["rotary_base"] = _ROTARY_BASE
    # Beside rotary positions, sinusoids still help the decoder not to repeat itself. But
    # CTranslate2 can run both only with the norm first.
    if recipe.rotary and not recipe.norm_first:
        arguments["sinusoid_layout"] = "none"
    sizes = {"input_vocab_size": vocab_size, "target_vocab_size": vocab_size}
    arguments |= sizes | options
    model = (model_cls or Transformer)(**arguments)
    if not isinstance(model, Transformer):
        raise InputError(f"`model_cls` must make a `Transformer`. Received: {type(model).__name__}")
    create_weights(model)
    return model


def obstacles(recipe: Recipe, model_cls: Any, options: dict[str, Any]) -> dict[str, str]:
    """The values of `recipe` that a model of the user's classes and options cannot have, and why.

    A model of one layer shows that, and any mistake in those, before the corpus is read.
    """
    found = {}
    depth = options.get("head_dim") or recipe.d_model / recipe.num_heads
    if depth % 1:
        raise InputError(f"--num-heads {recipe.num_heads} must divide --d-model {recipe.d_model}.")
    if depth % 2:
        found["rotary"] = "the heads' depth, --d-model / --num-heads, is odd"
    if not (model_cls or options):
        return found

    def probe(rotary: bool) -> Transformer:
        small = dataclasses.replace(recipe, num_layers=1, num_decoder_layers=1, rotary=rotary)
        return new_model(
            small, 8, model_cls, **{k: v for k, v in options.items() if k != "encoder"}
        )

    rotary = recipe.rotary and not found
    try:
        model = probe(rotary)
    except (TypeError, ValueError) as error:
        if not (rotary and "rotary" in str(error)):
            raise
        model, found["rotary"] = probe(False), "the attention class takes no `rotary`"
    else:
        attention = getattr(model.decoder.layers[0], "self_attention", None)
        if rotary and attention is not None and _ignores_order(attention, recipe.d_model):
            found["rotary"] = f"{type(attention).__name__} does not apply them"
    return found | sampling_obstacle(model)


def sampling_obstacle(model: Transformer) -> dict[str, str]:
    """Like `obstacles`: a model that computes its own logits or loss has to score every piece."""
    if fused_loss.is_stock(model):
        return {}
    return {"sampled_pieces": f"{type(model).__name__} computes its logits or its loss itself"}


def _ignores_order(attention: Any, width: int) -> bool:
    """Whether the output at the last position stays the same if the tokens before it swap."""
    x = np.random.default_rng(0).normal(size=(1, 3, width)).astype("float32")
    x = keras.ops.convert_to_tensor(np.concatenate([x, x[:, [1, 0, 2]]]))
    output = keras.ops.convert_to_numpy(attention(x, x, x)[0])[:, -1]
    return np.allclose(output[0], output[1], atol=1e-5)


def shape_of(model: Transformer) -> dict[str, int]:
    """The sizes of `model`, as a recipe names them."""
    config = model.get_config()
    sizes = {name: config[name] for name in SHAPE[:5] if config.get(name)}
    return sizes | {"num_decoder_layers": len(model.decoder.layers)}


def as_start(model: Transformer) -> StartingModel:
    """What a recipe needs to know of the model that it fine-tunes."""
    layer = model.decoder.layers[0]
    sizes = [np.sqrt(np.mean(np.square(w.numpy()))) for w in model.weights if w.name == "kernel"]
    rates = layer.dropout_rate, layer.attention_dropout_rate
    return StartingModel(layer.d_model, model.max_seq_len, *rates, float(np.median(sizes)))


def model_to_fine_tune(start: Transformer, recipe: Recipe, precision: str) -> Transformer:
    """A copy of `start` with the recipe's dropout, whose draws follow from the run's seed."""
    own = start.decoder.layers[0]  # a subclass may fix a rate, and then takes no such argument
    rates = {x: getattr(recipe, x) for x in DROPOUT if getattr(recipe, x) != getattr(own, x)}
    model = copy_model(start, dtype=precision, **rates)
    for variable in model.variables:  # a model file has no seeds, so loading made some up
        if variable.name == "seed_generator_state":
            variable.assign(np.array([random.randint(1, 10**9), 0], variable.dtype))
    return model
