"""`headway pause`, `resume` and `stop`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from headway_proxy.cli.admin_options import admin_options
from headway_proxy.timeline import plain

if TYPE_CHECKING:
    from headway_proxy.discovery import LocalProxy

_run_argument = click.argument("run")
_why_option = click.option(
    "--why", metavar="TEXT", default="", help="Kept with the order. The agent is not told."
)


def _duration(text: str) -> float:
    from headway_proxy.config import parse_duration  # Late, so that help comes at once.

    return parse_duration(text)


@click.command()
@_run_argument
@_why_option
@admin_options
def pause(proxies: Sequence["LocalProxy"], as_json: bool, run: str, why: str) -> None:
    """Refuse or hold a run's calls until it is resumed."""
    _give("pause", proxies, as_json, run, why, {})


@click.command()
@_run_argument
@_why_option
@admin_options
def stop(proxies: Sequence["LocalProxy"], as_json: bool, run: str, why: str) -> None:
    """Refuse a run's calls, and those being held, until it is resumed."""
    _give("stop", proxies, as_json, run, why, {})


@click.command()
@_run_argument
@click.option("--note", metavar="TEXT", help="Tell the model this.")
@click.option("--extra-steps", metavar="N", type=click.IntRange(0), help="Add to its step budgets.")
@click.option("--extra-tokens", metavar="N", type=click.IntRange(0), help="Add to its token budgets.")
@click.option("--extra-cost", metavar="DOLLARS", type=click.FloatRange(0), help="Add to its cost budgets.")
@click.option("--extra-time", metavar="DURATION", type=_duration, help="Add to its time budgets, as in 10m.")
@click.option(
    "--leave-alone/--judge-again",
    default=None,
    help="Stop judging it for loops, or start again. Budgets count.",
)
@_why_option
@admin_options
def resume(proxies: Sequence["LocalProxy"], as_json: bool, run: str, why: str, **terms: Any) -> None:
    """Lift a run's halts and start its count afresh.

    \b
    headway resume job-42 --note "The archive is offline. Use the cache."
    headway resume job-42 --extra-steps 100
    """
    _give("resume", proxies, as_json, run, why, {name: one for name, one in terms.items() if one is not None})


def _give(
    order: str, proxies: Sequence["LocalProxy"], as_json: bool, run: str, why: str, terms: dict[str, Any]
) -> None:
    from headway_proxy.cli.admin_client import call, find_run, run_path

    proxy, before = find_run(proxies, run)
    cause = f"{_user()}, by command" + (f": {why}" if why else "")
    after = call(proxy, f"{run_path(run)}/{order}", {"cause": cause, **terms})
    if as_json:
        click.echo(json.dumps(after))
    else:
        click.echo(plain(f"{run} is {after['state']}{_what_changed(before, after)}."))
    for warning in after["warnings"]:
        for budget in after["spent_budgets"]:
            warning = warning.replace(budget["needs"], f"--{budget['needs'].replace('_', '-')}")
        click.secho(plain(f"Warning: {warning}"), fg="yellow", err=True)


def _what_changed(before: dict[str, Any], after: dict[str, Any]) -> str:
    if before["state"] != after["state"]:
        return f" (it was {before['state']})"
    return " with its halts lifted" if before["halts"] and not after["halts"] else ", as it was"


def _user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (OSError, KeyError):  # A container's user may have no name.
        return "Someone"
