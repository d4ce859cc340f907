"""The model that a recipe describes, compiled as it says."""

import random
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.data.aligned_embeddings import pull_together
from keras_transformer.data.context_embeddings import group_by_context
from keras_transformer.data.encoded_corpus import EncodedCorpus
from keras_transformer.fitting.guidance import AttentionGuide
from keras_transformer.fitting.loss import SmoothedCrossentropy
from keras_transformer.fitting.metrics import Perplexity, TokenAccuracy
from keras_transformer.fitting.optimizers import BatchedMuon, FusedAdam
from keras_transformer.fitting.vocabulary_sample import VocabularySample
from keras_transformer.model import Transformer
from keras_transformer.serialization.copying import copy_model
from keras_transformer.serialization.overrides import custom_classes
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.training.neighbours import attend_to_neighbours
from keras_transformer.training.presets import DROPOUT, SHAPE, Recipe, RunOptions

_ROTARY_BASE = 1000.0  # sentences are short
_GUIDED_STEPS = 1000


def new_model(
    recipe: Recipe, tokenizer: Tokenizer, precision: str, classes: dict[str, Any]
) -> Transformer:
    """An untrained model."""
    positions: dict[str, Any] = {"rotary_base": _ROTARY_BASE} if recipe.rotary else {}
    # Beside rotary positions, sinusoids still help the decoder not to repeat itself. But
    # CTranslate2 can run both only with the norm first.
    if recipe.rotary and not recipe.norm_first:
        positions["sinusoid_layout"] = "none"
    model = Transformer(
        **{name: getattr(recipe, name) for name in (*SHAPE, *DROPOUT)},
        input_vocab_size=tokenizer.vocab_size,
        target_vocab_size=tokenizer.vocab_size,
        pad_id=tokenizer.pad_id,
        **positions,
        dtype=precision,
        **classes,
    )
    model.build()
    # Halving what feeds a residual sum starts each layer nearer the identity, so it learns sooner.
    for weight in model.weights:
        if weight.path.endswith(("attention/dense/kernel", "feed_forward/outer/kernel")):
            weight.assign(weight * 0.5)
    return model


def start_from_alignments(model: Transformer, corpus: EncodedCorpus) -> None:
    """Set a new model on its way: to attend to a word, and to pass it on."""
    start, sample, links = model.decoder.embedding.embeddings.numpy(), corpus.sample(), corpus.links
    start_embeddings(model, pull_together(group_by_context(start, *sample), links))
    if not custom_classes(model):  # a user's attention may be of another kind altogether
        attend_to_neighbours(model)
        last = model.decoder.layers[-1].cross_attention
        for kernel in (last.wv.kernel, last.dense.kernel):  # a path that copies what is attended to
            kernel.assign(0.3 * kernel.numpy() + np.eye(last.d_model))
        # Without the contexts, which would lead it from "red" to "blau" as well as to "rot".
        model.attention_guide = AttentionGuide(pull_together(start, links), _GUIDED_STEPS)


def start_embeddings(model: Transformer, vectors: np.ndarray) -> None:
    """Give the source and the output the same `vectors`, so that a word can be passed on.

    Where the decoder's input has a table of its own, that gets them turned. Otherwise the likeliest
    next token would be the last one again, and the layers would have to learn to cancel it.
    """
    model.encoder.embedding.embeddings.assign(vectors)
    model.output_matrix.assign(vectors)
    if model.tie_embeddings == "none":
        width = vectors.shape[1]
        turn, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))
        model.decoder.embedding.embeddings.assign(vectors @ turn)


def resume_from_alignments(
    model: Transformer, start: Any, corpus: EncodedCorpus, step: int
) -> None:
    """Give a model that is restored to `step` its guide. `start` are its first embeddings."""
    if not custom_classes(model):
        # A guide that has faded needs no alignments. It stays, so that the graph is the same.
        faded = step >= _GUIDED_STEPS
        vectors = start if faded else pull_together(start, corpus.links)
        model.attention_guide = AttentionGuide(vectors, _GUIDED_STEPS)


def sample_vocabulary(model: Transformer, corpus: EncodedCorpus, pieces: int) -> None:
    """Let each step score its own pieces and about `pieces` more, where that saves time."""
    size = corpus.tokenizer.vocab_size
    if 0 < 3 * pieces <= size and not model.jit_compile:  # XLA needs fixed shapes
        counts = np.bincount(corpus.sample()[1].ids, minlength=size)
        model.vocabulary_sample = VocabularySample(counts, pieces)


def shape_of(model: Transformer) -> dict[str, int]:
    """The sizes of `model`, as a recipe names them."""
    config = model.get_config()
    sizes = {name: config[name] for name in SHAPE[:5] if config.get(name)}
    return sizes | {"num_decoder_layers": len(model.decoder.layers)}


def settings_of(model: Transformer) -> dict[str, Any]:
    """What a recipe takes over from the model that it fine-tunes."""
    layer = model.decoder.layers[0]
    settings = {name: getattr(layer, name) for name in ("d_model", *DROPOUT)}
    sizes = [np.sqrt(np.mean(np.square(w.numpy()))) for w in model.weights if w.name == "kernel"]
    return settings | {"max_seq_len": model.max_seq_len, "weight_size": float(np.median(sizes))}


def model_to_fine_tune(start: Transformer, recipe: Recipe, precision: str) -> Transformer:
    """A copy of `start` with the recipe's dropout, whose draws follow from the run's seed."""
    own = settings_of(start)  # a subclass may fix a rate, and then takes no such argument
    rates = {name: getattr(recipe, name) for name in DROPOUT if getattr(recipe, name) != own[name]}
    model = copy_model(start, dtype=precision, **rates)
    for variable in model.variables:  # a model file has no seeds, so loading made some up
        if variable.name == "seed_generator_state":
            variable.assign(np.array([random.randint(1, 10**9), 0], variable.dtype))
    return model


def compile_model(model: Transformer, recipe: Recipe, options: RunOptions, parts: int = 2) -> None:
    """Give `model` the recipe's optimiser and loss. A callback sets the rate at each step."""
    common: dict[str, Any] = {
        "beta_2": 0.98,
        "epsilon": 1e-9,
        "global_clipnorm": recipe.clip_norm or None,
    }
    optimizer: keras.optimizers.Optimizer
    if recipe.optimizer == "muon":
        optimizer = BatchedMuon(
            0.0,
            matrix_weight_decay=recipe.weight_decay,
            embedding_weight_decay=recipe.embedding_decay,
            quick=recipe.quick_muon,
            **common,
        )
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
        parallel_parts=parts if alone_on_a_cpu else 1,
        scheduled_sampling=recipe.scheduled_sampling,
        consistency=recipe.consistency,
    )
    model.optimizer.build(model.trainable_weights)
