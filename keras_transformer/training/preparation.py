"""What a run needs before its first step: a model, validation pairs and a report on the corpus."""

import itertools
from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.model import Transformer
from keras_transformer.model_folder import copy_model
from keras_transformer.text.corpus import EncodedCorpus
from keras_transformer.text.pairs import Pair, Pairs
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training.loss import SmoothedCrossentropy
from keras_transformer.training.metrics import Perplexity, TokenAccuracy
from keras_transformer.training.optimizers import BatchedMuon, FusedAdam
from keras_transformer.training.presets import DROPOUT, SHAPE, Recipe, RunOptions

MAX_VALIDATION_PAIRS = 3000


def new_model(
    recipe: Recipe, tokenizer: Tokenizer, precision: str, classes: dict[str, Any]
) -> Transformer:
    """An untrained model."""
    model = Transformer(
        **{name: getattr(recipe, name) for name in (*SHAPE, *DROPOUT)},
        input_vocab_size=tokenizer.vocab_size,
        target_vocab_size=tokenizer.vocab_size,
        pad_id=tokenizer.pad_id,
        dtype=precision,
        **classes,
    )
    model.build()
    # Halving what feeds a residual sum starts each layer nearer the identity, so it learns sooner.
    for weight in model.weights:
        if weight.path.endswith(("attention/dense/kernel", "feed_forward/outer/kernel")):
            weight.assign(weight * 0.5)
    return model


def model_to_fine_tune(start: Transformer, recipe: Recipe, precision: str) -> Transformer:
    """A copy of `start` with the recipe's dropout."""
    return copy_model(start, dtype=precision, **{name: getattr(recipe, name) for name in DROPOUT})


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


def as_pairs(pairs: Iterable[Pair], name: str) -> Pairs:
    """Wrap a caller's own collection, which must bear being read twice."""
    if isinstance(pairs, Pairs):
        return pairs
    if iter(pairs) is pairs:
        pairs = list(pairs)
    return Pairs(name, pairs.__iter__)


def first_validation_pairs(pairs: Pairs) -> list[Pair]:
    """The pairs to validate on. All are read, so that files of unequal length are refused."""
    usable = filter(all, pairs)
    first = list(itertools.islice(usable, MAX_VALIDATION_PAIRS))
    for _ in usable:
        pass
    if not first:
        raise InputError(f"{pairs.name}: no pair has text on both sides.")
    return first


def within_limit(pairs: list[Pair], tokenizer: Tokenizer, limit: int) -> list[Pair]:
    """The validation pairs that the model has positions for."""
    sources = tokenizer.encode([pair[0] for pair in pairs])
    targets = tokenizer.encode([pair[1] for pair in pairs], target=True)
    lengths = map(max, map(len, sources), map(len, targets))
    kept = [pair for pair, length in zip(pairs, lengths, strict=True) if length <= limit]
    if not kept:
        raise InputError(
            f"Every validation pair is over the limit of {limit} tokens (--max-seq-len)."
        )
    return kept


def corpus_report(corpus: EncodedCorpus) -> str:
    """One line: the pairs read, kept and dropped, by reason."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in corpus.dropped.items())
    report = f"{corpus.read:,} pairs read, {corpus.kept:,} kept, {corpus.dropped.total():,} dropped"
    return f"{report} ({reasons})" if reasons else report
