"""`Translator`: a tokenizer, a model and a search, from text to text."""

import concurrent.futures
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from keras_transformer import generation, model_folder
from keras_transformer.attention_maps import AttentionMaps, attention_maps
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError, TooLongError
from keras_transformer.files import PathLike, new_folder
from keras_transformer.runtime import usable_cores
from keras_transformer.search_graph import Search
from keras_transformer.text.batching import Sequences
from keras_transformer.text.lines import MAX_LINE_CHARACTERS, clean
from keras_transformer.text.marian_tokenizer import LANGUAGE_TOKEN
from keras_transformer.text.sentences import join_sentences, split_sentences
from keras_transformer.text.tokenizer import Tokenizer, require_list
from keras_transformer.token_scores import score_tokens

BATCH_TOKENS = 4096  # source tokens in a batch, times the beam
LEAST_BATCH_TOKENS = 512  # below this, a batch of its own costs more than another core gains


class Hypothesis(NamedTuple):
    """A translation and its score: its log-probability, with the length penalty."""

    text: str
    score: float


class TeacherForced(NamedTuple):
    """For each pair: the target's log-probability, its top-ranked tokens, and all its tokens."""

    log_probabilities: np.ndarray
    correct: np.ndarray
    lengths: np.ndarray


class Translator:
    """A trained `Transformer` and its `Tokenizer`.

    Attributes:
        model: The Keras model.
        tokenizer: The tokenizer.
        metadata: JSON values that are saved with the model, such as its origin and licence.
    """

    def __init__(
        self, model: Any, tokenizer: Tokenizer, metadata: dict[str, Any] | None = None
    ) -> None:
        sizes = model.encoder.embedding.vocab_size, model.output_projection.vocab_size
        if {*sizes} != {tokenizer.vocab_size} or model.pad_id != tokenizer.pad_id:
            raise InputError(
                f"The tokenizer has {tokenizer.vocab_size} ids and pad_id={tokenizer.pad_id}, but "
                f"the model has {sizes[0]} and {sizes[1]} ids and pad_id={model.pad_id}."
            )
        generation.build(model)
        self.model, self.tokenizer, self.metadata = model, tokenizer, metadata or {}

    @classmethod
    def load(cls, folder: PathLike, custom_objects: dict[str, Any] | None = None) -> Self:
        """Open a model folder. Import your own layer classes first, or pass them by name."""
        return cls(*model_folder.read(folder, custom_objects))

    @classmethod
    def from_marian(cls, name_or_folder: PathLike) -> Self:
        """Convert an OPUS-MT model, given by its Hugging Face name or as a local folder."""
        from keras_transformer.interop.marian import load_marian

        return cls(*load_marian(name_or_folder))

    def save(self, folder: PathLike) -> None:
        """Write a model folder. `folder` must be absent or empty."""
        with new_folder(folder) as temporary:
            model_folder.write(temporary, self.model, self.tokenizer, self.metadata)

    def export(self, folder: PathLike, format: str = "savedmodel", **options: Any) -> None:
        """Write the translator for another runtime: "savedmodel", "ctranslate2" or "litert".

        A SavedModel takes decoding options, `version` and `ids_only`. The others take `quantize`,
        and LiteRT also `max_source_length` and `max_length`.
        """
        from keras_transformer.interop.export import export

        export(self, folder, format, **options)

    def translate(
        self,
        texts: Sequence[str],
        beam_size: int | None = None,
        *,
        prefixes: Sequence[str] | None = None,
        split_sentences: bool = False,
        language: str = "en",
        first_row: int = 0,
        **options: Any,
    ) -> list[str]:
        """Translate each text, in the order given. A blank text gives an empty string.

        Args:
            texts: The sentences.
            beam_size: 4 by default, and 1 when sampling.
            prefixes: For each text, whole words that its translation must start with.
            split_sentences: Treat each text as a paragraph, and translate its sentences one by one.
            language: The source language's code, for the sentence splitter's abbreviations.
            first_row: The place of `texts[0]` in a longer stream. With a seed, a sentence's sample
                depends on its place, so a stream gives the same text however it is cut up.
            **options: The fields of `DecodingOptions`.

        Raises:
            TooLongError: A sentence has more tokens than the model has positions.
        """
        chosen = DecodingOptions.for_translation(beam_size=beam_size, **options)
        if chosen.n_best != 1:
            raise InputError(
                "`translate` gives one text for each sentence. Use `translate_n_best`."
            )
        _check_texts(texts)
        if not split_sentences:
            rows = range(first_row, first_row + len(texts))
            found = self._search(texts, rows, prefixes, chosen, with_scores=False)
            return [hypotheses[0].text for hypotheses in found]
        if prefixes is not None:
            raise InputError("A prefix cannot be combined with sentence splitting.")
        return self._translate_paragraphs(texts, language, first_row, chosen)

    def translate_n_best(
        self,
        texts: Sequence[str],
        n_best: int = 4,
        *,
        prefixes: Sequence[str] | None = None,
        first_row: int = 0,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """Like `translate`, with up to `n_best` scored translations of each text, best first."""
        chosen = DecodingOptions.for_translation(n_best=n_best, **options)
        _check_texts(texts)
        rows = range(first_row, first_row + len(texts))
        return self._search(texts, rows, prefixes, chosen, with_scores=True)

    def make_shortlist(self, targets: Iterable[str]) -> frozenset[int]:
        """The tokens that occur in `targets`, sentences of the target language, as a `shortlist`.

        A search that considers only those is faster, and can write no others. Each new shortlist
        traces a graph, which the model keeps, so make one and reuse it.
        """
        require_list(targets)
        tokens: set[int] = set()
        stream, done = iter(targets), 0
        while chunk := list(islice(stream, 4096)):
            _check_texts(chunk, first_number=done + 1)
            done += len(chunk)
            tokens.update(*self.tokenizer.encode([clean(text) for text in chunk], target=True))
        return frozenset(tokens - {self.tokenizer.eos_id, self.tokenizer.unk_id})

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        """The natural log-probability of each target given its source, with its end token."""
        return self.teacher_forced(sources, targets).log_probabilities.tolist()

    def teacher_forced(self, sources: Sequence[str], targets: Sequence[str]) -> TeacherForced:
        """How well the model predicts each target when it is fed the true previous tokens."""
        _check_texts(sources)
        _check_texts(targets)
        source_ids, target_ids = self._encode(sources), self._encode(targets, target=True)
        if len(sources) != len(targets):
            raise InputError(f"There are {len(sources)} sources but {len(targets)} targets.")
        totals, pad_id = np.zeros((len(sources), 3)), self.tokenizer.pad_id
        lengths = np.maximum(source_ids.lengths, target_ids.lengths)
        for rows in _by_length(lengths, np.arange(len(sources)), 1024):
            batch = (ids.select(rows).padded(pad_id) for ids in (source_ids, target_ids))
            totals[rows] = self._teacher_forced_graph(*batch)
        return TeacherForced(*totals.T)

    def attention(self, text: str, target: str | None = None, **options: Any) -> AttentionMaps:
        """The attention weights of `text` and `target`, which is its translation by default."""
        _check_texts([text] if target is None else [text, target])
        if not clean(text):
            raise InputError("There is no text to show the attention of.")
        source_ids = self._encode([text]).ids.tolist()
        if target is None:
            chosen = DecodingOptions.for_translation(**options)
            inputs = {"source": tf.constant([source_ids])}
            inputs |= generation.sampling_inputs(chosen, tf.constant([0]))
            found = generation.run(self.model, plan_search(self, chosen), inputs).ids.numpy()[0, 0]
            target_ids = found[found != self.tokenizer.pad_id].tolist()
        else:
            target_ids = self._encode([target], target=True).ids.tolist()
        return attention_maps(self.model, self.tokenizer, source_ids, target_ids)

    def _encode(self, texts: Sequence[str], target: bool = False) -> Sequences:
        ids = Sequences.of(self.tokenizer.encode([clean(text) for text in texts], target=target))
        for index in np.flatnonzero(ids.lengths > self.model.max_seq_len):
            side = "target" if target else "source"
            raise TooLongError(int(index), int(ids.lengths[index]), self.model.max_seq_len, side)
        return ids

    def _encode_prefixes(self, prefixes: Sequence[str], count: int, limit: int) -> Sequences:
        require_list(prefixes)
        if len(prefixes) != count:
            raise InputError(f"There are {count} texts but {len(prefixes)} prefixes.")
        rows = self.tokenizer.encode([clean(prefix) for prefix in prefixes], target=True)
        ids = Sequences.of([row[:-1] for row in rows])
        if (longest := ids.lengths.max(initial=0)) > limit:
            raise InputError(f"A prefix has {longest} tokens, but the output at most {limit}.")
        return ids

    def _search(
        self,
        texts: Sequence[str],
        rows: Sequence[int],
        prefixes: Sequence[str] | None,
        options: DecodingOptions,
        with_scores: bool,
    ) -> list[list[Hypothesis]]:
        sequences = {"source": self._encode(texts)}
        if prefixes is not None:
            limit = options.output_limit(self.model.max_seq_len)
            sequences["prefix"] = self._encode_prefixes(prefixes, len(texts), limit)
        search = plan_search(self, options, with_scores=with_scores or options.beam_size > 1)
        results = [[Hypothesis("", 0.0)] for _ in range(len(texts))]
        places = np.asarray(rows, np.int64).astype(np.int32)

        def translate_batch(batch: np.ndarray) -> None:
            inputs = {
                n: s.select(batch).padded(self.tokenizer.pad_id) for n, s in sequences.items()
            }
            inputs |= generation.sampling_inputs(options, places[batch])
            ids, scores = (x.numpy() for x in generation.run(self.model, search, inputs))
            ids = ids.reshape(-1, ids.shape[2])
            real = ids != self.tokenizer.pad_id  # most of the width is padding
            tokens = iter(ids[real].tolist())
            decoded = iter(self.tokenizer.decode([[*islice(tokens, n)] for n in real.sum(axis=1)]))
            for index, row in zip(batch, scores.tolist(), strict=True):
                found = [Hypothesis(clean(next(decoded)), score) for score in row]
                results[index] = found[:1] + [other for other in found[1:] if other.score > -np.inf]

        lengths = sequences["source"].lengths
        width, threads = max(options.beam_size, options.n_best), min(usable_cores(), 8)
        shares = 1 if search.fixed_shapes else threads  # XLA compiles for each size of batch
        batches = list(
            _by_length(width * lengths, np.flatnonzero(lengths > 1), BATCH_TOKENS, shares)
        )
        if len(batches) == 1:
            translate_batch(batches[0])
        else:  # the operations of one step are too small to keep every core busy
            with concurrent.futures.ThreadPoolExecutor(threads) as pool:
                list(pool.map(translate_batch, batches))
        return results

    def _translate_paragraphs(
        self, texts: Sequence[str], language: str, first_row: int, options: DecodingOptions
    ) -> list[str]:
        paragraphs = []
        for text in map(clean, texts):  # each sentence needs the paragraph's >>deu<<, if it has one
            token = "".join(re.findall(LANGUAGE_TOKEN, text))
            sentences = split_sentences(text.removeprefix(token), language)
            paragraphs.append([f"{token} {sentence}" for sentence in sentences])
        places = [(i, j) for i, sentences in enumerate(paragraphs) for j in range(len(sentences))]
        rows = [first_row + i + j * 1_000_003 for i, j in places]
        try:
            found = self._search([paragraphs[i][j] for i, j in places], rows, None, options, False)
        except TooLongError as error:
            raise TooLongError(places[error.index][0], error.length, error.limit) from None
        for (i, j), hypotheses in zip(places, found, strict=True):
            paragraphs[i][j] = hypotheses[0].text
        return [join_sentences(sentences) for sentences in paragraphs]

    @functools.cached_property
    def _teacher_forced_graph(self) -> Any:
        def totals(source: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            start = self.tokenizer.bos_id
            logits = self.model(
                (source, tf.pad(labels[:, :-1], [[0, 0], [1, 0]], constant_values=start))
            )
            log_probability, is_top = score_tokens(labels, logits)
            real = tf.cast(labels != self.tokenizer.pad_id, tf.float32)
            columns = [log_probability * real, tf.cast(is_top, tf.float32) * real, real]
            return tf.reduce_sum(tf.stack(columns, axis=2), axis=1)

        ids = tf.TensorSpec([None, None], tf.int32)
        return tf.function(totals, input_signature=[ids, ids], autograph=False)


def plan_search(translator: Translator, options: DecodingOptions, **settings: bool) -> Search:
    """The search that `translator` runs with these options. The exports run it too."""
    tokens = translator.tokenizer
    return generation.plan_search(
        translator.model, options, tokens.bos_id, tokens.eos_id, [tokens.unk_id], **settings
    )


def _check_texts(texts: Sequence[str], first_number: int = 1) -> None:
    require_list(texts)
    for number, text in enumerate(texts, start=first_number):
        if not isinstance(text, str):
            raise TypeError(f"Text {number} is not a string but {type(text).__name__}.")
        if len(text) > MAX_LINE_CHARACTERS:  # even counting its tokens would take long
            raise InputError(
                f"Line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters."
            )


def _by_length(
    lengths: np.ndarray, rows: np.ndarray, budget: int, threads: int = 1
) -> Iterator[np.ndarray]:
    """Cut `rows`, longest first, into batches of at most `budget` tokens with padding.

    No batch takes more than one thread's share of what is left, so the threads end together.
    """
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    left = int(lengths[rows].sum())
    while len(rows):
        share = budget if threads == 1 else max(LEAST_BATCH_TOKENS, left // threads)
        size = max(1, min(budget, share) // lengths[rows[0]])
        left -= lengths[rows[:size]].sum()
        yield rows[:size]
        rows = rows[size:]
