"""The `train` command."""

import dataclasses
import typing
from typing import Any

import click

from keras_transformer.cli import corpora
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
        if (default := field.metadata.get("tiny", field.default)) is not None:
            text += f"  [{'tiny' if cls is presets.Recipe else 'default'}: {default}]"
        if kind is bool:
            return click.option(f"{name}/--no-{name[2:]}", default=None, help=text)
        choices = field.metadata.get("choices")
        return click.option(name, type=click.Choice(choices) if choices else kind, help=text)

    return shared.group(*map(flag, dataclasses.fields(cls)))


@click.command(cls=corpora.OrderedCommand)
@corpora.flags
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

    With no corpus it trains on the demo: generated English and Chinese phrases. For several
    corpora, or several validation sets, repeat their flags.
    """
    given = corpora.Corpora(options)
    if not given.training and (given.validation or options["init"]):
        raise InputError("Give the pairs to train on: --source and --target, --pairs or --dataset.")
    options = shared.given(options)

    start_tensorflow("training", code)
    from keras_transformer.corpora.datasets import load_dataset
    from keras_transformer.training import run

    named, pairs, valid_pairs = given.training or ["demo"], [], []
    for corpus in named:
        splits = load_dataset(corpus) if isinstance(corpus, str) else None
        pairs.append(splits.train if splits else corpus)
        valid_pairs.append(splits.validation if splits else None)
    if named == ["demo"] and "init" not in options:
        options = DEMO_SIZES | options
    if named == ["demo"] and not options.keys() & set(presets.BUDGET):
        options["minutes"] = DEMO_MINUTES
    for name in options.keys() & set(presets.CLASSES):
        options[name] = find_class(presets.flag(name), options[name])
    options |= {"valid_pairs": given.validation or valid_pairs, "weights": given.weights}
    if translator := run.train(pairs, output, **options):
        _print_result(output, translator.metadata)


def _print_result(output: str, metadata: dict[str, Any]) -> None:
    """The model's score; and each set's, with that before the run, where there is more to say."""
    step, sets = metadata["step"], metadata.get("validation_sets", [])
    fine_tuned = any(entry["before"] for entry in sets)
    click.echo(
        f"{output} holds the model of step {step}, with a {'mean ' * (len(sets) > 1)}validation "
        f"BLEU of {metadata['validation']['bleu']:.1f}."
    )
    for entry in sets if fine_tuned or len(sets) > 1 else ():
        figures = []
        for key, title in (("bleu", "BLEU"), ("chrf", "chrF")):
            after, before = entry["scores"][key], (entry["before"] or {}).get(key)
            change = f"{before:.1f} -> {after:.1f} ({after - before:+.1f})" if fine_tuned else ""
            figures.append(f"{title} {change or f'{after:.1f}'}")
        click.echo(f"{entry['name']}, {entry['pairs']:,} pairs: {', '.join(figures)}")
    if fine_tuned and not step:
        click.echo(
            "Warning: no step scored above the model of --init, so these are its weights. Validate "
            "on pairs of the new kind too, or try another --learning-rate.",
            err=True,
        )
