"""`Corpus`: sentence pairs, made ready for a model to learn from."""

import functools
import itertools
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_transformer.data import first_weights
from keras_transformer.data.batching import Batch, Buckets, as_dataset
from keras_transformer.data.encoded_corpus import PAIRS_IN_A_SHARD, EncodedCorpus
from keras_transformer.data.rare_words import RareWords
from keras_transformer.data.synthetic_pairs import make_synthetic_pairs
from keras_transformer.data.vocabulary_size import WHOLE_WORDS, vocabulary_sizes
from keras_transformer.data.word_alignment import WordAlignment
from keras_transformer.errors import InputError
from keras_transformer.text.cleaning import Pair, clean
from keras_transformer.text.preparation import from_corpus
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    import tensorflow as tf

Transform = Callable[[Batch, np.random.Generator, int], Batch]


class Mixture(NamedTuple):
    """Corpora to stream, and what a first pass found in them. `train` holds none in memory."""

    corpora: Sequence[tuple[Iterable[Pair], float]]  # each with how often an epoch has its pairs
    sample: Sequence[Pair]  # to learn the vocabulary and the preparation from
    pairs: int  # in all corpora
    pairs_in_an_epoch: int
    held_out_sources: Set[str] = frozenset()


def in_memory(pairs: Iterable[Pair], seed: int = 0) -> Mixture:
    """Read `pairs`, of which those with a blank side are left out."""
    pairs = list(pairs)
    for number, pair in enumerate(pairs, start=1):
        if isinstance(pair, str) or [isinstance(text, str) for text in pair] != [True, True]:
            raise InputError(f"Pair {number} is not two strings. Received: {pair!r:.80}")
    cleaned = ((clean(source), clean(target)) for source, target in pairs)
    if not (usable := [pair for pair in cleaned if all(pair)]):
        raise InputError("There is no pair with text on both sides.")
    sample = random.Random(seed).sample(usable, min(len(usable), PAIRS_IN_A_SHARD))
    return Mixture([(usable, 1.0)], sample, len(usable), len(usable))


