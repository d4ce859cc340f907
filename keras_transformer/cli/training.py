"""The `train` command."""

import dataclasses
import typing
from typing import Any

import click

from keras_transformer.cli import options as shared
from keras_transformer.cli.startup import find_class, start_tensorflow
from keras_transformer.cli.threads import threads
from keras_transformer.errors import InputError
from keras_transformer.training import presets

DEMO_MINUTES = 0.75
# The demo has a few hundred words. A larger vocabulary would learn whole phrases as pieces.
DEMO_SIZES = {"vocab_size": 700, "batch_tokens": 1024}


def _flags_of(cls: type) -> shared.Decorator:
    """One flag for each field of a dataclass in `presets`."""

    def flag(field: dataclasses.Field[Any]) -> shared.Decorator:
        kind = (typing.get_args(field.type) or [field.type])[0]
        name, text = presets.flag(field.name), field.metadata["help"]
        if field.default is not None:
            text += f"  [{'tiny' if cls is presets.Recipe else 'default'}: {field.default}]"
        if kind is bool:
            return click.option(f"{name}/--no-{name[2:]}", default=None, help=text)
        choices = field.metadata.get("choices")
        return click.option(name, type=click.Choice(choices) if choices else kind, help=text)

    return shared.group(*map(flag, dataclasses.fields(cls)))


@click.command()
@shared.corpus
@click.option("--valid-source", metavar="FILE", help="Validation sentences.  [default: held out]")
@click.option("--valid-target", metavar="FILE", help="Their translations.")
@click.option("--valid-pairs", metavar="FILE", help="Validation pairs, laid out like --pairs.")
@click.option("--output", required=True, metavar="DIR", help="The model folder to write or resume.")
@click.option(
    "--preset", type=click.Choice(list(presets.PRESETS)), default="tiny", show_default=True
)
@click.option("--init", metavar="MODEL", help="Fine-tune this model.")
@_flags_of(presets.Recipe)
@_flags_of(presets.RunOptions)
@threads
@shared.code
@shared.group(
    *(
        click.option(presets.flag(name), metavar="CLASS", help="A subclass, from --code.")
        for name in presets.CLASSES
    )
)
def train(output: str, code: tuple[str, ...], **options: Any) -> None:
    """Train a translator, or resume its training.

    With no corpus it trains on the demo: generated English and Chinese phrases.
    """
    corpus = shared.CorpusFlags(options)
    pairs = corpus.files()
    valid_files = [options.pop(f"valid_{name}") for name in ("source", "target", "pairs")]
    valid_pairs = corpus.open(valid_files[0], valid_files[1], valid_files[2], "--valid-")
    if pairs and valid_pairs and pairs.sides and valid_pairs.sides == pairs.sides[::-1]:
        corpus.layout["columns"] = pairs.sides  # the same languages in the other order
        valid_pairs = corpus.open(None, None, valid_files[2], "--valid-")
    if not (pairs or corpus.dataset) and (valid_pairs or options["init"]):
        raise InputError("Give the pairs to train on: --source and --target, --pairs or --dataset.")
    options = shared.given(options)

    start_tensorflow("training", code)
    from keras_transformer.corpora.datasets import load_dataset
    from keras_transformer.training import run

    if pairs is None:
        name = corpus.dataset or "demo"
        splits = load_dataset(name)
        pairs, valid_pairs = splits.train, valid_pairs or splits.validation
        if name == "demo" and "init" not in options:
            options = DEMO_SIZES | options
        if name == "demo" and not options.keys() & set(presets.BUDGET):
            options["minutes"] = DEMO_MINUTES
    for name in options.keys() & set(presets.CLASSES):
        options[name] = find_class(presets.flag(name), options[name])
    if translator := run.train(pairs, output, valid_pairs=valid_pairs, **options):
        step, bleu = translator.metadata["step"], translator.metadata["validation"]["bleu"]
        click.echo(
            f"{output} holds the model of step {step}, with a validation BLEU of {bleu:.1f}."
        )
