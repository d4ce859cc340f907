"""The `translate-file` command."""

import click

translate_file = click.Command("translate-file")