class Corpus:
    """Sentence pairs as ids, with their tokenizer, their word alignment and synthetic pairs.

    Args:
        pairs: `(source, target)` sentences.
        tokenizer: By default one is learned from the pairs.
        vocab_size: The most pieces to learn. By default it follows how varied the words are.
        batch_tokens: The most tokens on either side of a batch, padding included.
        max_seq_len: A pair with more tokens is left out, with a warning.
        synthetic_pairs: How many pairs to add for each, to teach protected spans, single words
            and typos. That needs a tokenizer with the reserved tokens, and preparation.
        preparation: What is done to text before the model. By default it follows from the pairs.
        prepare: False trains on the text as it is.
        fixed_shapes: Pad the batches to a few shapes, for XLA.
        seed: Of the order of the pairs, and of everything that is drawn.

    Attributes:
        tokenizer: Give it to the `Translator`.
        preparation: Give it to the `Translator` too, so that the model reads text as it learned to.
        steps_per_epoch: The number of batches in an epoch.
        synthetic_count: The number of synthetic pairs.
        tallies: For each corpus, how many pairs were read, kept and dropped.
        sample: The ids of the sources and the targets of up to about 100,000 of the pairs.
        encoded: All the ids, which lie in a temporary file.

    Example:
        >>> corpus = Corpus([("A dog runs.", "Ein Hund läuft.")], synthetic_pairs=0)
        >>> (source, target_in), labels = next(corpus.batches())
        >>> corpus.tokenizer.decode(labels)
        ['Ein Hund läuft.']
    """

    def __init__(
        self,
        pairs: Iterable[Pair] | Mixture,
        tokenizer: Tokenizer | None = None,
        *,
        vocab_size: int | None = None,
        batch_tokens: int = 2048,
        max_seq_len: int = 256,
        synthetic_pairs: float = 0.2,
        preparation: Preparation | None = None,
        prepare: bool = True,
        fixed_shapes: bool = False,
        seed: int = 0,
    ) -> None:
        mixture = pairs if isinstance(pairs, Mixture) else in_memory(pairs, seed)
        sample = mixture.sample
        if tokenizer is None:
            tokenizer = Tokenizer.train(
                (text for pair in sample for text in pair),
                vocab_size or vocabulary_sizes(sample, WHOLE_WORDS)[0],
                reserved_tokens=prepare and synthetic_pairs > 0,
            )
        if preparation is None:
            teaches_spans = bool(prepare and synthetic_pairs and tokenizer.reserved_ids)
            preparation = from_corpus.preparation_for(sample, teaches_spans, mixture.pairs)
        self.tokenizer = tokenizer
        self.preparation = preparation if prepare else preparation.with_options(prepare=False)

        self.encoded = EncodedCorpus(
            (),
            tokenizer,
            Buckets(batch_tokens, max_seq_len, fixed_shapes),
            expected_pairs=mixture.pairs_in_an_epoch,
            seed=seed,
            held_out_sources=mixture.held_out_sources,
        )
        rewrite = None
        if self.preparation.enabled:
            rewrite = from_corpus.rewriter(self.preparation, sample, mixture.pairs)
        self.tallies = [self.encoded.add(x, times, rewrite) for x, times in mixture.corpora]
        if mixture is not pairs:  # `train` reports on each of its corpora
            _check_lengths(self.encoded)
        self.sample = self.encoded.sample()  # without synthetic pairs

        self.synthetic_count = 0
        if synthetic_pairs and tokenizer.reserved_ids and self.preparation.enabled:
            count = round(synthetic_pairs * sum(tally.in_an_epoch for tally in self.tallies))
            made = make_synthetic_pairs(self.alignment, count, seed)
            self.synthetic_count = self.encoded.add(made).kept
        self.steps_per_epoch = self.encoded.steps_per_epoch

    @functools.cached_property
    def alignment(self) -> WordAlignment:
        """Which words translate each other, in the `sample`."""
        return WordAlignment(*self.sample, self.tokenizer)

    @property
    def target_counts(self) -> np.ndarray:
        """How often the targets of the `sample` have each id."""
        return np.bincount(self.sample[1].ids, minlength=self.tokenizer.vocab_size)

    def initialize(self, model: Any, report: Callable[[str], object] = warnings.warn) -> None:
        """Build an untrained `Transformer`, and give it first weights from which it learns sooner.

        Each embedding starts near those of its translations and of the pieces that are used like
        it. Some heads start on their neighbours, the last cross-attention starts as a copy, and the
        residual branches start small. `report` is told of each part that the model does not allow.
        """
        first_weights.create_weights(model)
        first_weights.shrink_residual_branches(model)
        for left_out in first_weights.start_from_alignment(model, self.alignment, self.sample):
            report(left_out)

    def batches(
        self,
        first_step: int = 0,
        *,
        rare_words: RareWords | None = None,
        transforms: Sequence[Transform] = (),
    ) -> Iterator[Batch]:
        """Yield `((source, target_in), labels)` as NumPy arrays, epoch after epoch without end.

        A step's batch is always the same, so `first_step` is all that it takes to resume.

        Args:
            first_step: The number of batches to skip.
            rare_words: Varies the pairs before they are batched.
            transforms: Functions `f(batch, rng, step)` that each return a batch, applied in turn.
                `rng` is a NumPy generator whose draws follow from the seed and the step.
        """
        step = first_step
        for vary in [rare_words, None] if rare_words else [None]:
            for batch in self.encoded.batches(step, vary):
                if vary and vary.has_stopped(step):
                    break
                rng = np.random.default_rng([self.encoded.seed, 3, step])
                for transform in transforms:
                    batch = _checked(transform(batch, rng, step), transform)
                yield batch
                step += 1

    def dataset(
        self, *, rare_words: RareWords | None = None, transforms: Sequence[Transform] = ()
    ) -> "tf.data.Dataset":
        """One epoch of `batches`, for `fit`. After each whole pass it holds the next epoch."""
        import tensorflow as tf

        options: dict[str, Any] = {"rare_words": rare_words, "transforms": transforms}
        if transforms:  # here their errors are plain, and not wrapped in TensorFlow's
            next(self.batches(transforms=transforms))
        first_step, count = 0, self.steps_per_epoch

        def epoch() -> Iterator[Batch]:
            nonlocal first_step
            batches = self.batches(first_step, **options)
            yield from itertools.islice(batches, count - 1)
            first_step += count
            yield next(batches)

        return as_dataset(epoch).apply(tf.data.experimental.assert_cardinality(count)).prefetch(2)


def _check_lengths(encoded: EncodedCorpus) -> None:
    too_long = f"have more than max_seq_len={encoded.buckets.max_length} tokens"
    if not encoded.kept:
        raise InputError(f"All pairs {too_long}.")
    if count := encoded.dropped.total():
        warnings.warn(f"{count:,} pairs {too_long}, and are left out.", stacklevel=3)


def _checked(batch: Any, transform: Transform) -> Batch:
    """What `transform` returned, as int32 arrays."""
    rule = f"The transform {transform!r} must return `((source, target_in), labels)`"
    try:
        (source, target_in), labels = batch
        source, target_in, labels = (np.asarray(x, "int32") for x in (source, target_in, labels))
    except (TypeError, ValueError):
        raise InputError(f"{rule}. Received: {type(batch).__name__}") from None
    if source.ndim != 2 or target_in.shape != labels.shape or len(source) != len(labels):
        shapes = source.shape, target_in.shape, labels.shape
        raise InputError(f"{rule} of shapes [batch, S], [batch, T], [batch, T]. Received: {shapes}")
    return (source, target_in), labels
