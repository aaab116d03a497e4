"""`headway demo`."""

import logging
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import unquote_plus

import click

from headway_proxy.cli.loop import run_to_the_end
from headway_proxy.cli.timeline import step_line
from headway_proxy.demo.scenarios import SCENARIOS

if TYPE_CHECKING:
    from headway_proxy.demo.stage import Stage

_SECONDS_TO_READ_A_STEP = 0.12
_EPILOG = "\b\nScenarios:\n" + "\n".join(
    f"  {name:<11} {scenario.story}" for name, scenario in SCENARIOS.items()
)


@click.command(epilog=_EPILOG)
@click.argument("scenario", required=False, type=click.Choice(list(SCENARIOS)), metavar="[SCENARIO]")
def demo(scenario: str | None) -> None:
    """Watch scripted agents and tools go through the real proxy, offline.

    Without a SCENARIO it plays them all.
    """
    logging.getLogger("headway").setLevel(logging.ERROR)  # The steps are shown below instead.
    if surprises := run_to_the_end(_play_all([scenario] if scenario else list(SCENARIOS))):
        raise click.ClickException(f"These scenarios did not end as expected: {', '.join(surprises)}.")
    click.echo("To guard a tool of your own: headway serve --upstream NAME=URL")


async def _play_all(names: Sequence[str]) -> list[str]:
    from headway_proxy.demo.stage import staged

    async with staged() as stage:
        return [name for name in names if await _play(stage, name) != SCENARIOS[name].ending]


async def _play(stage: "Stage", name: str) -> str:
    import asyncio

    scenario, calls = SCENARIOS[name], 0
    click.echo(f"{click.style(name, bold=True)}: {scenario.story}")
    ending, last_line = "finish", "Finished."
    async for exchange in stage.play(name, scenario):
        headers = exchange.headers
        decision, calls = headers["Headway-Decision"], calls + 1
        facts = f"{exchange.status} {'refused' if exchange.refused else headers['Headway-Outcome']:<8}"
        detail = exchange.phrase if exchange.refused else headers.get("Headway-Detail", "")
        click.echo(step_line(calls, unquote_plus(exchange.request), facts, decision, detail))
        if exchange.refused:
            lasting = f", for {headers['Retry-After']} s" if "Retry-After" in headers else ""
            ending = decision
            last_line = f"Halted after {calls - 1} calls: {decision}, {headers['Headway-Reason']}{lasting}."
        if sys.stdout.isatty():
            await asyncio.sleep(_SECONDS_TO_READ_A_STEP)
    click.echo(f"  {last_line}\n")
    return ending
