"""Groups of flags that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from keras_transformer.cli.threads import threads as threads

Decorator = Callable[[Any], Any]


def group(*decorators: Decorator) -> Decorator:
    """One decorator that adds all of these, in the order in which `--help` is to list them."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user gave. The others keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


code = click.option(
    "--code", multiple=True, metavar="FILE.py", help="Run this file first, for your layer classes."
)
encoding = click.option("--encoding", default="utf-8", help="Of the input files.  [default: utf-8]")

decoding = group(
    click.option("--beam-size", type=int, help="1 is greedy search.  [default: 4]"),
    click.option("--length-penalty", type=float, help="Higher favours longer text.  [default: 1]"),
    click.option(
        "--early-stop/--no-early-stop",
        default=None,
        help="End a beam search once a better result is unlikely, not impossible.  [default: on]",
    ),
    click.option("--min-length", type=int, help="The fewest tokens to produce."),
    click.option("--max-length", type=int, help="The most tokens to produce."),
    click.option("--sample", is_flag=True, default=None, help="Draw tokens instead of searching."),
    click.option("--temperature", type=float, help="Divides the logits before a draw."),
    click.option("--top-k", type=int, help="Draw among this many tokens."),
    click.option("--top-p", type=float, help="Draw among the tokens with this much probability."),
    click.option("--seed", type=int, help="Makes the draws repeatable."),
    click.option("--repetition-penalty", type=float, help="Above 1, discourages repeats."),
    click.option("--no-repeat-ngram-size", type=int, help="No run this long may occur twice."),
    click.option("--shortlist", metavar="FILE", help="Use only the pieces of this target text."),
    click.option("--cache/--no-cache", "use_cache", default=None, help="The key/value cache."),
)
xla = click.option(
    "--xla/--no-xla",
    "jit_compile",
    default=None,
    help="Compile the search with XLA, for a shorter wait for one sentence.",
)


text = group(
    click.option(
        "--glossary", metavar="FILE", help="Terms and their translations, in two columns."
    ),
    click.option("--glossary-encoding", default="utf-8", help="Of that file.  [default: utf-8]"),
    click.option("--protect", multiple=True, metavar="PATTERN", help="Keep its matches unchanged."),
    click.option(
        "--prepare/--no-prepare",
        default=None,
        help="Normalise text, protect its spans and check each result.  [default: the model's]",
    ),
)
split_sentences = click.option(
    "--split-sentences/--no-split-sentences",
    default=None,
    help="Translate a line sentence by sentence.  [default: on, unless the corpus had paragraphs]",
)
language = click.option(
    "--language", metavar="CODE", help="Split sentences with sentencex, by this language's rules."
)
