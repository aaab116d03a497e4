"""The commands that call the admin API. Their imports are late, so that help comes at once."""

import json
import operator
import os
import secrets
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import click

from headway_proxy.cli.options import admin_options
from headway_proxy.system.discovery import HISTORY, LocalProxy
from headway_proxy.system.terminal import plain

_LARGEST_PAGE = 1000
_MOST_QUOTAS = 10
_SORT_FIELDS = {"started": "started_at", "updated": "updated_at", "steps": "steps", "cost": "cost"}

_run_argument = click.argument("run")
_why_option = click.option(
    "--why", metavar="TEXT", default="", help="Kept with the order. The agent is not told."
)


def _duration(text: str) -> float:
    from headway_proxy.config import parse_duration

    return parse_duration(text)


@click.command()
@click.argument("text", default="")
@click.option(
    "--state",
    type=click.Choice(["running", "paused", "stopped", "completed"]),
    help="Only runs in this state.",
)
@click.option(
    "--flag",
    type=click.Choice(["halted", "would-halt", "silent", "was-halted"]),
    help="Only runs with a halt of any scope, that would have one, that have gone quiet, or that had one.",
)
@click.option("--sort", type=click.Choice(list(_SORT_FIELDS)), default="started", help="Greatest first.")
@click.option("-n", "--limit", type=click.IntRange(0), default=50, help="The most to list: 50, or 0 for all.")
@admin_options
def runs(
    proxies: Sequence[LocalProxy],
    as_json: bool,
    text: str,
    state: str | None,
    flag: str | None,
    sort: str,
    limit: int,
) -> None:
    """List runs, or those with TEXT in their id, reason, tools, program or folder, and total each day."""
    from headway_proxy.cli.admin_client import AdminError, find_quotas

    query = {"q": text, "state": state or "", "flag": flag or "", "sort": sort}
    pages, faults = [], []
    for proxy in proxies:
        try:
            pages.append(_fetch(proxy, query, limit))
        except AdminError as error:
            faults.append(error)
    if not pages:
        raise faults[0]
    for fault in faults:
        click.echo(f"Warning: {fault.message}", err=True)
    listing = _merged(pages, _SORT_FIELDS[sort], limit)
    if listing["stale"]:
        click.echo("Warning: the store did not answer, so other proxies' latest runs are missing.", err=True)
    quotas, quota_count = list[dict[str, Any]](), 0
    with suppress(AdminError):  # The runs are worth listing while the store is down.
        quotas, quota_count = find_quotas(proxies)
    if as_json:
        click.echo(json.dumps(listing | {"quotas": quotas}))
    elif listing["runs"]:
        from headway_proxy.cli.run_tables import print_runs

        print_runs(listing, with_address=len(proxies) > 1)
    else:
        click.echo(
            "No run matches." if text or state or flag else "No runs yet. A run begins with its first call."
        )
    if quotas and not as_json:
        from headway_proxy.cli.run_tables import print_quotas

        click.echo()
        print_quotas(quotas[:_MOST_QUOTAS], quota_count)


@click.command()
@_run_argument
@click.option(
    "-n",
    "--steps",
    type=click.IntRange(0),
    default=20,
    help="The latest to list, besides the evidence: 20, or 0 for all kept.",
)
@admin_options
def show(proxies: Sequence[LocalProxy], as_json: bool, run: str, steps: int) -> None:
    """Show a run: why it was halted, its latest steps, and what was done to it."""
    from headway_proxy.cli.admin_client import find_run

    proxy, detail = find_run(proxies, run, needs="run" if as_json else "unsent")
    if as_json:
        click.echo(json.dumps(detail))
    else:
        from headway_proxy.cli.run_tables import print_run

        print_run(detail, "" if proxy.command == HISTORY else proxy.admin_url, steps)


@click.command()
@_run_argument
@_why_option
@admin_options
def pause(proxies: Sequence[LocalProxy], as_json: bool, run: str, why: str) -> None:
    """Refuse or hold a run's calls until it is resumed."""
    _give("pause", proxies, as_json, run, why, {})


@click.command()
@_run_argument
@_why_option
@admin_options
def stop(proxies: Sequence[LocalProxy], as_json: bool, run: str, why: str) -> None:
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
@click.option("--id", metavar="TEXT", help="The same command with the same id is carried out only once.")
@admin_options
def resume(proxies: Sequence[LocalProxy], as_json: bool, run: str, why: str, **terms: Any) -> None:
    """Lift a run's halts and start its count afresh.

    \b
    headway resume job-42 --note "The archive is offline. Use the cache."
    headway resume job-42 --extra-steps 100
    """
    _give("resume", proxies, as_json, run, why, {name: one for name, one in terms.items() if one is not None})


@click.command("false-alarm")
@_run_argument
@_why_option
@admin_options
def false_alarm(proxies: Sequence[LocalProxy], as_json: bool, run: str, why: str) -> None:
    """Resume a wrongly halted run, and print the narrowest rule that would have spared it.

    Only the rule goes to standard output.
    """
    _give("false-alarm", proxies, as_json, run, why, {})


