"""`Translator`: a tokenizer, a model and a search, from text to text."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError, TooLongError
from keras_transformer.files import PathLike, new_folder
from keras_transformer.generation import graphs
from keras_transformer.interop.export import export
from keras_transformer.interop.export_folder import Parts
from keras_transformer.interop.marian import load_marian
from keras_transformer.model import Transformer
from keras_transformer.text.batching import Sequences
from keras_transformer.text.cleaning import MAX_LINE_CHARACTERS, clean
from keras_transformer.text.marian_tokenizer import LANGUAGE_TOKEN
from keras_transformer.text.sentences import join_sentences, split_sentences
from keras_transformer.text.tokenizer import Tokenizer, require_list
from keras_transformer.translator import engine
from keras_transformer.translator import folder as model_folder
from keras_transformer.translator.attention_maps import AttentionMaps, attention_maps
from keras_transformer.translator.engine import TeacherForced


class Hypothesis(NamedTuple):
    """A translation and its score: its log-probability, with the length penalty."""

    text: str
    score: float


class Translator:
    """A trained `Transformer` and its `Tokenizer`.

    Attributes:
        model: The Keras model.
        tokenizer: The tokenizer.
        metadata: JSON values that are saved with the model, such as its origin and licence.
    """

    def __init__(
        self, model: Transformer, tokenizer: Tokenizer, metadata: dict[str, Any] | None = None
    ) -> None:
        sizes = model.encoder.embedding.vocab_size, model.output_projection.vocab_size
        if {*sizes} != {tokenizer.vocab_size} or model.pad_id != tokenizer.pad_id:
            raise InputError(
                f"The tokenizer has {tokenizer.vocab_size} ids and pad_id={tokenizer.pad_id}, but "
                f"the model has {sizes[0]} and {sizes[1]} ids and pad_id={model.pad_id}."
            )
        graphs.build(model)
        self.model, self.tokenizer, self.metadata = model, tokenizer, metadata or {}

    @classmethod
    def load(cls, folder: PathLike, custom_objects: dict[str, Any] | None = None) -> Self:
        """Open a model folder. Import your own layer classes first, or pass them by name."""
        return cls(*model_folder.read(folder, custom_objects))

    @classmethod
    def from_marian(cls, name_or_folder: PathLike) -> Self:
        """Convert an OPUS-MT model, given by its Hugging Face name or as a local folder."""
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
        export(Parts(self.model, self.tokenizer, self.metadata), folder, format, **options)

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
        return engine.teacher_forced(self.model, self.tokenizer, source_ids, target_ids)

    def attention(self, text: str, target: str | None = None, **options: Any) -> AttentionMaps:
        """The attention weights of `text` and `target`, which is its translation by default."""
        _check_texts([text] if target is None else [text, target])
        if not clean(text):
            raise InputError("There is no text to show the attention of.")
        source = self._encode([text])
        if target is None:
            chosen = DecodingOptions.for_translation(**options)
            found = engine.search(self.model, self.tokenizer, {"source": source}, [0], chosen, True)
            target_ids = found[0][0][0]
        else:
            target_ids = self._encode([target], target=True).ids.tolist()
        return attention_maps(self.model, self.tokenizer, source.ids.tolist(), target_ids)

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
        found = engine.search(self.model, self.tokenizer, sequences, rows, options, with_scores)
        decoded = iter(self.tokenizer.decode(ids for row in found for ids, _ in row))
        return [[Hypothesis(clean(next(decoded)), score) for _, score in row] for row in found]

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


def _check_texts(texts: Sequence[str], first_number: int = 1) -> None:
    require_list(texts)
    for number, text in enumerate(texts, start=first_number):
        if not isinstance(text, str):
            raise TypeError(f"Text {number} is not a string but {type(text).__name__}.")
        if len(text) > MAX_LINE_CHARACTERS:  # even counting its tokens would take long
            raise InputError(
                f"Line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters."
            )
