"""The way of a batch of sentences: prepared, searched, checked, retried and restored.

It runs in Python and in a TensorFlow graph alike, whichever `ops` is for.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from keras_transformer.text.cleaning import LANGUAGE_TOKEN, clean_each
from keras_transformer.text.preparation import check, sentences, steps
from keras_transformer.text.preparation.profile import Profile
from keras_transformer.text.reserved import TOKENS
from keras_transformer.text.strings import Array, Strings

GUESS = 0.5  # multiplies the confidence where a name was guessed, or a sentence cut into clauses


class Results(NamedTuple):
    """The results of each text, the best first."""

    texts: Array  # [texts, results]
    scores: Array  # likewise
    confidences: Array  # likewise; 0 for a result that failed the check
    faults: Array  # [texts]: that of the best, as in `check`


# From prepared sources, the sentence that each is or is part of, and its place in that sentence, to
# what the model wrote, its scores and its confidences, each [sources, results].
Search = Callable[[Array, Array, Array], tuple[Array, ...]]


def translate(
    ops: Strings,
    profile: Profile,
    texts: Array,
    search: Search,
    n_best: int = 1,
    written: Sequence[Mapping[str, str] | None] | None = None,
) -> Results:
    """Translate single sentences. `written` has that argument of `steps.prepare` for each."""
    count = ops.size(texts)
    if not profile.enabled:
        sources, first = clean_each(ops, texts), ops.full([count], 0)
        found, scores, confidences = search(sources, ops.places(texts), first)
        found = ops.reshape(clean_each(ops, ops.reshape(found, [-1])), [count, n_best])
        return Results(found, scores, confidences, ops.full([count], check.NONE))

    def attempt(state: tuple[Array, Array, Results]) -> tuple[Array, Array, Results]:
        tries, rows, results = state
        faults = ops.take(results.faults, rows)
        pieces, owners = sentences.split(
            ops, profile, ops.take(texts, rows), clauses=check.is_garbled(faults)
        )
        places = ops.take(rows, owners)
        found = _once(
            ops,
            profile,
            pieces,
            ops.take(faults, owners),
            lambda sources: search(sources, places, numbered(ops, owners)),
            n_best,
            written and [written[place] for place in places],
        )
        found = joined(ops, found, owners, ops.size(rows), GUESS)
        # Of two garbled results, the one that was tried as a whole is the likelier to be of use.
        better = (found.faults == check.NONE) | (faults != check.GARBLED)
        new = (ops.select(column, better) for column in found)
        places = ops.select(rows, better)
        results = Results(*(ops.put(x, places, y) for x, y in zip(results, new, strict=True)))
        return tries + 1, ops.select(rows, found.faults != check.NONE), results

    # A loop, so that a graph holds the search only once.
    zeros = ops.full([count, n_best], 0.0)
    blank = Results(ops.full([count, n_best], ""), zeros, zeros, ops.full([count], check.NONE))
    return ops.repeat(
        lambda state: (state[0] < 2) & (ops.size(state[1]) > 0),
        attempt,
        (0, ops.places(texts), blank),
    )[2]


def _once(
    ops: Strings,
    profile: Profile,
    texts: Array,
    earlier_faults: Array,
    search: Callable[[Array], tuple[Array, ...]],
    n_best: int,
    written: Sequence[Mapping[str, str] | None] | None,
) -> Results:
    count = ops.size(texts)
    is_odd = ~steps.is_plain(ops, profile, texts) | (earlier_faults != check.NONE)

    @ops.cached
    def prepared(row: Array) -> steps.Prepared:
        tokens = written[row] if written else None
        found = steps.prepare(ops, profile, texts[row], earlier_faults[row], tokens)
        # A prefix stays as it was given.
        return found if tokens is None else found._replace(capitals=False)

    nowhere = ops.full([count], False)
    sources, has_guess, is_crowded = ops.for_each(
        ops.find(is_odd),
        lambda row: ((found := prepared(row)).text, found.has_guess, found.is_crowded),
        (texts, nowhere, nowhere),
    )
    outputs, scores, confidences = search(sources)
    outputs = clean_each(ops, ops.reshape(outputs, [-1]))
    rows = ops.places(outputs) // n_best
    [results] = ops.for_each(
        ops.find(ops.take(is_odd, rows) | ops.has(outputs, f"[{TOKENS}]")),
        lambda place: (steps.restore(ops, profile, outputs[place], prepared(place // n_best)),),
        (outputs,),
    )

    faults = ops.full([count, n_best], check.NONE)
    if profile.check:
        if profile.language_tokens:
            sources = ops.sub(sources, f"{LANGUAGE_TOKEN} ?", "")
        earlier = ops.take(earlier_faults, rows)
        faults = check.faults(ops, profile, ops.take(sources, rows), outputs, earlier)
        faults = ops.reshape(faults, [count, n_best])
        # A crowded sentence is tried in clauses, for which the tokens may be enough.
        wants_clauses = is_crowded & (earlier_faults == check.NONE)
        faults = ops.where(wants_clauses[:, None], check.GARBLED, faults)
    confidences = ops.where((has_guess | is_crowded)[:, None], GUESS * confidences, confidences)
    confidences = ops.where(faults == check.NONE, confidences, 0.0)
    return Results(ops.reshape(results, [count, n_best]), scores, confidences, faults[:, 0])


def joined(
    ops: Strings, results: Results, rows: Array, count: Array, doubt: float = 1.0
) -> Results:
    """The results of `count` texts, from those of their pieces. Each text has one piece or more.

    A text gets the mean score and the least confidence, times `doubt` if it has several pieces.
    """

    def join() -> Results:
        sizes = ops.sum_by(ops.full([ops.size(rows), 1], 1.0), rows, count)
        least = ops.min_by(results.confidences, rows, count)
        garbled = ops.any_by(check.is_garbled(results.faults), rows, count)
        changed = ops.any_by(check.has_changed_token(results.faults), rows, count)
        return Results(
            sentences.join(ops, results.texts, rows, count),
            ops.sum_by(results.scores, rows, count) / sizes,
            ops.where(sizes > 1, doubt * least, least),
            check.fault(ops, changed, garbled),
        )

    return ops.when(ops.size(rows) > count, join, results)


def sample_rows(texts: Array, sentences: Array, clauses: Array) -> Array:
    """From a piece's places, the number on which its samples depend. No neighbour has the same."""
    return texts + 1_000_003 * sentences + 500_009 * clauses


def numbered(ops: Strings, rows: Array) -> Array:
    """Each piece's place among those of its row, from 0."""
    starts = rows != ops.before(rows, -1)
    return ops.places(rows) - ops.take(ops.find(starts), ops.running_count(starts) - 1)