@click.command()
@admin_options
def dashboard(proxies: Sequence[LocalProxy], as_json: bool) -> None:
    """Print a link, with the token, to each proxy's dashboard. With no proxy, serve the stored runs."""
    live = [proxy for proxy in proxies if proxy.command != HISTORY]
    links = [f"{proxy.admin_url}/#token={quote(proxy.token, safe='')}" for proxy in live or proxies]
    click.echo(json.dumps(links) if as_json else "\n".join(links))
    if not live:
        with suppress(KeyboardInterrupt):
            click.echo("No proxy is running, so this serves the stored runs until Ctrl-C.", err=True)
            while True:
                time.sleep(3600)


def _fetch(proxy: LocalProxy, query: dict[str, str], limit: int) -> dict[str, Any]:
    from headway_proxy.cli.admin_client import call

    found: list[dict[str, Any]] = []
    paging = {"limit": min(limit or _LARGEST_PAGE, _LARGEST_PAGE), "cursor": ""}
    while True:
        page = call(proxy, f"/api/runs?{urlencode(query | paging, errors='replace')}")
        found += [run | {"admin": proxy.admin_url} for run in page["runs"]]
        if not page["next"] or 0 < limit <= len(found):
            return page | {"runs": found}
        paging["cursor"] = page["next"]


def _merged(pages: Sequence[dict[str, Any]], field: str, limit: int) -> dict[str, Any]:
    """Proxies that share a store list the same runs, which are then counted once."""
    found: dict[tuple[str, float], dict[str, Any]] = {}
    days: dict[str, dict[str, Any]] = {}
    total = 0
    for page in pages:
        known = len(found)
        found = {(run["run"], run["started_at"]): run for run in page["runs"]} | found
        is_apart = len(found) == known + len(page["runs"])
        total = total + page["total"] if is_apart else max(total, page["total"], len(found))
        for day in page.get("days", ()):
            known_day, join = days.get(day["day"], {}), operator.add if is_apart else max
            days[day["day"]] = day | {
                name: join(day[name], value) for name, value in known_day.items() if name != "day"
            }
    ordered = sorted(found.values(), key=lambda run: (run[field], run["run"]), reverse=True)
    return {
        "runs": ordered[: limit or None],
        "total": total,
        "stale": any(page["stale"] for page in pages),
        "days": [days[day] for day in sorted(days, reverse=True)],
    }


def _give(
    order: str, proxies: Sequence[LocalProxy], as_json: bool, run: str, why: str, terms: dict[str, Any]
) -> None:
    from headway_proxy.cli.admin_client import NO_ANSWER, AdminError, call, find_run, run_path
    from headway_proxy.cli.run_tables import after_an_order

    needs = {"resume": "revision", "false-alarm": "may_be_a_false_alarm"}.get(order)
    # A model may take a refusal's command for advice. That command has the team's prefix.
    if needs and (own := os.environ.get("HEADWAY_RUN")) and own in (run, run.partition(":")[2]):
        raise click.ClickException("A run cannot resume itself. A person can, from another terminal.")
    proxy, before = find_run(proxies, run, needs=needs or "run")
    body = {"cause": cause_of(why), **terms}
    if order == "resume":  # A halt is safe to repeat, whatever has happened meanwhile.
        # The same grant for the same halt is one order, so a command whose answer was lost can be run again.
        grants = any(name.startswith("extra_") for name in terms)
        same = f"halt-{before['finding_count']}" if grants else secrets.token_hex(6)
        body = {"id": same, "if_revision": before["revision"], **body}
    try:
        after = call(proxy, f"{run_path(run)}/{order}", body)
    except AdminError as error:
        if "id" not in body or error.code not in (NO_ANSWER, "store-unavailable"):
            raise
        advice = f"The order may have arrived. To repeat it safely, add --id {shlex.quote(body['id'])}"
        raise AdminError(f"{error.message} {advice}") from error
    if as_json:
        click.echo(json.dumps(after))
    else:
        click.echo("\n".join(map(plain, after_an_order(before, after))), err="rule" in after)
        if after.get("rule"):
            click.echo(
                "It now follows this rule. For other runs, put it in your configuration file:\n", err=True
            )
            click.echo(after["rule"])
        for remark in after.get("remarks", ()):
            click.echo(plain(remark), err=True)
    for warning in after["warnings"]:
        warning = warning.replace("another id", "another --id")
        for budget in after["spent_budgets"]:
            warning = warning.replace(budget["needs"], f"--{budget['needs'].replace('_', '-')}")
        click.secho(plain(f"Warning: {warning}"), fg="yellow", err=True)


def cause_of(why: str) -> str:
    return f"{_user()}, by command" + (f": {why}" if why else "")


def _user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (OSError, KeyError):  # A container's user may have no name.
        return "Someone"
