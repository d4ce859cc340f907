"""The attention weights of one sentence pair, and a picture of them."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.errors import InputError, import_extra
from keras_transformer.files import PathLike, replacing_file
from keras_transformer.layers.attention import MultiHeadAttention, record_attention
from keras_transformer.text.tokenizer import Tokenizer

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
    """

    source_tokens: list[str]
    target_tokens: list[str]
    decoder_tokens: list[str]
    translation: str
    encoder: np.ndarray
    decoder: np.ndarray
    cross: np.ndarray

    def plot(self, path: PathLike, kinds: Sequence[str] = KINDS, layer: int | None = -1) -> None:
        """Draw a heat map of each head, in the format of the extension of `path`.

        Args:
            path: A .png, .svg or .pdf file.
            kinds: Any of "encoder", "decoder" and "cross".
            layer: A layer's number from 1, -1 for the last, or None for all.
        """
        if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"The picture's name must end in .png, .svg or .pdf, unlike {path}.")
        rows = [(kind, index) for kind in kinds for index in self._layers(kind, layer)]
        matplotlib = import_extra("matplotlib", "plot")
        fonts = _fonts_for("".join(self.source_tokens + self.target_tokens))
        style = matplotlib.rc_context({"font.family": fonts, "text.parse_math": False})
        with style, replacing_file(path) as temporary, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # `_fonts_for` has said it once
            self._draw(rows).savefig(temporary)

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

    def _draw(self, rows: list[tuple[str, int]]) -> Any:
        from matplotlib.figure import Figure

        labels = {
            "encoder": (self.source_tokens, self.source_tokens),
            "decoder": (self.target_tokens, self.decoder_tokens),
            "cross": (self.target_tokens, self.source_tokens),
        }
        heads = max(getattr(self, kind).shape[1] for kind, _ in rows)
        side = 1.0 + 0.17 * max(len(self.source_tokens), len(self.target_tokens), 10)  # inches
        width, height = side * heads + 1, (side + 0.3) * len(rows)
        figure = Figure(
            (width, height), dpi=min(100, 8000 / max(width, height)), layout="constrained"
        )
        grid = figure.subplots(len(rows), heads, squeeze=False)
        for (kind, index), row in zip(rows, grid, strict=True):
            queries, keys = ([token.lstrip("▁") or "▁" for token in axis] for axis in labels[kind])
            for head, (weights, axes) in enumerate(
                zip(getattr(self, kind)[index], row, strict=False)
            ):
                image = axes.imshow(weights, vmin=0, vmax=1, cmap="Blues", aspect="auto")
                axes.set_title(f"{_TITLES[kind]}, layer {index + 1}, head {head + 1}", fontsize=9)
                axes.set_xticks(range(len(keys)), keys, rotation=90, fontsize=9)
                axes.set_yticks(range(len(queries)), queries if head == 0 else [], fontsize=9)
        figure.colorbar(image, ax=grid, shrink=0.6, aspect=30, pad=0.01, label="weight")
        return figure


def attention_maps(
    model: Any, tokenizer: Tokenizer, source_ids: list[int], target_ids: list[int]
) -> AttentionMaps:
    """Run `model` on one pair, and collect the weights of every attention layer."""
    decoder_ids = [tokenizer.bos_id, *target_ids[:-1]]
    with record_attention() as records:
        model((np.array([source_ids]), np.array([decoder_ids])))
    in_encoder = set(map(id, model.encoder._flatten_layers()))

    def kind(layer: MultiHeadAttention) -> str:
        return "encoder" if id(layer) in in_encoder else "decoder" if layer.causal else "cross"

    weights = {
        name: np.array([w[0] for layer, w in records if kind(layer) == name], "float32")
        for name in KINDS
    }
    source, target, read = (
        _labels(tokenizer, ids) for ids in (source_ids, target_ids, decoder_ids)
    )
    return AttentionMaps(source, target, read, tokenizer.decode([target_ids])[0], **weights)


def _labels(tokenizer: Tokenizer, ids: list[int]) -> list[str]:
    """The pieces; one that is a byte of a rare character shows that character."""
    pieces = [tokenizer.vocabulary[i] for i in ids]
    is_byte = "".join("b" if re.fullmatch("<0x..>", piece) else "-" for piece in pieces)
    for run in re.finditer("b+", is_byte):
        data = bytes(int(piece[3:5], 16) for piece in pieces[run.start() : run.end()])
        shown = [c for c in data.decode(errors="ignore") if c.isprintable() for _ in c.encode()]
        if len(shown) == len(data):
            pieces[run.start() : run.end()] = shown
    return pieces


def _fonts_for(text: str) -> list[str]:
    """Matplotlib's font, and then installed ones until every character of `text` is covered."""
    from matplotlib import font_manager, ft2font

    missing = set(map(ord, text))
    names: list[str] = []
    for path in [font_manager.findfont("DejaVu Sans"), *sorted(font_manager.findSystemFonts())]:
        try:
            font = ft2font.FT2Font(path)
            covered = missing & font.get_charmap().keys()
            if covered or not names:
                font_manager.fontManager.addfont(path)  # Matplotlib's list may predate the font
                names.append(font.family_name)
                missing -= covered
        except (OSError, RuntimeError):  # not a font that FreeType can scale
            continue
        if not missing:
            return names
    warnings.warn(
        f"No installed font has {''.join(map(chr, sorted(missing)[:8]))}, so some labels show "
        "boxes. For Chinese, install Noto Sans CJK or WenQuanYi.",
        stacklevel=3,
    )
    return names
