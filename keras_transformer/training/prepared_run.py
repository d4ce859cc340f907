"""From a request to all that a run is made of: its recipe, its corpus and its validation pairs."""

import dataclasses
import hashlib
import math
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.data.corpus import Corpus
from keras_transformer.text.preparation import from_corpus
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.training import gpu_speed, memory, models, presets, reading, tailoring
from keras_transformer.training.distribution import Devices
from keras_transformer.training.presets import Recipe
from keras_transformer.training.recipe import resolve
from keras_transformer.training.reporting import say
from keras_transformer.training.request import Request
from keras_transformer.training.run_folder import Record, RunFolder
from keras_transformer.training.tailoring import Facts, GpuSpeed
from keras_transformer.training.validation_pairs import ValidationSet
from keras_transformer.translator.shortlists import without_source_words

# What a checkpoint depends on. Any other option may change when a run is resumed.
_FIXED = (
    *(*presets.SHAPE, *presets.DROPOUT, *presets.SWITCHED_OFF),
    *("vocab_size", "optimizer", "batch_tokens", "made_pairs", "lora_rank"),
)
_FIXED_OPTIONS = ("seed", "precision", "xla", "keep_best", "clean", "prepare")
_LEFT_OUT = {
    "rotary": "No rotary positions",
    "made_pairs": "No synthetic pairs",
    "sampled_pieces": "No sampled softmax",
}


class PreparedRun(NamedTuple):
    """What a run is made of."""

    recipe: Recipe
    corpus: Corpus
    validation: list[ValidationSet]
    record: Record  # for run.json
    shortlist: frozenset[int] | None  # for the model to keep


