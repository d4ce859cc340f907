"""The controls of decoding, and the combinations of them that make sense."""

import dataclasses
import functools
import math
import numbers
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self

import numpy as np

from keras_transformer.errors import InputError

MAX_BEAM_SIZE = 4096
_NO_LIMIT = 2**31 - 1

# (ids [hypotheses, tokens so far], logits [hypotheses, vocabulary]) -> logits, all as tensors
LogitsProcessor = Callable[[Any, Any], Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodingOptions:
    """How to search. `generate`, `Translator.translate` and `Translator.export` take these by name.

    Attributes:
        beam_size: Hypotheses kept for each sentence. 1 is greedy search.
        n_best: Results for each sentence: at most `beam_size`, or any number of samples.
        length_penalty: A result's score is its log-probability over `length ** length_penalty`,
            where the length counts the end token. Higher favours longer results.
        early_stop: End a beam search when no live hypothesis could win within a few more tokens.
            Off, it goes on until none could win at any length, which takes longer and seldom
            changes the result. It is on by default in `Translator`, and off in `generate`.
        min_length: Tokens that must come before the end token.
        max_length: The most tokens to produce. By default twice the source's length plus ten, and
            never more than the model has positions for.
        sample: Draw each token from the model's distribution instead of searching.
        temperature: Divides the logits before a draw.
        top_k: Draw among this many of the likeliest tokens.
        top_p: Draw among the fewest likeliest tokens that together have this probability.
        seed: Makes the draws repeatable.
        repetition_penalty: Above 1, divides the positive and multiplies the negative logits of
            tokens that are already in the output.
        no_repeat_ngram_size: No run of this many tokens may occur twice. 0 is off.
        eos_id: One or more tokens that end a result. A `Translator` adds its tokenizer's own.
        logits_processor: A rule of your own, `f(ids, logits) -> logits` in tensors. It gets each
            hypothesis's tokens so far, from the start token on, and the logits of the next one.
            -inf bans a token. Probabilities and scores are those of the logits that it returns.
            It comes after the repetition penalty and before the other controls, and does not apply
            to a prefix or a prompt. A sentence with no token left gets no ids and a score of -inf.
        shortlist: The ids of the only tokens to consider beside the end token, as
            `Translator.make_shortlist` finds them. Probabilities are then shares of their sum.
        use_cache: Keep keys and values between steps. Off, each step reads the whole output again.
        jit_compile: Compile the search with XLA, once for each power of two of the batch size and
            of the length. That takes seconds, and then halves the wait for a single sentence.
            Unless it is False, a `Translator` of the shipped layers does so in the background.
    """

    beam_size: int = 1
    n_best: int = 1
    length_penalty: float = 1.0
    early_stop: bool = False
    min_length: int = 1
    max_length: int | None = None
    sample: bool = False
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    eos_id: int | Collection[int] | None = None
    logits_processor: LogitsProcessor | None = None
    shortlist: Collection[int] | None = dataclasses.field(default=None, repr=False)
    use_cache: bool = True
    jit_compile: bool | None = None

    def __post_init__(self) -> None:
        for name, least in _LEAST_INTEGER.items():
            value = getattr(self, name)
            if value is None and getattr(DecodingOptions, name) is None:
                continue
            if not isinstance(value, numbers.Integral) or not least <= int(value) < 2**31:
                raise InputError(f"{name} must be an integer from {least} to 2**31, not {value!r}.")
            object.__setattr__(self, name, int(value))
        if self.shortlist is not None:  # a key of the traced graphs, so it must not change
            check: Any = _remembered_ids if type(self.shortlist) is frozenset else _token_ids
            object.__setattr__(self, "shortlist", check(self.shortlist))
        if self.eos_id is not None:
            object.__setattr__(self, "eos_id", _end_ids(self.eos_id))
        draws = self.temperature != 1 or (self.top_k, self.top_p, self.seed) != (None, None, None)
        rules = {
            f"beam_size and n_best are at most {MAX_BEAM_SIZE}": (
                max(self.beam_size, self.n_best) <= MAX_BEAM_SIZE
            ),
            "length_penalty must be 0 or more": 0 <= self.length_penalty < math.inf,
            "temperature must be above 0": 0 < self.temperature < math.inf,
            "repetition_penalty must be above 0": 0 < self.repetition_penalty < math.inf,
            "top_p must be above 0 and at most 1": self.top_p is None or 0 < self.top_p <= 1,
            "min_length cannot exceed max_length": self.min_length <= (self.max_length or math.inf),
            "sampling has no beam, so beam_size must be 1": not self.sample or self.beam_size == 1,
            "temperature, top_k, top_p and seed need sample=True (--sample)": self.sample
            or not draws,
            "n_best cannot exceed beam_size": self.sample or self.n_best <= self.beam_size,
            "jit_compile needs the cache, and cannot sample": (
                not self.jit_compile or (self.use_cache and not self.sample)
            ),
            "logits_processor must be a function of (ids, logits)": (
                self.logits_processor is None or callable(self.logits_processor)
            ),
            "jit_compile needs fixed shapes, so it takes no logits_processor": (
                not self.jit_compile or self.logits_processor is None
            ),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            given = ", ".join(f"{name}={value}" for name, value in self.changed().items())
            raise InputError(f"{'; '.join(broken)}. Received: {given}")

    @classmethod
    def for_translation(cls, **options: Any) -> "DecodingOptions":
        """These options. Unless they say otherwise, a beam of 4 (or `n_best`) that stops early."""
        if options.get("beam_size") is None:
            options["beam_size"] = 1 if options.get("sample") else max(4, options.get("n_best", 1))
        if (early_stop := options.pop("early_stop", None)) is None:
            early_stop = options["beam_size"] != 1
        # Added after the check, so that an error does not quote what the caller never gave.
        return dataclasses.replace(cls(**options), early_stop=early_stop)

    def by_default_among(self, shortlist: Collection[int] | None) -> "DecodingOptions":
        """These options with a model's `shortlist`, unless they have their own or a processor.

        A processor may ask for any token, and must not find it missing.
        """
        if shortlist is None or self.shortlist is not None or self.logits_processor is not None:
            return self
        return dataclasses.replace(self, shortlist=shortlist)

    @property
    def end_ids(self) -> tuple[int, ...]:
        """`eos_id`, however it was given."""
        return self.eos_id or ()  # type: ignore[return-value]

    def without_numbers(self) -> "DecodingOptions":
        """Options that are equal for all who need the same graph: a control is only on or off."""
        return dataclasses.replace(
            self,
            min_length=1,
            max_length=None,
            top_k=None,
            no_repeat_ngram_size=min(self.no_repeat_ngram_size, 1),
            length_penalty=1.0,
            repetition_penalty=1.0 if self.repetition_penalty == 1 else 2.0,
            temperature=1.0,
            top_p=None if self.top_k is None and self.top_p is None else 1.0,
        )

    def output_limit(self, positions: int) -> int:
        """The most tokens that any result can have, from a model with this many positions."""
        return min(self.max_length or positions, positions)

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults, without the long shortlist."""
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr}
        return {name: v for name, v in values.items() if v != getattr(DecodingOptions, name)}


class Numbers(NamedTuple):
    """The numbers among the options. They are inputs of a graph, so that one serves them all.

    They are NumPy scalars in an export, and else tensors. The options say which are in use.
    """

    min_length: Any
    max_length: Any  # 0 leaves the limit to the search
    top_k: Any
    no_repeat_ngram_size: Any
    length_penalty: Any
    repetition_penalty: Any
    temperature: Any
    top_p: Any

    @classmethod
    def of(cls, options: DecodingOptions) -> Self:
        """Those of `options`."""
        return cls(
            min_length=np.int32(options.min_length),
            max_length=np.int32(options.max_length or 0),
            top_k=np.int32(options.top_k or _NO_LIMIT),
            no_repeat_ngram_size=np.int32(options.no_repeat_ngram_size),
            length_penalty=np.float32(options.length_penalty),
            repetition_penalty=np.float32(options.repetition_penalty),
            temperature=np.float64(options.temperature),
            top_p=np.float64(options.top_p or 1),
        )


def _end_ids(eos_id: Any) -> tuple[int, ...] | None:
    """In the order given, since the first may serve as padding."""
    try:
        is_one = getattr(eos_id, "shape", None) == () or not hasattr(eos_id, "__iter__")
        return tuple(dict.fromkeys(map(operator.index, [eos_id] if is_one else eos_id))) or None
    except TypeError:
        raise InputError(f"eos_id is a token id or a list of them, not {eos_id!r}.") from None


def _token_ids(shortlist: Any) -> frozenset[int]:
    try:
        ids = frozenset(map(operator.index, shortlist))
    except TypeError:
        raise InputError(
            "A shortlist holds token ids. `Translator.make_shortlist` finds those of a text."
        ) from None
    if not ids:
        raise InputError("shortlist is empty. Leave it out to consider every token.")
    # The same object where possible: finding an equal one in a cache compares every id.
    is_plain = type(shortlist) is frozenset and all(type(token) is int for token in shortlist)
    return shortlist if is_plain else ids


# Options are copied several times for a translation, and each check would take 0.3 ms.
_remembered_ids = functools.lru_cache(8)(_token_ids)

_LEAST_INTEGER = {
    "beam_size": 1,
    "n_best": 1,
    "min_length": 0,
    "max_length": 1,
    "top_k": 1,
    "seed": 0,
    "no_repeat_ngram_size": 0,
}
