"""The `headway` command. Each subcommand imports its libraries only when it runs."""

import click

from headway_proxy.build import build_name
from headway_proxy.cli.check import check
from headway_proxy.cli.demo import demo
from headway_proxy.cli.mcp import mcp
from headway_proxy.cli.replay import replay
from headway_proxy.cli.run import run
from headway_proxy.cli.runs import runs, show
from headway_proxy.cli.serve import serve
from headway_proxy.cli.steer import pause, resume, stop


@click.group(
    commands=[serve, run, mcp, demo, replay, check, runs, show, pause, resume, stop],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(build_name(), message="headway %(version)s")
def main() -> None:
    """A proxy between an AI agent and its tools that halts a run once it has stopped making headway.

    New here? Watch it work with `headway demo`.
    """
