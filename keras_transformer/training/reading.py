"""From a run's pairs to its recipe, vocabulary, rules for text and tokenised corpus."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from keras_transformer.corpora.pairs import Pairs
from keras_transformer.corpora.survey import Survey, survey
from keras_transformer.errors import InputError
from keras_transformer.text.batching import Buckets
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.encoded_corpus import EncodedCorpus
from keras_transformer.text.made_pairs import PairMaker
from keras_transformer.text.preparation import Preparation
from keras_transformer.text.tokenizer import Tokenizer
from keras_transformer.training import presets, real_input, tailoring
from keras_transformer.training.presets import Recipe, RunOptions
from keras_transformer.training.reporting import counted, say
from keras_transformer.training.run_folder import RunFolder
from keras_transformer.training.validation_pairs import first_validation_pairs
from keras_transformer.translator import Translator

# What a checkpoint depends on. Any other option may change when a run is resumed.
_FIXED = (*presets.SHAPE, *presets.DROPOUT, "vocab_size", "optimizer", "batch_tokens", "made_pairs")
_FIXED_OPTIONS = ("seed", "precision", "xla", "keep_best")


class Request(NamedTuple):
    """What `train` was asked for."""

    preset: str
    flags: dict[str, Any]  # the values of the recipe that the user gave
    recipe: Recipe  # the preset with those
    options: RunOptions
    classes: dict[str, Any]
    start: Translator | None


class Material(NamedTuple):
    """What a run is made of."""

    recipe: Recipe
    preparation: Preparation
    corpus: EncodedCorpus
    validation: list[Pair]
    identity: dict[str, Any]  # what must not change when it is resumed
    chosen: dict[str, Any]  # the values of the recipe that the user did not give


def read(
    request: Request, pairs: Pairs, valid_pairs: Pairs | None, folder: RunFolder, cores: float
) -> Material:
    """Read the corpus twice: to learn from a sample of it, and to tokenise it."""
    seed, resumes = request.options.seed, folder.started
    validation = None if valid_pairs is None else first_validation_pairs(valid_pairs)
    found = survey(counted(pairs, "Reading"), seed, hold_out=validation is None)
    if not found.usable:
        raise InputError(f"{pairs.name}: no pair has text on both sides.")
    if not (validation or found.held_out):
        raise InputError(f"{pairs.name}: too few different pairs to hold some out for validation.")
    say(f"Training on {pairs}.")
    held_out = {source for source, _ in found.held_out}
    sample = [pair for pair in found.sample if pair[0] not in held_out]

    stored = folder.chosen() if resumes else None
    is_format_1 = resumes and stored is None
    if is_format_1:
        stored = tailoring.first_release(request.preset, request.start is not None)
    recipe = _recipe(request, found, stored, cores)
    identity = _identity(request, recipe, found.fingerprint, validation)
    if resumes:
        folder.check(identity)

    if request.start is not None:
        tokenizer, preparation = request.start.tokenizer, request.start.preparation
        preparation = real_input.with_words_of(sample, preparation)
    elif is_format_1:
        tokenizer = Tokenizer.load(folder.training)
        preparation = Preparation.for_vocabulary(tokenizer.vocabulary)
    elif resumes:
        tokenizer, preparation = Tokenizer.load(folder.training), Preparation.load(folder.training)
    else:
        texts = (text for pair in sample for text in pair)
        tokenizer = Tokenizer.train(texts, recipe.vocab_size, reserved_tokens=recipe.made_pairs > 0)
        preparation = real_input.preparation_for(sample, bool(tokenizer.reserved_ids))
    rewrite = make = None
    if preparation.enabled and not is_format_1:
        rewrite = functools.partial(real_input.as_seen, preparation=preparation)
    if recipe.made_pairs and tokenizer.reserved_ids:
        make = PairMaker(sample, recipe.made_pairs, found.usable, seed)
    corpus = EncodedCorpus(
        counted(pairs, "Tokenising", found.usable),
        tokenizer,
        Buckets(recipe.batch_tokens, recipe.max_seq_len, fixed_shapes=request.options.xla),
        expected_pairs=found.usable,
        seed=seed,
        held_out_sources=held_out,
        rewrite=rewrite,
        make=make,
    )
    corpus.read += sum(pairs.dropped.values())
    corpus.dropped.update(pairs.dropped)
    left_open = dataclasses.asdict(recipe).keys() - request.flags.keys() - set(presets.BUDGET)
    chosen = {name: getattr(recipe, name) for name in sorted(left_open)}
    return Material(recipe, preparation, corpus, validation or found.held_out, identity, chosen)


def _recipe(request: Request, found: Survey, stored: dict[str, Any] | None, cores: float) -> Recipe:
    """The request's, with the values that a resumed run `stored`, or else that suit the corpus."""
    if stored is not None:
        values = stored
    elif request.start is not None:  # without the tokens, there is no point in made pairs
        values = {} if request.start.tokenizer.reserved_ids else {"made_pairs": 0.0}
    elif request.preset in tailoring.PRESETS:
        values = tailoring.tailor(request.recipe, request.flags, found, cores)
        if values:
            flags = " ".join(f"{presets.flag(name)} {value}" for name, value in values.items())
            say(f"Chosen for this corpus and length of run: {flags}.")
    else:
        values = {}
    given = {*request.flags, *(["num_decoder_layers"] if "num_layers" in request.flags else [])}
    return dataclasses.replace(
        request.recipe, **{k: v for k, v in values.items() if k not in given}
    )


def _identity(
    request: Request, recipe: Recipe, fingerprint: str, validation: list[Pair] | None
) -> dict[str, Any]:
    values = {name: getattr(recipe, name) for name in _FIXED}
    values |= {name: getattr(request.options, name) for name in _FIXED_OPTIONS}
    values |= {x: getattr(request.classes.get(x), "__name__", None) for x in presets.CLASSES}
    weights = [] if request.start is None else request.start.model.get_weights()
    return values | {
        "preset": request.preset,
        "training_corpus": fingerprint,
        "validation_corpus": _digest(text.encode() for pair in validation or () for text in pair),
        "init": _digest(weight.tobytes() for weight in weights),
    }


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part + b"\n")
    return digest.hexdigest()
