"""The options that the clients of the admin API share."""

import functools
from pathlib import Path
from typing import Any

import click

from headway_proxy.cli.options import Command

_OPTIONS = (
    click.option("--json", "as_json", is_flag=True, help="Print the API's answer, for scripts."),
    click.option(
        "--admin",
        metavar="HOST:PORT",
        help="The admin address, or its URL. Also HEADWAY_ADMIN. By default, your proxies on this machine.",
    ),
    click.option("--token", help="The admin token. Also HEADWAY_ADMIN_TOKEN, which other users cannot see."),
    click.option(
        "-c",
        "--config",
        "config_path",
        metavar="FILE",
        type=click.Path(path_type=Path, readable=False),
        help="Take both from the proxy's file. Also HEADWAY_CONFIG.",
    ),
)


def admin_options(command: Command) -> Command:
    """Give a command `proxies` and `as_json`."""

    @functools.wraps(command)
    def connected(*, admin: str | None, token: str | None, config_path: Path | None, **rest: Any) -> Any:
        from headway_proxy.cli.admin_client import find_proxies

        return command(proxies=find_proxies(admin, token, config_path), **rest)

    decorated: Command = connected
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
