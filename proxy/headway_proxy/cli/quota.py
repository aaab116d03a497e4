"""`headway quota`."""

import json
import os
import secrets
import shlex
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlsplit

import click

from headway_proxy.cli.options import admin_options
from headway_proxy.cli.runs import cause_of
from headway_proxy.system.discovery import LocalProxy
from headway_proxy.system.terminal import plain


@click.command()
@click.argument("name", default="")
@click.option(
    "--extra-cost", metavar="DOLLARS", type=click.FloatRange(0), help="Add this until the period ends."
)
@click.option("--extra-tokens", metavar="N", type=click.IntRange(0), help="Add these until the period ends.")
@click.option("--why", metavar="TEXT", default="", help="Logged with the addition.")
@click.option("--id", metavar="TEXT", help="The same addition with the same id is made only once.")
@admin_options
def quota(proxies: Sequence[LocalProxy], as_json: bool, name: str, why: str, **terms: Any) -> None:
    """Show what is left of each quota, or add to the one called NAME.

    \b
    headway quota
    headway quota day --extra-cost 5
    """
    from headway_proxy.cli.admin_client import find_quotas
    from headway_proxy.cli.run_tables import print_quotas

    if terms := {key: value for key, value in terms.items() if value is not None}:
        added = _add(proxies, name, {"cause": cause_of(why), "id": secrets.token_hex(6), **terms})
        click.echo(json.dumps(added)) if as_json else print_quotas([added["quota"]])
        for warning in added["warnings"]:
            click.secho(
                plain(f"Warning: {warning.replace('another id', 'another --id')}"), fg="yellow", err=True
            )
        return
    found, total = find_quotas(proxies)
    if name and not (found := [one for one in found if one["name"] == name]):
        raise click.ClickException(_unknown(name))
    if as_json:
        click.echo(json.dumps({"quotas": found, "total": total}))
    elif found:
        print_quotas(found, 0 if name else total)
    else:
        click.echo("No quota is in use. Set one with --daily-cost, or under `quotas` in the file.")


def _add(proxies: Sequence[LocalProxy], name: str, order: dict[str, Any]) -> dict[str, Any]:
    from headway_proxy.cli.admin_client import NO_ANSWER, AdminError, call, find_quotas

    if not (name and (order.get("extra_cost") or order.get("extra_tokens"))):
        raise click.UsageError("Name a quota and an amount, as in: headway quota day --extra-cost 5")
    if os.environ.get("HEADWAY_RUN"):  # A model may read the command in a refusal, and take it for advice.
        raise click.ClickException("A run cannot add to a quota. A person can, from another terminal.")
    holders = [one["admin"] for one in find_quotas(proxies)[0] if one["name"] == name] if proxies[1:] else []
    if len(holders) > 1:
        choices = " or ".join(f"--admin {urlsplit(url).netloc}" for url in holders)
        raise AdminError(f"Several proxies have a quota {name!r}. Choose one with {choices}.")
    proxy = next((one for one in proxies if one.admin_url in holders), proxies[0])
    try:
        return call(proxy, f"/api/quotas/{quote(name, safe='', errors='replace')}/add", order)
    except AdminError as error:
        if error.code == "unknown-quota":
            raise AdminError(_unknown(name)) from error
        if error.code not in (NO_ANSWER, "store-unavailable"):
            raise
        advice = f"It may have been added. To repeat it safely, add --id {shlex.quote(order['id'])}"
        raise AdminError(f"{error.message} {advice}") from error


def _unknown(name: str) -> str:
    return f"There is no quota {name!r} in the present period. `headway quota` lists them."
