"""The `export`, `import-hf` and `attention` commands."""

import warnings
from typing import Any

import click

from keras_transformer.cli import options as shared
from keras_transformer.cli.startup import quiet, start_tensorflow
from keras_transformer.cli.translating import (
    check_decoding,
    check_results,
    load_translator,
    read_shortlist,
    take_text_options,
)
from keras_transformer.files import check_new_folder


@click.command()
@click.argument("model")
@click.argument("folder", metavar="DIR")
@click.option(
    "--format",
    type=click.Choice(["savedmodel", "ctranslate2", "litert"]),
    default="savedmodel",
    show_default=True,
)
@click.option("--quantize", type=click.Choice(["int8"]), help="For CTranslate2 and LiteRT.")
@click.option("--version", type=int, help="Write DIR/VERSION, as TensorFlow Serving expects.")
@click.option(
    "--ids-only", is_flag=True, default=None, help="A SavedModel with no tokenizer in it."
)
@click.option("--max-source-length", type=int, help="LiteRT's input length.  [default: 64]")
@shared.decoding
@shared.xla
@shared.text
@shared.split_sentences
@click.option("--n-best", type=int, help="Results for each text.")
@shared.encoding
@shared.code
def export(model: str, folder: str, encoding: str, code: tuple[str, ...], **options: Any) -> None:
    """Write MODEL to DIR for another runtime. Decoding flags are built into a SavedModel."""
    check_new_folder(folder if options["version"] is None else f"{folder}/{options['version']}")
    check_decoding(options)
    text_options = take_text_options(options)
    translator = load_translator(model, code)
    options["shortlist"] = read_shortlist(translator, options["shortlist"], encoding)
    with quiet(), warnings.catch_warnings(record=True) as caught:
        translator.export(folder, **shared.given(options), **text_options)
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
    click.echo(f"Exported to {folder}.", err=True)


@click.command("import-hf")
@click.argument("name", metavar="NAME_OR_DIR")
@click.argument("folder", metavar="DIR")
@click.option(
    "--source-prefix",
    metavar="TEXT",
    help='Goes before each source, such as "translate English to German:" or ">>deu<<".',
)
def import_hf(name: str, folder: str, source_prefix: str | None) -> None:
    """Convert a Marian or T5 model, from Hugging Face or a local folder, into the folder DIR."""
    check_new_folder(folder)
    start_tensorflow("decoding")
    from keras_transformer.translator import Translator

    translator = Translator.from_pretrained(name, source_prefix=source_prefix)
    translator.save(folder)
    licence = translator.metadata["license"] or "not stated"
    click.echo(f"Imported {name} (licence: {licence}) into {folder}.", err=True)
    tokenizer = translator.tokenizer
    choices = translator.metadata.get("task_prefixes") or tokenizer.language_tokens
    if choices and not tokenizer.source_prefix:
        named = ", ".join(f'"{choice}"' for choice in choices[:12])
        warnings.warn(
            f"This model is told its task by a prefix, such as {named}. Start each source with "
            "one, or import it again with --source-prefix.",
            stacklevel=1,
        )


@click.command()
@click.argument("model")
@click.argument("text")
@click.option("--output", required=True, metavar="FILE.png", help="Also .svg or .pdf.")
@click.option("--target", metavar="TEXT", help="Show this translation instead of the model's.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice(["encoder", "decoder", "cross"]),
    default=["encoder", "decoder", "cross"],
    help="May be repeated.  [default: all three]",
)
@click.option("--layer", type=int, default=-1, help="A layer from 1.  [default: the last]")
@click.option("--all-layers", is_flag=True, help="Draw every layer.")
@shared.code
def attention(
    model: str,
    text: str,
    output: str,
    target: str | None,
    kinds: tuple[str, ...],
    layer: int,
    all_layers: bool,
    code: tuple[str, ...],
) -> None:
    """Translate TEXT with MODEL, and draw each head's attention as a heat map."""
    from keras_transformer.translator import heat_maps

    check_results(output, [model], *code)
    heat_maps.format_of(output)
    maps = load_translator(model, code).attention(text, target)
    maps.plot(output, kinds, None if all_layers else layer)
    click.echo(maps.translation)
