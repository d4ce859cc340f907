"""The first pass over a run's corpora, and what the user is told about them."""

from collections.abc import Sequence
from typing import NamedTuple

from keras_transformer.corpora.report import corpus_report, findings
from keras_transformer.data.corpus import Corpus, Mixture
from keras_transformer.errors import InputError
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.training import mixture
from keras_transformer.training.mixture import SurveyedCorpus
from keras_transformer.training.reporting import say
from keras_transformer.training.request import Request
from keras_transformer.training.validation_pairs import (
    ValidationSet,
    first_validation_pairs,
    within_limit,
)


class FirstPass(NamedTuple):
    """What reading the corpora once has found."""

    corpora: list[SurveyedCorpus]
    mixture: Mixture  # of them all, to be read again
    fingerprint: str
    validation: list[ValidationSet]


def first_pass(request: Request) -> FirstPass:
    """Inspect the corpora, say what was found, and settle the validation sets."""
    options, count = request.options, len(request.corpora)
    given = [
        ValidationSet(x.name, first_validation_pairs(x)) if x else None for x in request.validation
    ]
    known = {pair for x in given if x for pair in x.pairs}

    def survey(place: int) -> SurveyedCorpus:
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
    corpora = [survey(place) for place in range(count)]
    if request.start and len(given) < count and all(given):
        # Judged on the old pairs alone, no step would beat the model that the run starts from.
        newest = min(range(count), key=lambda place: corpora[place].found.usable)
        corpora[newest] = survey(newest)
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
    found = mixture.together(corpora, options.seed)
    sources = {source for source, _ in found.held_out}
    mixed = Mixture(
        [(corpus.stream("Tokenising"), corpus.times) for corpus in corpora],
        [pair for pair in found.sample if pair[0] not in sources],
        found.usable,
        mixture.pairs_in_an_epoch(corpora),
        sources,
    )
    return FirstPass(corpora, mixed, found.fingerprint, validation)


def report(corpora: Sequence[SurveyedCorpus], encoded: Corpus) -> None:
    """Say what became of each corpus, and refuse one of which nothing is left."""
    tallies = encoded.tallies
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
    if count := encoded.synthetic_count:
        say(f"Added {count:,} synthetic pairs, to teach protected spans, single words and typos.")


def usable(given: ValidationSet, tokenizer: Tokenizer, limit: int) -> ValidationSet:
    """The pairs of `given` that are within the model's `limit`. Says how many those are."""
    kept = within_limit(given, tokenizer, limit)
    too_long = len(given.pairs) - len(kept.pairs)
    origin = "that are held out from" if given.held_out else "of"
    ending = f"; {too_long} were too long." if too_long else "."
    say(f"Validating on {len(kept.pairs):,} pairs {origin} {given.name}{ending}")
    return kept
