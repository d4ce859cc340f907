"""The flag `--threads`. It takes effect as it is parsed, so before TensorFlow is imported."""

import click

from keras_transformer.runtime import set_threads


def _use(context: click.Context, _: click.Parameter, count: int | None) -> None:
    if count is not None:
        set_threads(count)
        context.call_on_close(lambda: set_threads(None))


threads = click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    metavar="N",
    callback=_use,
    expose_value=False,
    help="Cores to use.  [default: all, within a container's quota]",
)
