"""`headway mcp`."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from headway_proxy.cli.options import proxy_options
from headway_proxy.recording import Extra, record_options
from headway_proxy.system.loop import run_to_the_end, tune_for_serving
from headway_proxy.system.terminal import tell

if TYPE_CHECKING:
    from headway_proxy.config import Config


@click.command(context_settings={"allow_interspersed_args": False})
@proxy_options
@record_options
@click.option(
    "--name",
    default="mcp",
    show_default=True,
    metavar="NAME",
    help="The server's name as an upstream, in tool names and in the configuration.",
)
@click.option(
    "--run",
    "run_id",
    envvar="HEADWAY_RUN",
    metavar="ID",
    help="The run that every call belongs to. Also HEADWAY_RUN.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def mcp(
    config: "Config", recorders: list[Extra], name: str, run_id: str | None, command: tuple[str, ...]
) -> None:
    """Guard a stdio MCP server.

    Give this to the MCP client in place of the server's own command. It exits with the server's status.

    \b
    headway mcp --name files -- python file_server.py
    """
    from headway_proxy.outputs.logs import set_up_logging
    from headway_proxy.relay.capacity import raise_file_limit
    from headway_proxy.relay.listening import ListenError
    from headway_proxy.system.processes import StartError

    _check(name, run_id)
    set_up_logging(config.log_format, label="headway")
    raise_file_limit()
    try:
        status = run_to_the_end(_guard(_for_stdio(config, name), recorders, name, run_id or None, command))
    except ListenError as error:
        raise click.ClickException(str(error)) from error
    except StartError as error:
        tell(f"Error: {error}")
        status = error.status
    raise click.exceptions.Exit(status)


def _check(name: str, run_id: str | None) -> None:
    from pydantic import TypeAdapter, ValidationError

    from headway_proxy.config.fields import UpstreamName
    from headway_proxy.protocols.identity import InvalidRunIdError, checked_run_id

    try:
        TypeAdapter(UpstreamName).validate_python(name)
        if run_id:
            checked_run_id(run_id)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise click.BadParameter(cause, param_hint="--name") from error
    except InvalidRunIdError as error:
        raise click.BadParameter(str(error), param_hint="--run or HEADWAY_RUN") from error


def _for_stdio(config: "Config", name: str) -> "Config":
    """A client starts several servers at once, so each takes free ports unless it was given some."""
    from headway_proxy.config import Address
    from headway_proxy.config.addresses import LOOPBACK
    from headway_proxy.config.model import Upstream

    free = {"listen": Address(LOOPBACK, 0)}
    upstream = config.upstreams.get(name) or Upstream(protocol="mcp")
    changes: dict[str, object] = {
        "upstreams": {**config.upstreams, name: upstream.model_copy(update={"protocol": "mcp"})}
    }
    if "listen" not in config.model_fields_set:
        changes |= free
    if "listen" not in config.admin.model_fields_set:
        changes["admin"] = config.admin.model_copy(update=free)
    return config.model_copy(update=changes)


async def _guard(
    config: "Config", recorders: list[Extra], name: str, run_id: str | None, command: tuple[str, ...]
) -> int:
    from headway_proxy.config.report import describe_caps
    from headway_proxy.engine.context import without_keys
    from headway_proxy.launch.environment import withheld_notice, without_secrets
    from headway_proxy.relay.pipes import take_standard_streams
    from headway_proxy.relay.stdio import StdioRelay, serve_through
    from headway_proxy.serving.server import running
    from headway_proxy.stores.base import StoreError
    from headway_proxy.system.discovery import announced

    from_client, to_client = take_standard_streams()
    environment, config = without_secrets(config, os.environ), without_keys(config)
    async with running(config, extras=recorders) as server:
        tune_for_serving()
        caps = describe_caps(config, config.profile_for(run_id, None) if run_id else None)
        is_observed = name in config.upstreams and config.upstreams[name].mode == "observe"
        mode = "observe" if is_observed else config.mode
        tell(
            f"Headway is guarding {name} (mode {mode}), with its endpoints on {server.url}."
            f" {caps} The admin API is on {server.admin_url}"
        )
        for notice in withheld_notice(os.environ, environment):
            tell(notice)
        with suppress(StoreError):
            if run_id and (state := await server.engine.read(run_id)) and state.halts:
                tell(f"The run {run_id} has a halt from before. Resume it, or use another id.")
        relay = StdioRelay(server.engine, name, run_id, config.inspect_limit, to_client)
        with announced(server.admin_url, server.admin_token, "mcp", store=config.store):
            return await serve_through(relay, from_client, command, environment)
