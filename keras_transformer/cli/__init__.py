"""The `keras-transformer` command: arguments and printing only."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from keras_transformer import __version__
from keras_transformer.cli import documents, models, serving, training, translating
from keras_transformer.errors import InputError, Interrupted, MissingExtraError, TrainingError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def command() -> None:
    """Train a Transformer translator, use it and export it."""


for subcommand in (
    training.train,
    translating.translate,
    documents.translate_file,
    serving.serve,
    translating.evaluate,
    translating.score,
    models.export,
    models.import_hf,
    models.attention,
):
    command.add_command(subcommand)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its status. A user's mistake is reported in one line."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            return command.main(arguments, "keras-transformer", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return 2
        except click.ClickException as error:
            return _fail(f"{error.format_message()} See --help.", error.exit_code)
        except click.Abort as error:
            if isinstance(stop := error.__cause__, Interrupted):
                click.echo(str(stop), err=True)
                return 128 + stop.signal_number
            return 130
        except (InputError, MissingExtraError, TrainingError) as error:
            return _fail(str(error))
        except OSError as error:
            return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _fail(message: str, status: int = 1) -> int:
    print("Error:", " ".join(message.split()), file=sys.stderr)
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)
