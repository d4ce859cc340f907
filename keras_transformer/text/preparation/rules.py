"""The step that prepares text before a model and restores it after. It needs no TensorFlow."""

import dataclasses
import json
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import re2

from keras_transformer.errors import FailedCheckWarning, InputError
from keras_transformer.files import PathLike, replacing_file
from keras_transformer.text.cleaning import LANGUAGE_TOKEN, clean
from keras_transformer.text.preparation import from_vocabulary, pipeline, sentences, steps
from keras_transformer.text.preparation.profile import Profile
from keras_transformer.text.strings import PYTHON, Array, compiled

FILE = "preparation.json"


@dataclasses.dataclass(frozen=True)
class Preparation(Profile):
    """What is done to text before a model reads it, undone after, and checked.

    Example:
        >>> Preparation().translate([" A DOG\\u00a0RUNS. ", "7"], lambda texts: ["Er rennt."])
        [' ER RENNT. ', '7']
    """

    @classmethod
    def for_vocabulary(cls, pieces: Sequence[str], source_prefix: str = "") -> Self:
        """What suits a model of which only the vocabulary is known, and the prefix of its task."""
        return cls(**from_vocabulary.inferred(pieces, source_prefix))

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Read it from a model folder or an export, of any format so far."""
        path = Path(folder) / FILE
        values = json.loads(path.read_bytes()) if path.exists() else {}
        if "kinds" not in values:
            values = from_vocabulary.upgraded(path.parent, values)
        return cls(**{name: _as_tuples(value) for name, value in values.items()})

    def save(self, folder: PathLike) -> None:
        """Write it into an existing folder, with the long lists last."""
        values = sorted(dataclasses.asdict(self).items(), key=lambda x: isinstance(x[1], tuple))
        lines = [f"  {json.dumps(k)}: {json.dumps(v, ensure_ascii=False)}" for k, v in values]
        with replacing_file(Path(folder) / FILE) as path:
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")

    def with_options(
        self,
        glossary: Mapping[str, str] | None = None,
        protect: Sequence[str] = (),
        prepare: bool | None = None,
    ) -> "Preparation":
        """With more terms and more patterns of spans, or switched on or off."""
        if not (glossary or protect):
            return self if prepare in (None, self.enabled) else self.changed(enabled=prepare)
        if not (self.enabled if prepare is None else prepare):
            raise InputError(
                "A glossary and --protect are part of preparing text, which is off. Give --prepare."
            )
        protect = [protect] if isinstance(protect, str | re.Pattern) else protect
        changed = self.changed(
            enabled=True,
            protect=(*map(_checked_pattern, protect), *self.protect),
            glossary=tuple((dict(self.glossary) | dict(glossary or {})).items()),
        )
        _ = changed.terms  # refuse a faulty glossary now
        return changed

    def changed(self, **changes: Any) -> "Preparation":
        """A copy with other values for these fields."""
        changed = dataclasses.replace(self, **changes)
        if changes.keys().isdisjoint({"words", "from_corpus", "initial_capital"}):
            vars(changed)["spelling"] = self.spelling  # its tables take a while to make
        return changed

    def translate(
        self, texts: Sequence[str], function: Callable[[list[str]], Sequence[str]]
    ) -> list[str]:
        """Translate `texts` with any engine, and warn of the results that fail the check.

        `function` gets the sentences that need a model, prepared. It is called once more with
        those that are retried.
        """

        def search(sources: Array, *_: Array) -> tuple[Array, Array, Array]:
            wanted, outputs = sources != "", PYTHON.full([len(sources), 1], "")
            if wanted.any():
                outputs[wanted, 0] = list(function([self._prefixed(x) for x in sources[wanted]]))
            return outputs, np.zeros(outputs.shape), np.ones(outputs.shape)

        pieces, rows = PYTHON.array(list(texts)), np.arange(len(texts))
        if self.enabled and self.split_sentences:
            pieces, rows = sentences.split(PYTHON, self, pieces)
        results = pipeline.translate(PYTHON, self, pieces, search)
        results = pipeline.joined(PYTHON, results, rows, len(texts))
        if failed := np.flatnonzero(results.faults).tolist():
            warnings.warn(FailedCheckWarning(failed), stacklevel=2)
        return results.texts[:, 0].tolist()

    def _prefixed(self, text: str) -> str:
        has_own = self.language_tokens and re.match(LANGUAGE_TOKEN, text)
        return f"{self.source_prefix} {text}" if self.source_prefix and not has_own else text

    def source_of(self, sentence: str) -> str:
        """What the model first reads of a sentence."""
        return steps.prepare(PYTHON, self, sentence).text if self.enabled else clean(sentence)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _checked_pattern(pattern: Any) -> str:
    if isinstance(pattern, re.Pattern):
        pattern = ("(?i)" if pattern.flags & re.IGNORECASE else "") + pattern.pattern
    try:
        matches = [m.group() for text in ("", "a B.1") for m in compiled(pattern).finditer(text)]
    except re2.error as error:
        reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise InputError(
            f"--protect {pattern}: {reason}. The syntax is RE2's, which cannot look around."
        ) from None
    if "" in matches:
        raise InputError(f"--protect {pattern} matches an empty text. Make it match a character.")
    return pattern
