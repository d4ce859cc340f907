"""The `serve` command."""

import asyncio
import ipaddress
import warnings
from pathlib import Path
from typing import Any

import click

from keras_transformer.cli import options as shared
from keras_transformer.cli.translating import load_translator, take_text_options
from keras_transformer.errors import InputError, import_extra
from keras_transformer.server.languages import UNNAMED, Direction, Languages
from keras_transformer.server.origins import Origins
from keras_transformer.server.query import Limits

_EACH = "Once for all models, or once for each.  [default: the model's own, if it says]"


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 admits anyone.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=5000, show_default=True, help="0 picks one."
)
@click.option(
    "--allow-origin",
    "allowed_origins",
    multiple=True,
    metavar="ORIGIN",
    help="A site whose pages may call the server, or a reverse proxy's public address, as in "
    "https://example.org. * allows all.",
)
@click.option("--source-language", "sources", multiple=True, metavar="CODE", help=_EACH)
@click.option("--target-language", "targets", multiple=True, metavar="CODE", help=_EACH)
@click.option("--beam-size", type=click.IntRange(1, 64), default=4, show_default=True)
@click.option(
    "--max-characters",
    type=click.IntRange(1, 1_000_000),
    default=Limits.characters,
    show_default=True,
    help="In one request.",
)
@click.option(
    "--max-requests",
    type=click.IntRange(1),
    default=Limits.requests,
    show_default=True,
    help="At once. Further ones get status 429.",
)
@shared.text
@shared.threads
@shared.code
def serve(
    models: tuple[str, ...],
    host: str,
    port: int,
    allowed_origins: tuple[str, ...],
    sources: tuple[str, ...],
    targets: tuple[str, ...],
    beam_size: int,
    max_characters: int,
    max_requests: int,
    code: tuple[str, ...],
    **options: Any,
) -> None:
    """Translate over HTTP with each MODEL, by LibreTranslate's API and on a page."""
    for module in ("aiohttp", "babel", "py3langid"):
        import_extra(module, "serve")
    from keras_transformer.server import running
    from keras_transformer.server.app import Api
    from keras_transformer.server.service import Service

    text_options = take_text_options(options)
    directions = _directions(models, sources, targets)
    if text_options["glossary"] and len({direction.target for direction in directions}) > 1:
        raise InputError(
            "A --glossary has one target language, but these models have several. Build each "
            "model's into an export of it, with `export --format ctranslate2 --glossary`."
        )
    with running.bind(host, port) as listener:
        is_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        origins = Origins(allowed_origins, host if is_loopback else None)
        services = {
            direction: Service(load_translator(model, code), beam_size, **text_options)
            for model, direction in zip(models, directions, strict=True)
        }
        for service in services.values():
            service.warm_up()
        # These name lines of a batch, which mean nothing here.
        warnings.filterwarnings("ignore", "Over the model's limit")
        warnings.filterwarnings("ignore", module="aiohttp")  # these quote a caller's headers
        if directions == [UNNAMED]:
            _say("No --source-language and --target-language, so any codes reach the model.")
        if not is_loopback:
            _say("Anyone who can reach this address can use the server: it asks for no key.")
        api = Api(services, Limits(max_characters, max_requests), origins)
        asyncio.run(running.serve(api, listener, _say))


def _directions(
    models: tuple[str, ...], sources: tuple[str, ...], targets: tuple[str, ...]
) -> list[Direction]:
    """The languages of each model: by the flags, or else by its metadata."""
    from keras_transformer.translator.stored import read_metadata

    known = [read_metadata(Path(model)) for model in models]
    sides: list[tuple[Any, ...]] = []
    for side, codes in (("source", sources), ("target", targets)):
        if len(codes) not in (0, 1, len(models)):
            raise InputError(f"Give --{side}-language once, or once for each model in turn.")
        codes = codes * len(models) if len(codes) == 1 else codes
        own = tuple(metadata.get(f"{side}_language") for metadata in known)
        sides.append(codes or own)
    if sides == [(None,), (None,)]:
        return [Direction(*UNNAMED)]
    for model, *pair in zip(models, *sides, strict=True):
        if None in pair:
            raise InputError(
                f"{model} does not say its languages. Give --source-language and "
                "--target-language, once for all models or once for each."
            )
    return Languages([Direction(*pair) for pair in zip(*sides, strict=True)]).directions


def _say(message: str) -> None:
    click.echo(message, err=True)
