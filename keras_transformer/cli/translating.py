"""The `translate`, `evaluate` and `score` commands."""

import contextlib
import dataclasses
import itertools
import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from keras_transformer.cli import corpora, sheets, streams, verdicts
from keras_transformer.cli import options as shared
from keras_transformer.cli.startup import start_tensorflow
from keras_transformer.corpora.glossary import read_glossary
from keras_transformer.corpora.lines import display_name, read_lines
from keras_transformer.corpora.pairs import Pairs
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.documents.formats import SUFFIXES
from keras_transformer.errors import InputError, TooLongError, name_lines
from keras_transformer.files import STANDARD_INPUT, check_output
from keras_transformer.text.preparation.rules import Preparation

if TYPE_CHECKING:
    from keras_transformer.translator import Translator


def load_translator(model: str, code: tuple[str, ...]) -> "Translator":
    """Open a model folder, for which TensorFlow is started, or a CTranslate2 export."""
    from keras_transformer.translator import Translator, stored

    if stored.engine_for(Path(model)) == "keras":
        start_tensorflow("decoding", code)
    return Translator.load(model)


def check_results(output: str | None, models: Sequence[str], *inputs: str | int | None) -> None:
    """Refuse an `output` (None: standard output) that cannot be written, or that is also read."""
    from keras_transformer.translator import stored

    read = [*inputs, *(path for model in models for path in stored.files_of(model))]
    if output is None:
        streams.check_standard_output(*read)
    else:
        check_output(output, *read)


def read_shortlist(
    translator: "Translator", path: str | None, encoding: str
) -> frozenset[int] | None:
    """The tokens of the file that --shortlist names, if it is given."""
    if path is None:
        return None
    if not (tokens := translator.make_shortlist(read_lines(path, encoding))):
        raise InputError(f"--shortlist {path} has no text. Give sentences in the target language.")
    return tokens


def check_decoding(options: dict[str, Any]) -> None:
    """Refuse faulty flags of the search before a model is loaded."""
    names = {field.name for field in dataclasses.fields(DecodingOptions)} - {"shortlist"}
    DecodingOptions.for_translation(**shared.given({name: options.get(name) for name in names}))


def take_text_options(options: dict[str, Any]) -> dict[str, Any]:
    """Take the flags of the group `text` out of `options`, and refuse faulty ones at once."""
    taken = {name: options.pop(name) for name in ("glossary", "protect", "prepare")}
    taken["glossary"] = read_glossary(taken["glossary"], options.pop("glossary_encoding"))
    Preparation().with_options(**taken)
    return taken


