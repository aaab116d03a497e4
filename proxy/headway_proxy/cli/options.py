"""Decorators that give a command a ready `config` argument."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from headway_proxy.config import Config

Command = Callable[..., Any]

_file_option = click.option(
    "-c",
    "--config",
    "config_path",
    metavar="FILE",
    type=click.Path(path_type=Path, readable=False),  # The loader explains a file that cannot be read.
    help="YAML configuration file. Also HEADWAY_CONFIG.",
)
_override_options: dict[str, Callable[[Command], Command]] = {
    "upstreams": click.option(
        "--upstream",
        "upstreams",
        metavar="NAME=URL",
        multiple=True,
        help="Relay /NAME/... to URL/... Repeat for more. Also HEADWAY_UPSTREAMS.",
    ),
    "listen": click.option(
        "--listen", metavar="HOST:PORT", help="Where agents connect. Also HEADWAY_LISTEN."
    ),
    "admin": click.option(
        "--admin", metavar="HOST:PORT", help="Where operators connect. Also HEADWAY_ADMIN."
    ),
    "store": click.option("--store", metavar="URL", help="'memory' or a Redis URL. Also HEADWAY_STORE."),
    "observe": click.option(
        "--observe", is_flag=True, help="Judge and report, but change nothing, in every profile."
    ),
}


def proxy_options(command: Command) -> Command:
    """Add `--config` and the flags that override the file."""
    return _with_config(command, _override_options)


def config_file_option(command: Command) -> Command:
    """Add `--config` alone."""
    return _with_config(command, {})


def _with_config(command: Command, options: dict[str, Callable[[Command], Command]]) -> Command:
    @functools.wraps(command)
    def configured(*args: Any, config_path: Path | None, **kwargs: Any) -> Any:
        flags = {name: kwargs.pop(name) for name in options}
        return command(*args, config=_load_or_exit(config_path, flags), **kwargs)

    decorated: Command = configured
    for option in reversed([_file_option, *options.values()]):
        decorated = option(decorated)
    return decorated


def _load_or_exit(path: Path | None, flags: dict[str, Any]) -> "Config":
    # Imported late, so that --help does not wait for pydantic.
    from headway_proxy.config import ConfigError, Overrides, load_config

    try:
        return load_config(path, Overrides(**flags), os.environ)
    except ConfigError as error:
        click.echo(str(error), err=True)
        raise click.exceptions.Exit(2) from None
