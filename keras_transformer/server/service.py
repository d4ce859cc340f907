"""One model, answering queries."""

import asyncio
import copy
from typing import Any, NamedTuple

from keras_transformer.errors import InputError
from keras_transformer.runtime import usable_cores
from keras_transformer.server.batcher import Batcher
from keras_transformer.server.layout import Layout
from keras_transformer.server.query import MOST_ALTERNATIVES, Query
from keras_transformer.server.word_attention import word_attention
from keras_transformer.text.preparation import check, steps
from keras_transformer.text.strings import PYTHON
from keras_transformer.translator import Translator

MOST_ATTENTION_CHARACTERS = 500
_FEW = 4  # results, which a beam of the usual size holds
_MOST_LANES = 4  # batches at once. More would be smaller, and a small batch costs nearly as much


class _Kind(NamedTuple):
    """What the sentences of a batch have in common. There are few kinds, and so few graphs."""

    n_best: int
    is_html: bool


class Answer(NamedTuple):
    """A text's translation and its alternatives, and whether that failed the check."""

    texts: list[str]
    failed: bool


class Service:
    """Translates for many callers at once.

    Args:
        translator: The model.
        beam_size: Alternatives widen it where they must.
        **text_options: `glossary`, `protect` and `prepare`, as in `Translator.translate`.
    """

    def __init__(self, translator: Translator, beam_size: int = 4, **text_options: Any) -> None:
        self.engine, self._beam_size = translator.engine.name, beam_size
        # A large glossary's tables are made once. Tags get through a model only as protected spans.
        preparation = translator.preparation.with_options(**text_options)
        self._plain, self._for_html = copy.copy(translator), copy.copy(translator)
        self._plain.preparation = preparation
        self._for_html.preparation = preparation.with_options(prepare=True)
        self._batcher = Batcher(self._translate, lanes=min(usable_cores(), _MOST_LANES))
        self._drawer = Batcher(self._attend, lanes=1)

    def warm_up(self) -> None:
        """Trace the usual search now, so that the first caller need not wait for that."""
        self._translate(["Hello"], _Kind(1, False))

    async def translate(self, query: Query) -> list[Answer]:
        """For each text its translation, and then up to `query.alternatives` different ones."""
        is_html, wanted = query.format == "html", query.alternatives + 1
        layouts = await asyncio.to_thread(self._lay_out, query)
        n_best = next(n for n in (1, _FEW, MOST_ALTERNATIVES + 1) if n >= wanted)
        distinct = list(dict.fromkeys(x for layout in layouts for x in layout.sentences))
        translated = await self._batcher.run(distinct, _Kind(n_best, is_html))
        found = dict(zip(distinct, translated, strict=True))
        return await asyncio.to_thread(lambda: [_joined(x, found, n_best, wanted) for x in layouts])

    async def attention(self, query: Query) -> dict[str, Any]:
        """The attention between the words of the first translated sentence and its result's."""
        if self.engine != "keras":
            raise InputError("A CTranslate2 export does not show its attention")
        first = await asyncio.to_thread(self._first_translated, query)
        if query.format != "text" or not 0 < len(first) <= MOST_ATTENTION_CHARACTERS:
            raise InputError(
                "Attention is shown for a plain sentence with words to translate, of up to "
                f"{MOST_ATTENTION_CHARACTERS} characters"
            )
        [result] = await self._drawer.run([first], object())  # a batch would gain nothing
        return result

    def _first_translated(self, query: Query) -> str:
        """The first sentence that the model reads. One such as a URL or `1.` is only copied."""
        rules = self._plain.preparation
        sentences = dict.fromkeys(x for layout in self._lay_out(query) for x in layout.sentences)
        read = (x for x in sentences if not rules.enabled or steps.prepare(PYTHON, rules, x).text)
        return next(read, "")

    def _lay_out(self, query: Query) -> list[Layout]:
        rules = (self._for_html if query.format == "html" else self._plain).preparation
        return [Layout(text, query.format, rules) for text in query.texts]

    def _translate(self, sentences: list[str], kind: _Kind) -> list[Answer]:
        translator = self._for_html if kind.is_html else self._plain
        failed: set[int] = set()
        options: dict[str, Any] = {"too_long": "split", "split_sentences": False}
        options |= {"beam_size": max(self._beam_size, kind.n_best), "on_failure": failed.update}
        if kind.n_best == 1:
            found = [[text] for text in translator.translate(sentences, **options)]
        else:
            hypotheses = translator.translate_n_best(sentences, kind.n_best, **options)
            found = [_with_the_first_numbers([x.text for x in some]) for some in hypotheses]
        return [Answer(texts, row in failed) for row, texts in enumerate(found)]

    def _attend(self, sentences: list[str], _: object) -> list[dict[str, Any]]:
        return [
            word_attention(text, self._plain.attention(text, beam_size=self._beam_size))
            for text in sentences
        ]


def _joined(layout: Layout, found: dict[str, Answer], n_best: int, wanted: int) -> Answer:
    """A text's answer, from those of its sentences."""
    answers = [found[sentence] for sentence in layout.sentences]
    rows, failed = [x.texts for x in answers], any(x.failed for x in answers)
    # The alternative of rank k has each sentence's of that rank, or else its best.
    ranks = ([x[k] if k < len(x) else x[0] for x in rows] for k in range(n_best))
    (best, is_complete), *others = map(layout.join, ranks)
    texts = dict.fromkeys([best, *(text for text, is_usable in others if is_usable)])
    return Answer(list(texts)[:wanted], failed or not is_complete)


def _with_the_first_numbers(texts: list[str]) -> list[str]:
    """Only the best result is checked, so an alternative must agree with that one's numbers."""
    numbers, rows = check.numbers(PYTHON, PYTHON.array(texts))
    each = [sorted(numbers[rows == row]) for row in range(len(texts))]
    return [text for text, found in zip(texts, each, strict=True) if found == each[0]]