@click.command()
@click.argument("model")
@click.option("--input", "path", metavar="FILE", help="One sentence a line.  [default: stdin]")
@click.option("--output", metavar="FILE", help="One line for each line read.  [default: stdout]")
@shared.encoding
@shared.decoding
@shared.text
@click.option("--n-best", type=int, help="Print this many results: line number, score and text.")
@click.option("--confidence", is_flag=True, help="Prefix each line with its confidence and a tab.")
@click.option("--prefix", metavar="TEXT", help="Words that each translation must start with.")
@shared.split_sentences
@click.option(
    "--too-long",
    type=click.Choice(["stop", "split", "copy"]),
    default="stop",
    show_default=True,
    help="What to do with a sentence over the model's limit.",
)
@shared.language
@shared.xla
@shared.threads
@shared.code
def translate(
    model: str,
    path: str | None,
    output: str | None,
    encoding: str,
    prefix: str | None,
    shortlist: str | None,
    split_sentences: bool | None,
    confidence: bool,
    language: str | None,
    too_long: str,
    code: tuple[str, ...],
    **options: Any,
) -> None:
    """Translate lines of text with MODEL, a model folder or a CTranslate2 export."""
    glossary = options["glossary"]
    text_options = take_text_options(options) | {
        "too_long": too_long,
        "language": language,
        "split_sentences": split_sentences,
    }
    options = shared.given(options)
    check_decoding(options)
    if confidence and "n_best" in options:
        raise InputError("--confidence cannot be combined with --n-best, which prints scores.")
    if shortlist is not None and prefix is not None:
        raise InputError("--shortlist cannot be combined with --prefix.")
    path = None if path == "-" else path
    output = None if output in ("-", "/dev/stdout") else output
    check_results(output, [model], path or STANDARD_INPUT, shortlist, glossary, *code)
    lines, total = streams.checked_lines(path, encoding)
    if path is not None and Path(path).suffix.lower() in SUFFIXES:
        advice = "To keep its structure, use translate-file."
        warnings.warn(f"{path} is read as one sentence a line. {advice}", stacklevel=1)
    translator = load_translator(model, code)
    options["shortlist"] = read_shortlist(translator, shortlist, encoding)

    def results(chunk: list[str], done: int) -> Iterator[str]:
        prefixes = None if prefix is None else [prefix] * len(chunk)
        extra: dict[str, Any] = {"prefixes": prefixes, "first_row": done}
        extra |= text_options
        if "n_best" in options:
            found = translator.translate_n_best(chunk, **extra, **options)
            for number, hypotheses in enumerate(found, start=done + 1):
                yield from (f"{number}\t{score:.4f}\t{text}" for text, score in hypotheses)
            return
        extra |= options
        if confidence:
            rated = translator.translate_with_confidence(chunk, **extra)
            yield from (f"{value:.4f}\t{text}" for text, value in rated)
        else:
            yield from translator.translate(chunk, **extra)

    in_view = (output is None and sys.stdout.isatty()) or (path is None and os.isatty(0))
    pause = 1 if sys.stderr.isatty() else 10  # a log gets a bar only for a long job
    with (
        streams.open_output(output) as file,
        tqdm(
            total=total, unit=" lines", delay=pause, mininterval=pause / 5, disable=in_view
        ) as bar,
    ):
        done = 0
        chunks = streams.chunks_as_they_come(lines)
        for chunk in chunks:
            try:
                file.writelines(f"{line}\n" for line in results(chunk, done))
            except TooLongError as error:
                file.writelines(f"{line}\n" for line in results(chunk[: error.index], done))
                place = f"{display_name(path)}, line {done + error.index + 1}"
                others = [done + index for index in error.others]
                if path is not None and os.path.isfile(path):  # a pipe may never end
                    others += _later_long_lines(translator, chunks, done + len(chunk), text_options)
                also = f" Too long as well: {name_lines(others)}." if others else ""
                raise InputError(
                    f"{error.at(place)}{also} To get past such lines, give --too-long split or "
                    "--too-long copy."
                ) from None
            finally:
                file.flush()
            done += len(chunk)
            bar.update(len(chunk))


def _later_long_lines(
    translator: "Translator", chunks: Iterator[list[str]], done: int, options: dict[str, Any]
) -> list[int]:
    """The indices of the lines in `chunks` that are too long as well, up to any other fault."""
    found: list[int] = []
    with contextlib.suppress(InputError):
        for chunk in chunks:
            found += [done + index for index in translator.too_long(chunk, **options)]
            done += len(chunk)
    return found


def _test_pairs(given: corpora.Corpora) -> Pairs:
    if len(given.training) != 1:
        raise InputError("Give one corpus: --source and --target, --pairs or --dataset.")
    [corpus] = given.training
    if isinstance(corpus, Pairs):
        if corpus.notes:
            click.echo(f"Reading {corpus}.", err=True)
        return corpus
    start_tensorflow("decoding")
    from keras_transformer.corpora.datasets import load_dataset

    if (test := load_dataset(corpus).test) is None:
        raise InputError(f"{corpus} has no test split.")
    return test


