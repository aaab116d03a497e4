"""`headway serve`, and `headway check`, which takes the same options."""

import os
import sys
from typing import TYPE_CHECKING

import click

from headway_proxy.cli.options import NoArguments, read_config_again, serving_options
from headway_proxy.recording import Extra, record_options
from headway_proxy.system.loop import run_to_the_end

if TYPE_CHECKING:
    from headway_proxy.config import Config


@click.command(cls=NoArguments)
@serving_options
@record_options
def serve(config: "Config", recorders: list[Extra]) -> None:
    """Run the proxy.

    \b
    headway serve --upstream search=https://api.example.com
    curl -i localhost:8787/r/job-42/search/v1/find?q=paris

    SIGHUP reloads the file. SIGTERM lets calls in flight finish.
    """
    from headway_proxy.engine.context import warn_if_open
    from headway_proxy.outputs.logs import set_up_logging
    from headway_proxy.relay.capacity import raise_file_limit
    from headway_proxy.relay.listening import ListenError
    from headway_proxy.serving.process import serve_alone, serve_with_workers
    from headway_proxy.serving.supervisor import WorkerError

    if not config.relayed:
        raise click.UsageError("There is nothing to relay. Give --upstream NAME=URL, or a file with -c.")
    if config.workers > 1 and sys.platform == "win32":
        raise click.UsageError("Workers cannot share a port on Windows. Run several proxies instead.")
    set_up_logging(config.log_format)
    warn_if_open(config)
    raise_file_limit()
    live = serve_with_workers if config.workers > 1 else serve_alone
    try:
        run_to_the_end(live(config, read_config_again, recorders))
    except (ListenError, WorkerError) as error:
        raise click.ClickException(str(error)) from error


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
