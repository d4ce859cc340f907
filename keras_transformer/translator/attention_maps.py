"""The attention weights of one sentence pair, and a picture of them."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.files import PathLike
from keras_transformer.keras_internals import all_layers
from keras_transformer.layers.attention import MultiHeadAttention
from keras_transformer.layers.recording import record_attention
from keras_transformer.model import Transformer
from keras_transformer.text.cleaning import clean
from keras_transformer.text.preparation import check, steps
from keras_transformer.text.preparation.rules import Preparation
from keras_transformer.text.strings import PYTHON
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.translator import heat_maps

KINDS = ("encoder", "decoder", "cross")
_TITLES = {"encoder": "Encoder", "decoder": "Masked decoder", "cross": "Cross-attention"}


@dataclasses.dataclass
class AttentionMaps:
    """Tokens, and weights as `[layers, heads, queries, keys]`, in which each row sums to 1.

    Attributes:
        source_tokens: What the encoder reads.
        target_tokens: What the decoder predicts: the queries of `decoder` and `cross`.
        decoder_tokens: What the decoder reads, from the start token on: the keys of `decoder`.
        translation: The target as text.
        encoder: Source to source.
        decoder: Target to earlier target.
        cross: Target to source.
        source_texts: The text that each source token stands for, in full. A rare character has
            several tokens, of which all but the first have None.
        target_texts: Likewise.
    """

    source_tokens: list[str]
    target_tokens: list[str]
    decoder_tokens: list[str]
    translation: str
    encoder: np.ndarray
    decoder: np.ndarray
    cross: np.ndarray
    source_texts: list[str | None]
    target_texts: list[str | None]

    def plot(
        self, path: PathLike | None = None, kinds: Sequence[str] = KINDS, layer: int | None = -1
    ) -> Any:
        """Draw a heat map of each head, and return Matplotlib's figure, which a notebook shows.

        Args:
            path: A .png, .svg or .pdf file to write it to as well.
            kinds: Any of "encoder", "decoder" and "cross".
            layer: A layer's number from 1, -1 for the last, or None for all.
        """
        if path is not None and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"The picture's name must end in .png, .svg or .pdf, unlike {path}.")
        labels = {
            "encoder": (self.source_tokens, self.source_tokens),
            "decoder": (self.target_tokens, self.decoder_tokens),
            "cross": (self.target_tokens, self.source_tokens),
        }
        rows = [
            heat_maps.Row(f"{_TITLES[kind]}, layer {i + 1}", getattr(self, kind)[i], *labels[kind])
            for kind in kinds
            for i in self._layers(kind, layer)
        ]
        return heat_maps.draw(rows, path)

    def _layers(self, kind: str, layer: int | None) -> range:
        if kind not in KINDS:
            raise InputError(f"The kinds of attention are {', '.join(KINDS)}, not {kind}.")
        count = len(getattr(self, kind))
        if layer is None:
            return range(count)
        number = count if layer == -1 else layer
        if not 1 <= number <= count:
            raise InputError(f"The {kind} attention has layers 1 to {count}, not {layer}.")
        return range(number - 1, number)


def attention_of(
    model: Transformer,
    tokenizer: Tokenizer,
    rules: Preparation,
    text: str,
    ids_of: Callable[[str], tuple[list[int], list[int]]],
    is_searched: bool,
) -> AttentionMaps:
    """The maps of `text` in one piece. `ids_of` gives a source's ids and its target's.

    A target that is given has the spans themselves, so then the source keeps them too.
    """
    if not (rules.enabled and is_searched):
        source = rules.normalized(PYTHON, text) if rules.enabled else text
        return _maps(model, tokenizer, *ids_of(source), {})
    record = steps.prepare(PYTHON, rules, text)
    if not record.text:
        raise InputError(
            "This text has no words to translate, so it is copied and no model reads it. Give a "
            "sentence, or a target too."
        )
    ids = ids_of(record.text)
    read, written = PYTHON.array([record.text]), PYTHON.array(tokenizer.decode([ids[1]]))
    [fault] = check.faults(PYTHON, rules, read, written, np.array([check.NONE]))
    if rules.check and check.has_changed_token(fault):
        record = steps.prepare(PYTHON, rules, text, fault)
        ids = ids_of(record.text or text)
    spans = dict(zip(record.spans.tokens, record.spans.texts, strict=True))
    maps = _maps(model, tokenizer, *ids, spans)
    maps.translation = steps.restore(PYTHON, rules, maps.translation, record)
    return maps


def _maps(
    model: Transformer,
    tokenizer: Tokenizer,
    source_ids: list[int],
    target_ids: list[int],
    spans: dict[str, str],
) -> AttentionMaps:
    """Run `model` on one pair, and collect the weights of every attention layer.

    `spans` gives the text that each reserved token stands for.
    """
    decoder_ids = [tokenizer.bos_id, *target_ids[:-1]]
    with record_attention() as records:
        model((np.array([source_ids]), np.array([decoder_ids])))
    in_encoder = set(map(id, all_layers(model.encoder)))

    def kind(layer: MultiHeadAttention) -> str:
        return "encoder" if id(layer) in in_encoder else "decoder" if layer.causal else "cross"

    encoder, decoder, cross = (
        np.array([w[0] for layer, w in records if kind(layer) == name], "float32") for name in KINDS
    )
    sides = source_ids, target_ids, decoder_ids
    found = [_labels(tokenizer, ids, spans) for ids in sides]
    source, target, read = ([label[:24] for label, _ in side] for side in found)
    source_texts, target_texts, _ = ([text for _, text in side] for side in found)
    translation = clean(tokenizer.decode([target_ids])[0])
    return AttentionMaps(
        source, target, read, translation, encoder, decoder, cross, source_texts, target_texts
    )


def _labels(
    tokenizer: Tokenizer, ids: list[int], spans: dict[str, str]
) -> list[tuple[str, str | None]]:
    """Each token's label and text. One that is a byte of a rare character shows that character."""
    pieces = [tokenizer.vocabulary[i] for i in ids]
    found: list[tuple[str, str | None]] = [
        (spans.get(x, x), "" if i == tokenizer.eos_id else spans.get(x, x.replace("▁", " ")))
        for i, x in zip(ids, pieces, strict=True)
    ]
    is_byte = "".join("b" if re.fullmatch("<0x..>", piece) else "-" for piece in pieces)
    for run in re.finditer("b+", is_byte):
        data = bytes(int(piece[3:5], 16) for piece in pieces[run.start() : run.end()])
        characters = filter(str.isprintable, data.decode(errors="ignore"))
        shown = [(c, None if place else c) for c in characters for place in range(len(c.encode()))]
        if len(shown) == len(data):
            found[run.start() : run.end()] = shown
    return found