@click.command(cls=corpora.OrderedCommand)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@corpora.test_flags
@shared.decoding
@shared.text
@shared.split_sentences
@click.option(
    "--tokenize",
    type=click.Choice(["13a", "zh", "char", "intl", "none"]),
    help="sacreBLEU's tokeniser.  [default: by the references' script]",
)
@click.option("--lowercase", is_flag=True, help="Ignore case in BLEU.")
@click.option("--robustness", is_flag=True, help="Also test on roughened text, with spans.")
@click.option(
    "--sentences",
    "sheet",
    metavar="FILE",
    help="Write each sentence with its scores, worst first: .tsv, .csv or .jsonl.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@shared.threads
@shared.code
def evaluate(
    models: tuple[str, ...],
    as_json: bool,
    robustness: bool,
    sheet: str | None,
    code: tuple[str, ...],
    **options: Any,
) -> None:
    """Score each MODEL against reference translations, and test whether it differs from the first.

    A --dataset is scored on its test split.
    """
    from keras_transformer.translator import comparison, evaluation, stored
    from keras_transformer.translator.robustness import robustness as roughened

    encoding, shortlist = options["encoding"], options.pop("shortlist")
    given = corpora.Corpora(options)
    inputs = [*given.files, options["glossary"], shortlist, *code]
    check_results(None, models, *inputs)
    if sheet is not None:
        sheets.check_name(sheet)
        check_results(sheet, models, *inputs)
    metric = {name: options.pop(name) for name in ("tokenize", "lowercase")}
    text_options = take_text_options(options)
    check_decoding(options)
    pairs = _test_pairs(given)
    if len(models) > 1:
        comparison.check_size(filter(all, pairs))
    numbered = list(enumerate(pairs, start=1))
    usable = [(number, *pair) for number, pair in numbered if all(pair)]
    if not usable:
        raise InputError(f"{pairs.name}: no pair has text on both sides.")
    if blank := len(numbered) - len(usable):
        click.echo(f"Pairs left out for a blank side: {blank}.", err=True)
    numbers, sources, targets = zip(*usable, strict=True)
    for model in models:  # a mistyped name must not wait for the models before it
        stored.engine_for(Path(model))

    def judge(model: str) -> dict[str, Any]:
        translator = load_translator(model, code)
        chosen = shared.given(options) | text_options
        chosen["shortlist"] = read_shortlist(translator, shortlist, encoding)
        try:
            result = evaluation.evaluate(
                translator, sources, targets, confidence=sheet is not None, **metric, **chosen
            )
        except TooLongError as error:
            raise InputError(error.at(f"{pairs.name}, pair {numbers[error.index]}")) from None
        if robustness:
            result["robustness"] = roughened(translator, sources, targets, **chosen)
        return result

    results = [judge(model) for model in models]
    translations = [result.pop("translations") for result in results]
    confidences = [result.pop("confidences", None) for result in results]
    if len(models) > 1:
        tests = comparison.compare(translations, targets, **metric)
        results = [{"model": m} | r | t for m, r, t in zip(models, results, tests, strict=True)]
    with streams.open_output(None) as file:
        if as_json:
            print(json.dumps({"models": results} if len(models) > 1 else results[0]), file=file)
        else:
            print(*verdicts.describe(results, pairs.name), sep="\n", file=file)
    if sheet is not None:
        scores = [comparison.sentence_scores(texts, targets, **metric) for texts in translations]
        sheets.write(sheet, verdicts.worst_first(usable, translations, scores, confidences))


@click.command(cls=corpora.OrderedCommand)
@click.argument("model")
@corpora.test_flags
@shared.threads
@shared.code
def score(model: str, code: tuple[str, ...], **options: Any) -> None:
    """Print the log-probability that MODEL gives each target, one a line."""
    given = corpora.Corpora(options)
    check_results(None, [model], *given.files, *code)
    pairs = _test_pairs(given)
    sum(1 for _ in pairs)  # refuse a faulty file before printing anything
    if pairs.dropped:
        raise InputError(f"{pairs.name} has rows that are no pair, which would shift the scores.")
    translator, stream, done = load_translator(model, code), iter(pairs), 0
    while chunk := list(itertools.islice(stream, 4096)):
        try:
            scores = translator.score(*zip(*chunk, strict=True))
        except TooLongError as error:
            raise InputError(error.at(f"{pairs.name}, pair {done + error.index + 1}")) from None
        with streams.open_output(None) as file:
            file.writelines(f"{value:.4f}\n" for value in scores)
        done += len(chunk)
