"""The flags that name corpora. For `train` each may be repeated, and their order counts."""

import dataclasses
import itertools
from typing import Any

import click
import cloup

from keras_transformer.cli import options as shared
from keras_transformer.corpora.pairs import FORMATS, Pairs, read_pairs, read_parallel
from keras_transformer.errors import InputError

_FILES = ("source", "target", "pairs")
_REPEATED = (*_FILES, "dataset", "columns", *(f"valid_{name}" for name in _FILES))


class OrderedCommand(cloup.Command):
    """Notes the order of the flags as they were typed, which click's values do not show."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["order"] = [flag.name for flag in self.make_parser(ctx).parse_args(list(args))[2]]
        return super().parse_args(ctx, args)


def _repeated(name: str, metavar: str, help: str) -> shared.Decorator:
    return cloup.option(name, metavar=metavar, multiple=True, help=help)


TRAINING_FLAGS = (
    _repeated("--source", "FILE", "Source sentences, one a line; may be .gz."),
    _repeated("--target", "FILE", "Their translations, line by line."),
    _repeated(
        "--pairs", "FILE", "Both sides in one file: TSV, CSV, JSON Lines, xlsx, TMX, XLIFF or PO."
    ),
    _repeated("--dataset", "NAME", "demo (generated), multi30k:en-de or tfds:NAME."),
)
_LAYOUT_FLAGS = (
    _repeated(
        "--columns",
        "A,B",
        "The sides of --pairs, by name, language or number from 1. Give one, or one for each.",
    ),
    cloup.option("--header/--no-header", default=None, help="Whether --pairs has a header row."),
    cloup.option("--pairs-format", type=click.Choice(FORMATS), help="If the file is ambiguous."),
    shared.encoding,
)
LAYOUT_FLAGS = (
    cloup.option(
        "--weights",
        metavar="A,B",
        help="For several corpora, in their order: the share of each in what is trained on.  "
        "[default: each pair counts once]",
    ),
    *_LAYOUT_FLAGS,
)
VALIDATION_FLAGS = (
    _repeated("--valid-source", "FILE", "Validation sentences.  [default: held out]"),
    _repeated("--valid-target", "FILE", "Their translations."),
    _repeated("--valid-pairs", "FILE", "Validation pairs, laid out like --pairs."),
)
test_flags = shared.group(*TRAINING_FLAGS, *_LAYOUT_FLAGS)  # of `evaluate` and `score`


@dataclasses.dataclass
class _Typed:
    flag: str
    value: str
    columns: str | None = None


class Corpora:
    """The values of those flags, taken out of `options`.

    Attributes:
        training: Each corpus, or the name of a data set.
        validation: Each validation set.
        files: The path of each file.
        weights: Those of `training`, if any were given.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        values = {name: list(options.pop(name, ())) for name in _REPEATED}
        self._encoding = options.pop("encoding")
        self._layout = {"header": options.pop("header"), "format": options.pop("pairs_format")}
        self._sides: list[str] = []  # of the first file that names them
        has_table = values["pairs"] or values["valid_pairs"]
        if (values["columns"] or shared.given(self._layout)) and not has_table:
            raise InputError("--columns, --header and --pairs-format describe a --pairs file.")
        for prefix, start in (("", "--"), ("valid_", "--valid-")):
            if len(values[f"{prefix}source"]) != len(values[f"{prefix}target"]):
                raise InputError(f"Give one {start}target for each {start}source.")
        self.weights = _numbers(options.pop("weights", None))
        typed = _in_order(values, click.get_current_context().meta["order"])
        self.files = [x.value for x in typed if x.flag != "dataset"]
        self.training = self._open(typed, "")
        self.validation = self._open(typed, "valid_")

    def _open(self, typed: list[_Typed], prefix: str) -> list[Any]:
        targets = (x.value for x in typed if x.flag == f"{prefix}target")
        corpora: list[Pairs | str] = []
        for x in typed:
            if x.flag == f"{prefix}source":
                corpora.append(read_parallel(x.value, next(targets), encoding=self._encoding))
                list(itertools.islice(corpora[-1], 1000))  # a fault need not wait for TensorFlow
            elif x.flag == f"{prefix}pairs":
                corpora.append(self._table(x.value, x.columns))
            elif x.flag == f"{prefix}dataset":
                corpora.append(x.value)
        return corpora

    def _table(self, path: str, columns: Any) -> Pairs:
        pairs = read_pairs(path, columns=columns, encoding=self._encoding, **self._layout)
        sides = [side.lower() for side in pairs.sides]
        self._sides = self._sides or sides
        if columns is None and sides != self._sides == sides[::-1]:
            return self._table(path, pairs.sides[::-1])  # the same languages in the other order
        return pairs


def _in_order(values: dict[str, list[str]], order: list[str]) -> list[_Typed]:
    """The files and names as they were typed, each with its --columns."""
    for_all = values["columns"][0] if len(values["columns"]) == 1 else None
    typed: list[_Typed] = []
    for flag in filter(values.__contains__, order):
        value = values[flag].pop(0)
        if flag != "columns":
            typed.append(_Typed(flag, value, for_all))
        elif for_all is None:
            if not (typed and typed[-1].flag.endswith("pairs")) or typed[-1].columns:
                raise InputError("Give --columns once for all files, or once after each --pairs.")
            typed[-1].columns = value
    return typed


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(number) for number in text.split(",")]
    except ValueError:
        raise InputError(f"--weights takes numbers and commas, as in 1,3: not {text}.") from None
