"""The `serve` command."""

import click

serve = click.Command("serve")
