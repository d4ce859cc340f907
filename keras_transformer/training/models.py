"""The model that a recipe describes, compiled as it says."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.fitting.loss import SmoothedCrossentropy
from keras_transformer.fitting.metrics import Perplexity, TokenAccuracy
from keras_transformer.fitting.optimizers import BatchedMuon, FusedAdam
from keras_transformer.layers.copying import copy_model
from keras_transformer.model import Transformer
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training.presets import DROPOUT, SHAPE, Recipe, RunOptions

# CTranslate2 cannot add sinusoids to a rotary model. Sentences are short, and so is the base.
_ROTARY: dict[str, Any] = {"rotary_base": 1000.0, "sinusoid_layout": "none"}


def new_model(
    recipe: Recipe, tokenizer: Tokenizer, precision: str, classes: dict[str, Any]
) -> Transformer:
    """An untrained model."""
    model = Transformer(
        **{name: getattr(recipe, name) for name in (*SHAPE, *DROPOUT)},
        input_vocab_size=tokenizer.vocab_size,
        target_vocab_size=tokenizer.vocab_size,
        pad_id=tokenizer.pad_id,
        **(_ROTARY if recipe.rotary else {}),
        dtype=precision,
        **classes,
    )
    model.build()
    # Halving what feeds a residual sum starts each layer nearer the identity, so it learns sooner.
    for weight in model.weights:
        if weight.path.endswith(("attention/dense/kernel", "feed_forward/outer/kernel")):
            weight.assign(weight * 0.5)
    return model


def settings_of(model: Transformer) -> dict[str, Any]:
    """What a recipe takes over from the model that it fine-tunes."""
    layer = model.encoder.layers[0]
    settings = {name: getattr(layer, name) for name in ("d_model", *DROPOUT)}
    return settings | {"max_seq_len": model.max_seq_len}


def model_to_fine_tune(start: Transformer, recipe: Recipe, precision: str) -> Transformer:
    """A copy of `start` with the recipe's dropout."""
    own = settings_of(start)  # a subclass may fix a rate, and then takes no such argument
    rates = {name: getattr(recipe, name) for name in DROPOUT if getattr(recipe, name) != own[name]}
    return copy_model(start, dtype=precision, **rates)


def compile_model(model: Transformer, recipe: Recipe, options: RunOptions) -> None:
    """Give `model` the recipe's optimiser and loss. A callback sets the rate at each step."""
    common: dict[str, Any] = {
        "beta_2": 0.98,
        "epsilon": 1e-9,
        "global_clipnorm": recipe.clip_norm or None,
    }
    optimizer: keras.optimizers.Optimizer
    if recipe.optimizer == "muon":
        optimizer = BatchedMuon(0.0, matrix_weight_decay=recipe.weight_decay, **common)
    else:
        optimizer = FusedAdam(0.0, weight_decay=recipe.weight_decay or None, **common)
        optimizer.exclude_from_weight_decay([w for w in model.weights if w.name != "kernel"])
    alone_on_a_cpu = model.distribute_strategy.num_replicas_in_sync == 1 and not (
        options.xla or tf.config.list_logical_devices("GPU")
    )
    model.compile(
        optimizer,
        SmoothedCrossentropy(recipe.label_smoothing),
        metrics=[TokenAccuracy(), Perplexity()],
        jit_compile=options.xla,
        accumulation_steps=recipe.accumulation_steps,
        parallel_parts=2 if alone_on_a_cpu else 1,
        scheduled_sampling=recipe.scheduled_sampling,
        consistency=recipe.consistency,
    )
    model.optimizer.build(model.trainable_weights)
