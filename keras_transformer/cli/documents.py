"""The `translate-file` command."""

from typing import Any

import click
from tqdm import tqdm

from keras_transformer.cli import options as shared
from keras_transformer.cli.threads import threads
from keras_transformer.cli.translating import (
    check_results,
    load_translator,
    read_shortlist,
    take_text_options,
)
from keras_transformer.decoding.options import DecodingOptions


@click.command("translate-file")
@click.argument("model")
@click.argument("file")
@click.option("--output", required=True, metavar="FILE", help="The translated document.")
@shared.encoding
@shared.text
@shared.decoding
@shared.language
@click.option("--target-language", metavar="CODE", help="To write into a PO, XLIFF or HTML file.")
@threads
@shared.code
def translate_file(
    model: str,
    file: str,
    output: str,
    encoding: str,
    shortlist: str | None,
    language: str | None,
    target_language: str | None,
    code: tuple[str, ...],
    **options: Any,
) -> None:
    """Translate a PO, XLIFF, SRT, VTT, Markdown or HTML FILE, and keep its structure."""
    from keras_transformer.documents import formats, translation

    output = "/dev/stdout" if output == "-" else output
    check_results(output, [model], file, options["glossary"], shortlist, *code)
    translation.check_same_format(file, output)
    text_options = take_text_options(options)
    options = shared.given(options)
    DecodingOptions.for_translation(**options)
    document = formats.read_document(file, encoding, target_language)
    translator = load_translator(model, code)
    options["shortlist"] = read_shortlist(translator, shortlist, encoding)
    options = shared.given(options | text_options | {"language": language})
    with tqdm(unit=" texts", delay=5, mininterval=2) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        counts = translation.translate_document(translator, document, output, progress, **options)
    click.echo(
        f"{output}: segments translated: {counts.translated:,}; translations kept: "
        f"{counts.kept:,}; left untranslated: {counts.left:,}.",
        err=True,
    )
