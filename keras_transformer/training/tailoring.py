"""Fitting the `tiny` and `small` recipes to a corpus and to the time that there is."""

from typing import Any

_TOKENS_A_SECOND = 3500  # of the `tiny` shape on one core


PRESETS = ("tiny", "small")


def tailor(recipe, flags, found, cores) -> dict[str, Any]:
    return {}


def first_release(preset: str, fine_tunes: bool) -> dict[str, Any]:
    """The values that a run of format 1, which stored none, had where no flag gave one."""
    values: dict[str, Any] = {"rotary": False, "made_pairs": 0.0}
    if preset in ("tiny", "small"):
        values |= {"batch_tokens": 3072}
    if preset in ("tiny", "small") and not fine_tunes:
        values |= {"dropout_rate": 0.15 if preset == "tiny" else 0.2}
    return values
