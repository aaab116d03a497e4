"""`headway run`."""

import os
import random
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headway_proxy.cli.options import proxy_options
from headway_proxy.recording import Extra, record_options
from headway_proxy.system.loop import run_to_the_end

if TYPE_CHECKING:
    from headway_proxy.config import Config

_CONSONANTS = "bcdfghjklmnpqrstvwxz"


def _run_id(_context: click.Context, _option: click.Parameter, name: str | None) -> str:
    from headway_proxy.protocols.identity import LONGEST_RUN_ID
    from headway_proxy.relay.addresses import has_dot_segment

    if name is None:
        # A refusal quotes the id, and some agents retry any error whose text holds 429 or 503.
        return f"run-{time.strftime('%Y-%m-%d-%H-%M')}-{''.join(random.choices(_CONSONANTS, k=7))}"
    if not 0 < len(name) <= LONGEST_RUN_ID or not name.isprintable():
        raise click.BadParameter(f"a run id has 1 to {LONGEST_RUN_ID} printable characters")
    if has_dot_segment(f"/{name}"):
        raise click.BadParameter("a run id goes in a URL's path, so it cannot have . or .. as a segment")
    return name


def _grace(_context: click.Context, _option: click.Parameter, text: str) -> float | None:
    from headway_proxy.config import parse_duration

    try:
        return None if text.lower() == "off" else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


# Options end at the command's name, so that its own flags need no `--` before them.
@click.command(context_settings={"allow_interspersed_args": False})
@proxy_options
@record_options
@click.option("--run", "run_id", metavar="ID", callback=_run_id, help="The run's id. A fresh one by default.")
@click.option(
    "--report",
    "report_path",
    metavar="FILE",
    type=click.Path(path_type=Path, dir_okay=False, readable=False),
    help="Where to save the report as JSON. By default, in your state directory.",
)
@click.option(
    "--grace",
    metavar="DURATION",
    default="1m",
    show_default=True,
    callback=_grace,
    help="End the command if it sends nothing but refused calls for this long after a stop. Or 'off'.",
)
@click.option(
    "--forward",
    is_flag=True,
    help="Also guard tools whose base URL is fixed, through HTTPS_PROXY and a local CA. Needs mitmproxy.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    config: "Config",
    recorders: list[Extra],
    run_id: str,
    report_path: Path | None,
    grace: float | None,
    forward: bool,
    command: tuple[str, ...],
) -> None:
    """Guard one agent, with no change to its code.

    \b
    headway run -- python agent.py
    headway run -- claude -p "Fix the failing test"

    \b
    It exits with the command's status, or 128 + its signal, except for these:
      122       The run or its last conversation is stopped, or a quota has paused it.
                Never when observing.
      125       The proxy could not start.
      126, 127  The command could not be run, or was not found.
    """
    from headway_proxy.launch.child import Signals

    signals = Signals()  # Before any thread starts, because threads inherit the signal mask.

    from headway_proxy.launch.session import Job, guard
    from headway_proxy.relay.capacity import raise_file_limit

    raise_file_limit()
    job = Job(command, dict(os.environ), run_id, report_path, grace, forward, recorders)
    raise click.exceptions.Exit(run_to_the_end(guard(config, job, signals)))
