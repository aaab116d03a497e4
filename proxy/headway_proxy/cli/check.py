"""`headway check`."""

import os
from typing import TYPE_CHECKING

import click

from headway_proxy.cli.options import NoArguments, serving_options

if TYPE_CHECKING:
    from headway_proxy.config import Config


@click.command(cls=NoArguments)
@serving_options
def check(config: "Config") -> None:
    """Validate the configuration and print what is in force."""
    from headway_proxy.config.report import cautions, describe_config

    if not (click.get_current_context().params["config_path"] or os.environ.get("HEADWAY_CONFIG")):
        click.echo("No file was read. To check one, name it with -c FILE.", err=True)
    click.echo(f"The configuration is valid.\n\n{describe_config(config)}")
    for caution in cautions(config):
        click.echo(f"Warning: {caution}", err=True)
