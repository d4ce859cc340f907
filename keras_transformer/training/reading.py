"""From a run's pairs to its recipe, vocabulary, rules for text and tokenised corpus."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.corpora.pairs import Pairs
from keras_transformer.corpora.report import corpus_report, findings
from keras_transformer.corpora.survey import Survey
from keras_transformer.data.batching import Buckets
from keras_transformer.data.encoded_corpus import EncodedCorpus, Tally
from keras_transformer.data.made_pairs import PairMaker
from keras_transformer.errors import InputError
from keras_transformer.text.cleaning import Pair
from keras_transformer.text.preparation import from_corpus
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.training import fine_tuning, mixture, presets, tailoring
from keras_transformer.training.mixture import Corpus
from keras_transformer.training.presets import Recipe, RunOptions
from keras_transformer.training.reporting import say
from keras_transformer.training.run_folder import RunFolder
from keras_transformer.training.validation_pairs import (
    ValidationSet,
    first_validation_pairs,
    within_limit,
)
from keras_transformer.translator import Translator
from keras_transformer.translator.shortlists import without_source_words

# What a checkpoint depends on. Any other option may change when a run is resumed.
_FIXED = (
    *presets.SHAPE,
    *presets.DROPOUT,
    "vocab_size",
    "optimizer",
    "batch_tokens",
    "made_pairs",
    *presets.SWITCHED_OFF,
    "lora_rank",
)
_FIXED_OPTIONS = ("seed", "precision", "xla", "keep_best", "clean", "prepare")


class Request(NamedTuple):
    """What `train` was asked for."""

    preset: str
    flags: dict[str, Any]  # the values of the recipe that the user gave
    recipe: Recipe  # the preset with those
    options: RunOptions
    classes: dict[str, Any]
    start: Translator | None
    corpora: list[Pairs]
    shares: list[float] | None  # of the corpora
    validation: list[Pairs | None]  # None: hold some out from the corpus at that place


class Material(NamedTuple):
    """What a run is made of."""

    recipe: Recipe
    preparation: Preparation
    corpus: EncodedCorpus
    validation: list[ValidationSet]
    identity: dict[str, Any]  # what must not change when it is resumed
    chosen: dict[str, Any]  # the values of the recipe that the user did not give
    shortlist: frozenset[int] | None  # for the model to keep


def read(request: Request, folder: RunFolder, cores: float, gpu: bool) -> Material:
    """Read the corpora twice: to inspect them and learn from a sample, and to tokenise them."""
    seed, resumes = request.options.seed, folder.started
    corpora, validation = _first_pass(request)
    found = mixture.together(corpora, seed)
    held_out = {source for source, _ in found.held_out}
    sample = [pair for pair in found.sample if pair[0] not in held_out]

    stored = folder.chosen() if resumes else None
    is_format_1 = resumes and stored is None
    if is_format_1:
        width = request.start.model.encoder.layers[0].d_model if request.start else None
        stored = tailoring.first_release(request.preset, width)
    recipe = _recipe(request, corpora, found, stored, cores, gpu)
    given = [pair for x in validation if not x.held_out for pair in x.pairs]
    identity = _identity(request, recipe, found.fingerprint, given)
    if resumes:
        folder.check(identity)

    if request.start is not None:
        tokenizer, preparation = request.start.tokenizer, request.start.preparation
        preparation = from_corpus.with_words_of(sample, preparation)
    elif is_format_1:
        tokenizer = Tokenizer.load(folder.training)
        preparation = Preparation.for_vocabulary(tokenizer.vocabulary)
    elif resumes:
        tokenizer, preparation = Tokenizer.load(folder.training), Preparation.load(folder.training)
    else:
        texts = (text for pair in sample for text in pair)
        tokenizer = Tokenizer.train(texts, recipe.vocab_size, reserved_tokens=recipe.made_pairs > 0)
        preparation = from_corpus.preparation_for(
            sample, bool(tokenizer.reserved_ids), found.usable
        )
    if not request.options.prepare:
        preparation = preparation.with_options(prepare=False)
    rewrite = make = None
    if preparation.enabled and not is_format_1:
        rewrite = from_corpus.rewriter(preparation, sample, found.usable)
    if recipe.made_pairs and tokenizer.reserved_ids and preparation.enabled:
        make = PairMaker(sample, recipe.made_pairs, found.usable, seed)
    halves = recipe.mixed_lengths and not request.options.xla  # which compiles each pair of shapes
    tokens = recipe.batch_tokens // (2 if halves else 1)
    encoded = EncodedCorpus(
        (),
        tokenizer,
        Buckets(tokens, recipe.max_seq_len, fixed_shapes=request.options.xla),
        expected_pairs=mixture.pairs_in_an_epoch(corpora),
        seed=seed,
        held_out_sources=held_out,
        rewrite=rewrite,
        make=make,
        halves=halves,
    )
    try:
        _report(corpora, [encoded.add(x.stream("Tokenising"), x.times) for x in corpora])
        validation = [_usable(x, tokenizer, recipe.max_seq_len) for x in validation]
    except BaseException:
        encoded.close()
        raise
    if request.start and not is_format_1 and request.flags.keys().isdisjoint(presets.BUDGET):
        steps = fine_tuning.steps(encoded.steps_per_epoch / max(x.times for x in corpora))
        recipe = dataclasses.replace(recipe, steps=steps, epochs=None)
        limit = f", or {recipe.minutes:g} minutes if that is sooner" if recipe.minutes else ""
        say(f"Fine-tuning for {steps:,} steps{limit}.")
    left_open = dataclasses.asdict(recipe).keys() - request.flags.keys() - set(presets.BUDGET)
    chosen = {name: getattr(recipe, name) for name in sorted(left_open)}
    shortlist = None if is_format_1 else _shortlist(request, encoded)
    return Material(recipe, preparation, encoded, validation, identity, chosen, shortlist)


def _shortlist(request: Request, corpus: EncodedCorpus) -> frozenset[int] | None:
    if request.start is not None:
        earlier = request.start.shortlist
        return earlier and earlier | frozenset(np.flatnonzero(corpus.in_targets).tolist())
    if request.preset not in tailoring.PRESETS:
        return None
    return without_source_words(corpus.tokenizer, corpus.in_targets)


def _first_pass(request: Request) -> tuple[list[Corpus], list[ValidationSet]]:
    """Inspect the corpora, say what was found, and settle the validation sets."""
    options, count = request.options, len(request.corpora)
    given = [
        ValidationSet(x.name, first_validation_pairs(x)) if x else None for x in request.validation
    ]
    known = {pair for x in given if x for pair in x.pairs}

    def first_pass(place: int) -> Corpus:
        hold_out = (place < len(given) and given[place] is None) or place == newest
        return mixture.first_pass(
            request.corpora[place],
            known,
            options.seed,
            hold_out=hold_out,
            cleans=options.clean,
            among=count,
        )

    newest = None
    corpora = [first_pass(place) for place in range(count)]
    if request.start and len(given) < count and all(given):
        # Judged on the old pairs alone, no step would beat the model that the run starts from.
        newest = min(range(count), key=lambda place: corpora[place].found.usable)
        corpora[newest] = first_pass(newest)
    held_out = [ValidationSet(x.pairs.name, x.found.held_out, True) for x in corpora]
    validation = [x for x in (*held_out, *given) if x and x.pairs]
    if not validation:
        names = ", ".join(pairs.name for pairs in request.corpora)
        raise InputError(f"{names}: too few different pairs to hold some out for validation.")
    for corpus in corpora:
        say(f"Training on {corpus.pairs}.")
        for line in findings(corpus.pairs, corpus.inspection, options.clean):
            say(line)
    if request.shares:
        mixture.weigh(corpora, request.shares)
    return corpora, validation


def _report(corpora: Sequence[Corpus], tallies: Sequence[Tally]) -> None:
    """Say what became of each corpus, and refuse one of which nothing is left."""
    several, epoch = len(corpora) > 1, sum(tally.in_an_epoch for tally in tallies)
    for corpus, tally in zip(corpora, tallies, strict=True):
        for dropped in (corpus.pairs.dropped, corpus.inspection.dropped() if corpus.cleans else {}):
            tally.read += sum(dropped.values())
            tally.dropped.update(dropped)
        line = f"{corpus.pairs.name}: " * several + f"{corpus_report(tally)}."
        if not tally.kept:
            raise InputError(f"Nothing to train on: {line}")
        if several:
            line += f" They are {tally.in_an_epoch / epoch:.1%} of an epoch"
            if corpus.times < 1:
                line += f", for which only {corpus.times:.1%} of them are ever used"
            line += f", each {corpus.times:,.1f} times." if corpus.times > 1 else "."
        say(line)
    if made := sum(tally.made for tally in tallies):
        say(f"Made {made:,} more from them, to teach spans, single words and typos.")


def _usable(given: ValidationSet, tokenizer: Tokenizer, limit: int) -> ValidationSet:
    usable = within_limit(given, tokenizer, limit)
    too_long = len(given.pairs) - len(usable.pairs)
    origin = "that are held out from" if given.held_out else "of"
    ending = f"; {too_long} were too long." if too_long else "."
    say(f"Validating on {len(usable.pairs):,} pairs {origin} {given.name}{ending}")
    return usable


def _recipe(
    request: Request,
    corpora: list[Corpus],
    found: Survey,
    stored: dict[str, Any] | None,
    cores: float,
    gpu: bool,
) -> Recipe:
    """The request's, with the values that a resumed run `stored`, or else that suit the corpus."""
    if stored is not None:
        values = presets.SWITCHED_OFF | stored
    elif request.start is not None:
        fewest = min(corpus.found.usable for corpus in corpora)
        values = {"batch_tokens": fine_tuning.batch_tokens(request.recipe.batch_tokens, fewest)}
        if not request.start.tokenizer.reserved_ids:  # then there is no point in made pairs
            values["made_pairs"] = 0.0
    elif request.preset in tailoring.PRESETS:
        values = tailoring.tailor(request.recipe, request.flags, found, cores, gpu)
        if request.options.keep_best == "loss" and "focus" not in request.flags:
            values["focus"] = 0.0  # it raises that loss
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
    request: Request, recipe: Recipe, fingerprint: str, validation: list[Pair]
) -> dict[str, Any]:
    values = {name: getattr(recipe, name) for name in _FIXED}
    values |= {name: getattr(request.options, name) for name in _FIXED_OPTIONS}
    values |= {x: getattr(request.classes.get(x), "__name__", None) for x in presets.CLASSES}
    weights = [] if request.start is None else request.start.model.weights
    return values | {
        "preset": request.preset,
        "weights": request.shares and ",".join(f"{share:.9g}" for share in request.shares),
        "training_corpus": fingerprint,
        "validation_corpus": _digest(text.encode() for pair in validation for text in pair),
        "init": _digest(weight.numpy().tobytes() for weight in weights),
    }


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part + b"\n")
    return digest.hexdigest()
