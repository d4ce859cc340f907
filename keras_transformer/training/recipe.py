"""`resolve`: the one function that settles a run's recipe. Its result is what runs."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from keras_transformer.data.corpus import in_memory
from keras_transformer.errors import InputError
from keras_transformer.runtime import usable_cores
from keras_transformer.text.cleaning import Pair
from keras_transformer.training import tailoring
from keras_transformer.training.presets import (
    BUDGET,
    DROPOUT,
    PLAIN,
    PRESETS,
    SHAPE,
    SWITCHED_OFF,
    Recipe,
    flag,
)
from keras_transformer.training.tailoring import Facts

FINE_TUNING_EPOCHS = 5  # over the most repeated corpus
FINE_TUNING_STEPS = 400  # at the least: five epochs of a few hundred pairs are too few updates
_FEW_PAIRS, _BATCH_FOR_FEW_PAIRS = 5000, 1024
# Peak rates of Adam, whose steps ignore the size of the weights: T5's are seven times ours.
_FINE_TUNING_RATE = 0.0037  # times that size
_ADAPTER_RATE = 0.4  # over the model's width


class StartingModel(NamedTuple):
    """What a recipe takes over from the model that it fine-tunes."""

    d_model: int
    max_seq_len: int
    dropout_rate: float
    attention_dropout_rate: float
    weight_size: float  # the median kernel's root mean square


def resolve(
    preset: str,
    flags: Mapping[str, Any],
    facts: Facts | None = None,
    *,
    start: StartingModel | None = None,
    stored: Mapping[str, Any] | None = None,
    impossible: Iterable[str] = (),
) -> Recipe:
    """The recipe of a run. Each of these wins over those before it.

    1. The preset.
    2. What suits the `facts` of the corpus, and the model to `start` from.
    3. What a run that is resumed has `stored` of those choices.
    4. The user's `flags`.
    5. The techniques that are `impossible` with the user's model or tokenizer are off.

    Without `facts`, this checks the flags before the corpus is read.
    """
    fixed = _checked(preset, flags, start) | {name: PLAIN[name] for name in impossible}
    chosen: dict[str, Any] = {}
    if start is not None:
        chosen = _for_fine_tuning(PRESETS[preset], fixed, facts, start)
    elif facts is not None and preset in tailoring.PRESETS and stored is None:
        chosen = tailoring.tailor(dataclasses.replace(PRESETS[preset], **fixed), fixed, facts)
    return dataclasses.replace(PRESETS[preset], **{**chosen, **(stored or {}), **fixed})


def recipe_for(pairs: Iterable[Pair], preset: str = "tiny", **flags: Any) -> Recipe:
    """The `Recipe` that `train` would choose for these pairs on a CPU, for a trainer of your own.

    Args:
        pairs: `(source, target)` sentences.
        preset: A key of `PRESETS`.
        **flags: Values of the recipe to fix, above all the run's `epochs`, `steps` or `minutes`.

    Example:
        >>> recipe_for([("A dog runs.", "Ein Hund läuft.")], epochs=2).dropout_rate
        0.0
    """
    mixture = in_memory(pairs)
    cores = min(usable_cores(), tailoring.USEFUL_CORES)
    return resolve(preset, flags, Facts.of(mixture.sample, mixture.pairs, cores))


def _checked(preset: str, flags: Mapping[str, Any], start: StartingModel | None) -> dict[str, Any]:
    """`flags`, with the values that follow from them."""
    if preset not in PRESETS:
        raise InputError(f"--preset is one of {', '.join(PRESETS)}, not {preset}.")
    budget = [flag(name) for name in BUDGET if name in flags]
    if len(budget) > 1:
        raise InputError(f"Give only one of {' and '.join(budget)}.")
    if start is None and "lora_rank" in flags:
        raise InputError("--lora-rank adapts a trained model. Name one with --init.")
    if start and (fixed := [flag(name) for name in (*SHAPE, "vocab_size") if name in flags]):
        raise InputError(f"The model of --init fixes {', '.join(fixed)}. Leave that out.")
    implied: dict[str, Any] = dict.fromkeys(BUDGET) if budget else {}
    if "num_layers" in flags:  # as in the Transformer, it sets both depths
        implied["num_decoder_layers"] = flags["num_layers"]
    return implied | dict(flags)


def _for_fine_tuning(
    preset: Recipe, fixed: Mapping[str, Any], facts: Facts | None, start: StartingModel
) -> dict[str, Any]:
    rate = float(f"{_FINE_TUNING_RATE * start.weight_size:.2g}")
    values = SWITCHED_OFF | {
        **{name: getattr(start, name) for name in (*DROPOUT, "max_seq_len")},
        "rotary": False,  # that is the model's to say
        "aligned_start": False,
        "optimizer": "adam",
        "schedule": "linear",
        "learning_rate": _ADAPTER_RATE / start.d_model if "lora_rank" in fixed else rate,
        "warmup_steps": 100,
        "weight_decay": 0.0,
        "clip_norm": 1.0,
    }
    if facts and facts.fewest_pairs < _FEW_PAIRS:
        values["batch_tokens"] = min(preset.batch_tokens, _BATCH_FOR_FEW_PAIRS)
    if facts and fixed.keys().isdisjoint(BUDGET):
        epochs = FINE_TUNING_EPOCHS / facts.most_repeats
        values |= {"epochs": epochs, "steps": None, "min_steps": FINE_TUNING_STEPS}
    return values