def prepare_run(request: Request, folder: RunFolder, devices: Devices) -> PreparedRun:
    """Read the corpora twice: to choose the recipe, and to tokenise them."""
    preset, flags, options = request.preset, request.flags, request.options
    start = models.as_start(request.start.model) if request.start else None
    if request.tokenizer is not None:
        flags = flags | {"vocab_size": request.tokenizer.vocab_size}
    asked = resolve(preset, flags, start=start)
    obstacles = _obstacles(request, asked)
    stored = folder.record(preset, start.d_model if start else None) if folder.started else None

    found = reading.first_pass(request)
    fits_the_clock = preset in tailoring.PRESETS and bool(asked.minutes) and not (start or stored)
    gpus = _gpu_speed(devices, options.precision, fits_the_clock) if devices.are_gpus else None
    facts = Facts.of(found.mixture.sample, found.mixture.pairs, devices.cores())._replace(
        fewest_pairs=min(x.found.usable for x in found.corpora),
        most_repeats=max(x.times for x in found.corpora),
        judged_by_loss=options.keep_best == "loss",
        gpus=gpus,
    )
    recipe = resolve(
        preset, flags, facts, start=start, stored=stored and stored.chosen, impossible=obstacles
    )
    identity = _identity(request, recipe, found)
    if stored:
        folder.check(stored.identity, identity, but=obstacles)
    _say_choices(asked, recipe, obstacles)

    corpus = _corpus(request, recipe, found, folder if stored else None)
    reading.report(found.corpora, corpus)
    if recipe.made_pairs and not corpus.tokenizer.reserved_ids:
        say(f"{_LEFT_OUT['made_pairs']}: --vocab-size leaves no room for the reserved tokens.")
    validation = [reading.usable(x, corpus.tokenizer, recipe.max_seq_len) for x in found.validation]

    left_open = dataclasses.asdict(recipe).keys() - {*flags, *presets.BUDGET, "min_steps"}
    chosen = {name: getattr(recipe, name) for name in sorted(left_open)}
    parts = devices.parts(recipe.batch_tokens // recipe.accumulation_steps)
    record = Record(identity, *((stored.chosen, stored.parts) if stored else (chosen, parts)))
    recipe = _fit_devices(request, recipe, corpus, devices, gpus)
    return PreparedRun(recipe, corpus, validation, record, _shortlist(request, corpus))


def _gpu_speed(devices: Devices, precision: str, fits_the_clock: bool) -> GpuSpeed:
    """Measured, if the recipe or the number of GPUs depends on it. Workers take the slowest's."""
    if not (fits_the_clock or devices.may_choose):
        return GpuSpeed(math.inf, 0.0)
    say("Timing a few steps on the GPU.")
    with ThreadPoolExecutor(1) as thread:  # which is outside any strategy's scope of the caller
        own = thread.submit(gpu_speed.measure, precision).result()
    seconds_for_work, least_seconds = devices.highest(1 / own.work_a_second, own.least_seconds)
    return GpuSpeed(1 / seconds_for_work, least_seconds, devices.available)


def _fit_devices(
    request: Request, recipe: Recipe, corpus: Corpus, devices: Devices, gpus: GpuSpeed | None
) -> Recipe:
    """Choose how many GPUs share a batch, and in how many pieces; or check a CPU's memory.

    Neither choice changes the update, so a resumed run makes them anew for the devices it has.
    """
    size, batches = corpus.tokenizer.vocab_size, corpus.encoded.fullest_batches()
    shape: dict[str, Any] = models.shape_of(request.start.model) if request.start else {}
    actual = dataclasses.replace(recipe, **shape)
    if gpus is None:
        for_weights, for_a_batch = memory.bytes_needed(actual, size, batches)
        workers = devices.replicas if devices.several_workers else 1
        memory.check(for_weights, for_a_batch // workers)
        return recipe
    if devices.may_choose:
        devices.use_gpus(gpus.kept_busy(actual, size))
    if devices.replicas < devices.available:
        say(
            f"Using {devices.replicas} of the {devices.available} GPUs: more would not compute a "
            f"batch of {recipe.batch_tokens:,} tokens sooner."
        )
    if "accumulation_steps" in request.flags:
        return recipe
    limit = devices.gpu_memory()
    pieces = memory.least_accumulation(actual, size, batches, devices.replicas, limit)
    if pieces > 1:
        say(f"Chosen for {limit / 1e9:.0f} GB of GPU memory: --accumulation-steps {pieces}.")
    return dataclasses.replace(recipe, accumulation_steps=pieces)


def _obstacles(request: Request, asked: Recipe) -> dict[str, str]:
    """The techniques that `asked` has and that this run cannot have, each with the reason."""
    tokenizer = request.tokenizer
    if request.start is None:
        found = models.obstacles(asked, request.model_cls, request.model_options)
    else:
        found, tokenizer = models.sampling_obstacle(request.start.model), request.start.tokenizer
        if not request.start.preparation.enabled:
            found["made_pairs"] = "the model of --init does not prepare text"
    if tokenizer is not None and not tokenizer.reserved_ids:
        found["made_pairs"] = "the tokenizer has no reserved tokens for protected spans"
    if request.options.xla:
        found["sampled_pieces"] = "--xla needs fixed shapes"
    return {name: why for name, why in found.items() if getattr(asked, name)}


def _say_choices(asked: Recipe, recipe: Recipe, obstacles: Mapping[str, str]) -> None:
    changed = [
        presets.as_typed(name, value)
        for name, value in dataclasses.asdict(recipe).items()
        if value not in (getattr(asked, name), None) and name not in obstacles
    ]
    if changed:
        say(f"Chosen for this corpus and length of run: {' '.join(changed)}.")
    for name, why in obstacles.items():
        say(f"{_LEFT_OUT[name]}: {why}.")


def _corpus(
    request: Request, recipe: Recipe, found: reading.FirstPass, resumed: RunFolder | None
) -> Corpus:
    """With the tokenizer and the preparation that the run has already, or else with new ones."""
    tokenizer, preparation = request.tokenizer, None
    if request.start is not None:
        tokenizer = request.start.tokenizer
        preparation = from_corpus.with_words_of(found.mixture.sample, request.start.preparation)
    elif resumed is not None:
        tokenizer = tokenizer or Tokenizer.load(resumed.training)
        preparation = resumed.preparation()
    return Corpus(
        found.mixture,
        tokenizer,
        vocab_size=recipe.vocab_size,
        batch_tokens=recipe.batch_tokens,
        max_seq_len=recipe.max_seq_len,
        synthetic_pairs=recipe.made_pairs,
        preparation=preparation,
        prepare=request.options.prepare,
        fixed_shapes=request.options.xla,
        seed=request.options.seed,
    )


def _shortlist(request: Request, corpus: Corpus) -> frozenset[int] | None:
    in_targets = corpus.encoded.in_targets
    if request.start is not None:
        earlier = request.start.shortlist
        return earlier and earlier | frozenset(np.flatnonzero(in_targets).tolist())
    if request.preset not in tailoring.PRESETS:
        return None
    return without_source_words(corpus.tokenizer, in_targets)


def _identity(request: Request, recipe: Recipe, found: reading.FirstPass) -> dict[str, Any]:
    """What must not change when the run is resumed, as JSON values."""
    values = {name: getattr(recipe, name) for name in _FIXED}
    values |= {name: getattr(request.options, name) for name in _FIXED_OPTIONS}
    own = {"model_cls": request.model_cls, "transforms": list(request.transforms) or None}
    values |= _named(own | request.model_options)
    texts = (text for x in found.validation if not x.held_out for pair in x.pairs for text in pair)
    weights = [] if request.start is None else request.start.model.weights
    return values | {
        "preset": request.preset,
        "weights": request.shares and ",".join(f"{share:.9g}" for share in request.shares),
        "training_corpus": found.fingerprint,
        "validation_corpus": _digest(text.encode() for text in texts),
        "init": _digest(weight.numpy().tobytes() for weight in weights),
        "tokenizer": request.tokenizer and _digest([request.tokenizer.source_model]),
    }


def _named(value: Any) -> Any:
    """`value`, with a name in place of each class, function or other object in it."""
    if isinstance(value, Mapping):
        return {str(key): _named(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [_named(x) for x in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | int | float | None) else name_of(value)


def name_of(part: Any) -> str:
    """That of a class or a function, or of an object's class."""
    return getattr(part, "__name__", type(part).__name__)


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part + b"\n")
    return digest.hexdigest()
