"""The `train` command."""

import dataclasses
import typing
from typing import Any

import click
import cloup

import keras_transformer
from keras_transformer.cli import corpora
from keras_transformer.cli import options as shared
from keras_transformer.cli.startup import find_class, start_tensorflow
from keras_transformer.cli.threads import threads
from keras_transformer.errors import InputError
from keras_transformer.training import presets

DEMO_MINUTES = 0.75
# The demo has a few hundred words. A larger vocabulary would learn whole phrases as pieces.
DEMO_SIZES = {"vocab_size": 700, "batch_tokens": 1024}
_CLASS_HELP = "A class of --code, or of this package."


def _flags_in(group: str) -> list[shared.Decorator]:
    """One flag for each field in that group of `Recipe` and of `RunOptions`."""

    def flag(field: dataclasses.Field[Any], title: str) -> shared.Decorator:
        kind: Any = (typing.get_args(field.type) or [field.type])[0]
        name, text = presets.flag(field.name), field.metadata["help"]
        if (default := field.metadata.get("tiny", field.default)) is not None:
            text += f"  [{title}: {('off', 'on')[default] if kind is bool else default}]"
        if kind is bool:
            return cloup.option(f"{name}/--no-{name[2:]}", default=None, help=text)
        choices = field.metadata.get("choices")
        return cloup.option(name, type=click.Choice(choices) if choices else kind, help=text)

    return [
        flag(field, title)
        for cls, title in ((presets.Recipe, "tiny"), (presets.RunOptions, "default"))
        for field in dataclasses.fields(cls)
        if field.metadata["group"] == group
    ]


def _group(title: str, *first: shared.Decorator) -> shared.Decorator:
    return cloup.option_group(title, *first, *_flags_in(title))


@cloup.command(cls=corpora.OrderedCommand, formatter_settings={"col1_max_width": 28})
@_group(
    presets.EVERYDAY,
    *corpora.TRAINING_FLAGS,
    cloup.option("--output", required=True, metavar="DIR", help="Model folder to write or resume."),
    cloup.option(
        "--preset",
        type=click.Choice(list(presets.PRESETS)),
        default="tiny",
        show_default=True,
        help="The model's size and recipe. Any flag overrides it.",
    ),
    cloup.option("--init", metavar="MODEL", help="Fine-tune this model."),
)
@_group(presets.DATA, *corpora.LAYOUT_FLAGS)
@_group(presets.VALIDATION, *corpora.VALIDATION_FLAGS)
@_group(presets.MODEL)
@_group(
    "Your own classes",
    shared.code,
    *(cloup.option(presets.flag(x), metavar="CLASS", help=_CLASS_HELP) for x in presets.CLASSES),
)
@_group(presets.OPTIMIZER)
@_group(presets.REGULARIZATION)
@_group(presets.HARDWARE, threads)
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
        options[name] = _class_named(presets.flag(name), options[name])
    options |= {"valid_pairs": given.validation or valid_pairs, "weights": given.weights}
    if translator := run.train(pairs, output, **options):
        _print_result(output, translator.metadata)


def _class_named(option: str, name: str) -> Any:
    """That of `--code`, or else a public one such as RMSNorm."""
    try:
        return find_class(option, name)
    except InputError:
        if not isinstance(cls := getattr(keras_transformer, name, None), type):
            raise
        return cls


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
