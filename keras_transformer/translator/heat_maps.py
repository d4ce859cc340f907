"""Drawing attention weights with Matplotlib, in fonts that have the text's characters."""

import functools
import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_transformer.errors import InputError, import_extra
from keras_transformer.files import PathLike, check_output, replacing_file


class Row(NamedTuple):
    """One layer's heads, side by side."""

    title: str
    weights: np.ndarray  # [heads, queries, keys]
    queries: list[str]
    keys: list[str]


def format_of(path: PathLike) -> str:
    """The format that the extension of `path` names. Refuses a picture that cannot be written."""
    check_output(path)
    known = import_extra("matplotlib.backend_bases", "plot").FigureCanvasBase.filetypes
    if (format := Path(path).suffix[1:].lower()) not in known:
        raise InputError(f"The name {path} must end in a picture's extension: .png, .svg or .pdf.")
    return format


def draw(rows: list[Row], path: PathLike | None) -> Any:
    """A figure of `rows`, which is also written to `path`, in the format of its extension."""
    matplotlib = import_extra("matplotlib", "plot")
    format = None if path is None else format_of(path)
    fonts = _fonts_for("".join(token for row in rows for token in row.queries + row.keys))
    style = matplotlib.rc_context({"font.family": fonts, "text.parse_math": False})
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # `_fonts_for` has said it once
        figure = _draw(rows)
        if path is not None:
            with replacing_file(path) as temporary:
                figure.savefig(temporary, format=format)
    # A notebook shows a figure by itself only once pyplot has been used.
    setattr(figure, "_repr_png_", functools.partial(_as_png, figure))  # noqa: B010
    return figure


def _as_png(figure: Any) -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()


def _draw(rows: list[Row]) -> Any:
    from matplotlib.figure import Figure

    heads = max(len(row.weights) for row in rows)
    side = 1.0 + 0.17 * max(10, *(max(row.weights.shape[1:]) for row in rows))  # inches
    width, height = side * heads + 1, (side + 0.3) * len(rows)
    figure = Figure((width, height), dpi=min(100, 8000 / max(width, height)), layout="constrained")
    grid = figure.subplots(len(rows), heads, squeeze=False)
    for row, cells in zip(rows, grid, strict=True):
        queries, keys = ([t.lstrip("▁") or "▁" for t in axis] for axis in (row.queries, row.keys))
        for head, (weights, axes) in enumerate(zip(row.weights, cells, strict=False)):
            image = axes.imshow(weights, vmin=0, vmax=1, cmap="Blues", aspect="auto")
            axes.set_title(f"{row.title}, head {head + 1}", fontsize=9)
            axes.set_xticks(range(len(keys)), keys, rotation=90, fontsize=9)
            axes.set_yticks(range(len(queries)), queries if head == 0 else [], fontsize=9)
    figure.colorbar(image, ax=grid, shrink=0.6, aspect=30, pad=0.01, label="weight")
    return figure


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
        stacklevel=4,
    )
    return names
