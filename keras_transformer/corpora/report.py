"""What a user is told about a corpus."""

from collections.abc import Iterator

from keras_transformer.corpora.inspection import IN_VALIDATION, Inspection
from keras_transformer.corpora.pairs import Pairs
from keras_transformer.data.encoded_corpus import Tally

_SHIFTS_TO_NAME = 5


def corpus_report(tally: Tally) -> str:
    """One line: the pairs read, kept and dropped, by reason."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in tally.dropped.items())
    report = f"{tally.read:,} pairs read, {tally.kept:,} kept, {tally.dropped.total():,} dropped"
    return f"{report} ({reasons})" if reasons else report


def findings(pairs: Pairs, inspection: Inspection, cleans: bool) -> Iterator[str]:
    """The lines that say what looks wrong in `pairs`, and where."""
    if not inspection.counts:
        return
    # In a table or a memory, the number of a pair is not that of its line.
    unit = "pair" if pairs.notes else "line"
    yield "Doubtful pairs, which " + (
        "--clean drops:" if cleans else "stay unless you give --clean:"
    )
    for fault, count in inspection.counts.items():
        text = f"    {count:,} {fault}, the first at {unit} {inspection.first_lines[fault]}"
        if fault == IN_VALIDATION:
            text += f" ({len(inspection.leaked):,} of the {len(inspection.validation):,} there)"
        yield text
    for first, last, offset in inspection.shifts[:_SHIFTS_TO_NAME]:
        how = "the sources and the targets do not match in length"
        if offset:
            how = f"each source fits the target {abs(offset)} {unit}{'s' * (abs(offset) > 1)} "
            how += "below it" if offset > 0 else "above it"
        yield (
            f"Warning: {pairs.name}: the sides seem shifted against each other from about {unit} "
            f"{first} to {unit} {last}: {how}."
        )
    if (more := len(inspection.shifts) - _SHIFTS_TO_NAME) > 0:
        yield f"Warning: so do {more:,} more, up to {unit} {inspection.shifts[-1].stop}."
