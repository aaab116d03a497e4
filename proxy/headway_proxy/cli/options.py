"""Options that several commands share: those that make a `config`, and those that find the admin API."""

import functools
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from headway_proxy.config import Config

Command = Callable[..., Any]

_LOADER = "headway.load_config"
_NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"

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
    "store": click.option(
        "--store", metavar="URL", help="'local', 'memory' or a Redis URL. Also HEADWAY_STORE."
    ),
    "max_cost": click.option("--max-cost", metavar="DOLLARS", help="Stop a run that spends this on models."),
    "max_tokens": click.option("--max-tokens", metavar="N", help="Stop a run that uses this many tokens."),
    "max_steps": click.option("--max-steps", metavar="N", help="Stop a run that makes this many calls."),
    "daily_cost": click.option(
        "--daily-cost",
        metavar="DOLLARS",
        help="Pause model calls once all runs have spent this in a UTC day.",
    ),
    "observe": click.option(
        "--observe", is_flag=True, help="Judge and report, but change nothing, in every profile."
    ),
}
_admin_options = (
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


class NoArguments(click.Command):
    """A command that takes none, so that a stray one is most likely the configuration file."""

    allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        extra = super().parse_args(ctx, args)
        if extra and not ctx.resilient_parsing:
            if extra[0].lower().endswith((".yaml", ".yml")):
                advice = f"Name the file with -c: {ctx.command_path} -c {shlex.quote(extra[0])}"
            else:
                advice = "Name a file with -c FILE, or an upstream with --upstream NAME=URL."
            ctx.fail(f"This command takes no arguments. {advice}")
        return extra


def proxy_options(command: Command) -> Command:
    """Add `--config` and the flags that override the file."""
    return _with_config(command, _override_options)


def serving_options(command: Command) -> Command:
    """Add `--workers` and `--forward` too."""
    workers = click.option(
        "--workers", metavar="N", help="Processes to run. They cannot share 'memory'. Also HEADWAY_WORKERS."
    )
    forward = click.option("--forward", metavar="HOST:PORT", help="Also listen there as an HTTPS_PROXY.")
    return _with_config(command, _override_options | {"workers": workers, "forward": forward})


def config_file_option(command: Command) -> Command:
    """Add `--config` alone."""
    return _with_config(command, {})


def budget_options(command: Command) -> Command:
    """Add `--config` and the flags for a run's own budgets."""
    names = ("max_cost", "max_tokens", "max_steps")
    return _with_config(command, {name: _override_options[name] for name in names})


def admin_options(command: Command) -> Command:
    """Give a command `proxies` and `as_json`."""

    @functools.wraps(command)
    def connected(*, admin: str | None, token: str | None, config_path: Path | None, **rest: Any) -> Any:
        from headway_proxy.cli.admin_client import find_proxies

        return command(proxies=find_proxies(admin, token, config_path), **rest)

    return _with_options(connected, _admin_options)


def read_config_again() -> "Config":
    """Read the running command's file as it is now, under the same flags. Raises `ConfigError`."""
    from headway_proxy.config import Policies

    config: Config = click.get_current_context().meta[_LOADER]()
    Policies(config)  # Only this finds out whether the plug-ins are installed.
    return config


def _with_config(command: Command, options: dict[str, Callable[[Command], Command]]) -> Command:
    @functools.wraps(command)
    def configured(*args: Any, config_path: Path | None, **kwargs: Any) -> Any:
        flags = {name: kwargs.pop(name) for name in options}
        return command(*args, config=_load_or_exit(config_path, flags), **kwargs)

    return _with_options(configured, [_file_option, *options.values()])


def _with_options(command: Command, options: Sequence[Callable[[Command], Command]]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def _without_pydantic_plugins() -> Iterator[None]:
    """Looking for them reads every installed package's metadata, and any that is found sees the secrets."""
    was_set = _NO_PLUGINS in os.environ
    os.environ.setdefault(_NO_PLUGINS, "1")
    try:
        yield
    finally:
        if not was_set:  # An agent that this command starts must keep its own.
            del os.environ[_NO_PLUGINS]


def _load_or_exit(path: Path | None, flags: dict[str, Any]) -> "Config":
    # Imported late, so that --help does not wait for pydantic.
    with _without_pydantic_plugins():
        from headway_proxy.config import ConfigError, Overrides, load_config

    click.get_current_context().meta[_LOADER] = functools.partial(
        load_config, path, Overrides(**flags), os.environ
    )
    try:
        return read_config_again()
    except ConfigError as error:
        click.echo(str(error), err=True)
        raise click.exceptions.Exit(2) from None
