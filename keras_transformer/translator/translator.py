"""`Translator`: a tokenizer, a model and a search, from text to text.

What needs TensorFlow is imported where it is used, so that a CTranslate2 export opens without it.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keras_transformer.corpora.glossary import read_glossary
from keras_transformer.data.batching import Sequences
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError, TooLongError
from keras_transformer.files import PathLike, new_folder
from keras_transformer.text.cleaning import clean
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.strings import PYTHON
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.translator import ctranslate2_folder, shortlists, stored
from keras_transformer.translator.engine import Engine, TeacherForced
from keras_transformer.translator.texts import (
    Hypothesis,
    Rated,
    Result,
    TextHandling,
    check_texts,
)

if TYPE_CHECKING:
    from keras_transformer.interop.export_folder import Parts
    from keras_transformer.model import Transformer
    from keras_transformer.translator.attention_maps import AttentionMaps


class Translator:
    """A trained `Transformer` and its `Tokenizer`, or a CTranslate2 export of them.

    Attributes:
        tokenizer: The tokenizer.
        metadata: JSON values that are saved with the model, such as its origin and licence.
        preparation: What is done to text before the model and undone after. By default it follows
            from the vocabulary.
    """

    def __init__(
        self,
        model: "Transformer | Engine",
        tokenizer: Tokenizer,
        metadata: dict[str, Any] | None = None,
        preparation: Preparation | None = None,
        shortlist: frozenset[int] | None = None,
    ) -> None:
        self._model, self.tokenizer, self.metadata = model, tokenizer, metadata or {}
        _ = self.engine  # refuse a tokenizer that does not fit the model
        self.preparation = preparation or Preparation.for_vocabulary(
            tokenizer.vocabulary, tokenizer.source_prefix
        )
        self.shortlist = shortlist

    @property
    def shortlist(self) -> frozenset[int] | None:
        """The tokens that a search considers if it is given no shortlist and no prefix.

        None is all. `train` leaves out the source language's words, which saves time. A shortlist
        holds for the weights that the model had when it was set, and is None once they change.
        """
        return self._shortlist.tokens_for(self._model) if self._shortlist else None

    @shortlist.setter
    def shortlist(self, tokens: frozenset[int] | None) -> None:
        self._shortlist = None if tokens is None else shortlists.Shortlist(tokens, self.model)

    @property
    def model(self) -> "Transformer":
        """The Keras model. A CTranslate2 export has none."""
        if isinstance(self._model, Engine):
            raise InputError(
                "A CTranslate2 export only translates and scores. To train, save, export or show "
                "attention, use the model folder that it was exported from."
            )
        return self._model

    @model.setter
    def model(self, model: "Transformer") -> None:
        self._model = model

    @property
    def engine(self) -> Engine:
        """What runs the model. Its `name` is "keras" or "ctranslate2"."""
        if isinstance(self._model, Engine):
            return self._model
        from keras_transformer.translator.keras_engine import KerasEngine

        return KerasEngine(self._model, self.tokenizer)

    @property
    def max_seq_len(self) -> int:
        """The most tokens that a sentence or its translation can have."""
        return self._model.max_seq_len

    @classmethod
    def load(cls, folder: PathLike, custom_objects: dict[str, Any] | None = None) -> Self:
        """Open a model folder or, without importing TensorFlow, a CTranslate2 export.

        Import your own layer classes first, or pass them by name.
        """
        if stored.engine_for(Path(folder)) == "ctranslate2":
            return cls(*ctranslate2_folder.read(Path(folder)))
        from keras_transformer.translator import folder as model_folder

        return cls(*model_folder.read(folder, custom_objects))

    @classmethod
    def from_pretrained(cls, name_or_folder: PathLike, *, source_prefix: str | None = None) -> Self:
        """Convert a Marian or T5 model, given by its Hugging Face name or as a local folder.

        `source_prefix` goes before each source, as T5's "translate English to German: " does.
        """
        from keras_transformer.interop.pretrained import load_pretrained

        return cls(*load_pretrained(name_or_folder, source_prefix))

    def save(self, folder: PathLike) -> None:
        """Write a model folder. `folder` must be absent or empty."""
        parts = self.parts()
        from keras_transformer.translator import folder as model_folder

        with new_folder(folder) as temporary:
            model_folder.write(temporary, parts)

    def parts(self) -> "Parts":
        """All that a model folder or an export is made from."""
        model = self.model
        from keras_transformer.interop.export_folder import Parts

        return Parts(model, self.tokenizer, self.metadata, self.preparation, self.shortlist)

    def export(self, folder: PathLike, format: str = "savedmodel", **options: Any) -> None:
        """Write the translator for another runtime: "savedmodel", "ctranslate2" or "litert".

        All take `glossary`, `protect`, `prepare` and `split_sentences`, as `translate` does. A
        SavedModel also takes decoding options, `version` and `ids_only`. The others take
        `quantize`, and LiteRT also `max_source_length` and `max_length`.
        """
        rules, split = self._take_preparation(options), options.pop("split_sentences", None)
        if split and not rules.enabled:
            raise InputError("An export splits sentences as part of preparing text, which is off.")
        if split is not None:
            rules = rules.changed(split_sentences=split)
        parts = self.parts()._replace(preparation=rules)
        from keras_transformer.interop.export import export

        export(parts, folder, format, **options)

    def translate(
        self,
        texts: Sequence[str],
        beam_size: int | None = None,
        *,
        prefixes: Sequence[str] | None = None,
        split_sentences: bool | None = None,
        language: str | None = None,
        first_row: int = 0,
        glossary: Mapping[str, str] | PathLike | None = None,
        protect: Sequence[str] = (),
        prepare: bool | None = None,
        too_long: str = "stop",
        on_failure: Callable[[list[int]], object] | None = None,
        **options: Any,
    ) -> list[str]:
        """Translate each text, in the order given. A blank text gives an empty string.

        Each result is checked for changed numbers, loops and its length, and retried if it fails.

        Args:
            texts: The sentences.
            beam_size: 4 by default, and 1 when sampling.
            prefixes: For each text, whole words that its translation must start with.
            split_sentences: Translate a text sentence by sentence. By default it is, unless the
                corpus's own lines mostly have several, or `prepare` is off.
            language: A language's code. sentencex then splits, with that one's abbreviations.
            first_row: The place of `texts[0]` in a longer stream. With a seed, a sentence's sample
                depends on its place, so a stream gives the same text however it is cut up.
            glossary: Terms and the translations that they must get, or a file of two columns.
            protect: Further patterns, in RE2's syntax, of spans that must come out unchanged.
            prepare: False gives the model each text as it is, and returns what it writes.
            too_long: What to do with a sentence of more tokens than the model has positions:
                "stop", "split" it into pieces, or "copy" it untranslated. The last two warn.
            on_failure: Gets the rows of the texts that still fail the check. By default a
                `FailedCheckWarning` names them.
            **options: The fields of `DecodingOptions`.

        Raises:
            TooLongError: There is such a sentence, and `too_long` is "stop".
        """
        chosen = DecodingOptions.for_translation(beam_size=beam_size, **options)
        if chosen.n_best != 1:
            raise InputError(
                "`translate` gives one text for each sentence. Use `translate_n_best`."
            )
        rules = {"glossary": glossary, "protect": protect, "prepare": prepare}
        preparation = self._take_preparation(options | rules)
        handling = TextHandling(
            preparation,
            self._count_tokens,
            self.max_seq_len,
            prefixes=prefixes,
            split_sentences=split_sentences,
            language=language,
            first_row=first_row,
            too_long=too_long,
            on_failure=on_failure,
        )
        return [best.text for best, *_ in self._translate(texts, handling, chosen, False)]

    def translate_n_best(
        self, texts: Sequence[str], n_best: int = 4, **options: Any
    ) -> list[list[Hypothesis]]:
        """Like `translate`, with up to `n_best` scored translations of each text, best first."""
        handling = self._take_handling(options)
        chosen = DecodingOptions.for_translation(n_best=n_best, **options)
        found = self._translate(texts, handling, chosen, True)
        return [[Hypothesis(x.text, x.score) for x in results] for results in found]

    def translate_with_confidence(self, texts: Sequence[str], **options: Any) -> list[Rated]:
        """Like `translate`, with a confidence from 0 to 1 for each text, by which to rank them.

        It is the geometric mean of the probabilities of the translation's tokens, and half that
        where a word was copied on a guess. A text of several sentences gets its lowest, and one
        that needs no model 1. One that fails the check, or is copied for its length, gets 0.
        """
        handling = self._take_handling(options)
        chosen = DecodingOptions.for_translation(**options)
        if chosen.n_best != 1:
            raise InputError("A confidence is that of the best translation, so n_best must be 1.")
        return [
            Rated(x.text, x.confidence) for [x] in self._translate(texts, handling, chosen, True)
        ]

    def too_long(self, texts: Sequence[str], **options: Any) -> list[int]:
        """The indices of the texts at which `translate`, with the same options, would stop."""

        def measure(sources: list[str], *_: Any) -> list[list[Result]]:
            self._encode(sources)
            return [[Result(source, 0.0, 0.0)] for source in sources]

        options |= {"too_long": "stop", "on_failure": lambda rows: None}
        try:
            self._take_handling(options).translate(texts, measure, 1)
        except TooLongError as error:
            return [error.index, *error.others]
        return []

    def make_shortlist(self, targets: Iterable[str]) -> frozenset[int]:
        """The tokens that occur in `targets`, sentences of the target language, as a `shortlist`.

        A search that considers only those is faster, and can write no others. Each new shortlist
        traces a graph, which takes seconds, so make one and reuse it.
        """
        return shortlists.make_shortlist(self.tokenizer, targets)

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        """The natural log-probability of each target given its source, with its end token."""
        return self.teacher_forced(sources, targets).log_probabilities.tolist()

    def teacher_forced(self, sources: Sequence[str], targets: Sequence[str]) -> TeacherForced:
        """How well the model predicts each target when it is fed the true previous tokens."""
        check_texts(sources)
        check_texts(targets)
        source_ids, target_ids = (
            self._encode(self._normalized(sources)),
            self._encode(targets, target=True),
        )
        if len(sources) != len(targets):
            raise InputError(f"There are {len(sources)} sources but {len(targets)} targets.")
        return self.engine.teacher_forced(source_ids, target_ids)

    def attention(self, text: str, target: str | None = None, **options: Any) -> "AttentionMaps":
        """The attention weights of `text` and `target`, which is its translation by default."""
        from keras_transformer.translator.attention_maps import attention_of

        check_texts([text] if target is None else [text, target])
        if not clean(text):
            raise InputError("There is no text to show the attention of.")
        model, preparation = self.model, self._take_preparation(options)
        chosen = DecodingOptions.for_translation(**options).by_default_among(self.shortlist)

        def ids_of(source: str) -> tuple[list[int], list[int]]:
            ids = self._encode([source])
            if target is not None:
                return ids.row(0), self._encode([target], target=True).row(0)
            return ids.row(0), self.engine.search({"source": ids}, [0], chosen, True)[0][0][0]

        return attention_of(model, self.tokenizer, preparation, text, ids_of, target is None)

    def _take_preparation(self, options: dict[str, Any]) -> Preparation:
        glossary = read_glossary(options.pop("glossary", None))
        protect, prepare = options.pop("protect", ()), options.pop("prepare", None)
        rules = self.preparation.with_options(glossary, protect, prepare)
        # With end tokens of the caller's own, a result is meant to stop short.
        return rules if options.get("eos_id") is None else rules.changed(check=False)

    def _take_handling(self, options: dict[str, Any]) -> TextHandling:
        names = options.keys() & {field.name for field in dataclasses.fields(TextHandling)}
        given = {name: options.pop(name) for name in names}
        preparation = self._take_preparation(options)
        return TextHandling(preparation, self._count_tokens, self.max_seq_len, **given)

    def _count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode([text])[0])

    def _normalized(self, texts: Sequence[str]) -> list[str]:
        rules = self.preparation
        return [rules.normalized(PYTHON, text) if rules.enabled else text for text in texts]

    def _encode(self, texts: Sequence[str], target: bool = False) -> Sequences:
        ids = Sequences.of(self.tokenizer.encode([clean(text) for text in texts], target=target))
        limit = self.max_seq_len
        if long := np.flatnonzero(ids.lengths > limit).tolist():
            side = "target" if target else "source"
            raise TooLongError(long[0], int(ids.lengths[long[0]]), limit, side, long[1:])
        return ids

    def _encode_prefixes(self, prefixes: Sequence[str], limit: int) -> Sequences:
        rows = self.tokenizer.encode([clean(prefix) for prefix in prefixes], target=True)
        ids = Sequences.of([row[:-1] for row in rows])
        if (longest := ids.lengths.max(initial=0)) > limit:
            raise InputError(f"A prefix has {longest} tokens, but the output at most {limit}.")
        return ids

    def _translate(
        self, texts: Sequence[str], handling: TextHandling, options: DecodingOptions, scored: bool
    ) -> list[list[Result]]:
        if handling.prefixes is None:
            options = options.by_default_among(self.shortlist)

        def confidence(ids: list[int], score: float) -> float:
            return math.exp(min(score * max(len(ids), 1) ** (options.length_penalty - 1), 0))

        def search(
            sources: list[str], rows: list[int], starts: list[str] | None
        ) -> list[list[Result]]:
            sequences = {"source": self._encode(sources)}
            if starts is not None:
                limit = options.output_limit(self.max_seq_len)
                sequences["prefix"] = self._encode_prefixes(starts, limit)
            found = self.engine.search(sequences, rows, options, scored, alone=len(texts) == 1)
            decoded = iter(self.tokenizer.decode(ids for row in found for ids, _ in row))
            return [
                [Result(next(decoded), s, confidence(ids, s) if scored else 0.0) for ids, s in row]
                for row in found
            ]

        return handling.translate(texts, search, options.n_best)
