"""The life of `headway serve`, alone or as the supervisor of workers: its banner, signals and reloads."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING

import click

from headway_proxy.build import build_name
from headway_proxy.config import Address, Config, ConfigError, hide_password, hide_path
from headway_proxy.config.fields import Section
from headway_proxy.config.report import describe_caps
from headway_proxy.recording import Extra
from headway_proxy.relay.listening import open_ports
from headway_proxy.serving.supervisor import Supervisor
from headway_proxy.system.discovery import announced, reachable
from headway_proxy.system.loop import tune_for_serving
from headway_proxy.system.terminal import tell

if TYPE_CHECKING:
    from headway_proxy.serving.server import Running

# The settings that a running proxy can change.
_RELOADABLE = (
    "allowed_origins",
    "client_keys",
    "conversation_limit",
    "conversation_memory",
    "evidence",
    "limits",
    "mode",
    "outbound",
    "prices",
    "profiles",
    "quotas",
    "redact_fields",
    "shutdown",
    "summaries",
    "tls",
    "tools",
    "upstreams",
    "without_run_id",
)

_NOT_RELOADED = "The configuration was not reloaded, so the old one stays. %s"

_log = logging.getLogger("headway")


async def serve_alone(config: Config, read_again: Callable[[], Config], extras: Sequence[Extra]) -> None:
    signals = _SignalHandlers()
    # Late, so that a supervisor does without the judge's memory.
    from headway_proxy.serving.server import running

    async with running(config, extras=extras) as server:
        more = [await _start_forward(server, config.forward.listen)] if config.forward.listen else []
        tune_for_serving()
        with announced(server.admin_url, server.admin_token, "serve", store=config.store):
            _print_banner(config, server.url, server.admin_url, server.admin_token, *more)
            await signals.until_stopped(Reloader(config, read_again, server.reconfigure))


async def serve_with_workers(
    config: Config, read_again: Callable[[], Config], extras: Sequence[Extra]
) -> None:
    ports, token = open_ports(config), config.admin.token_or_fresh()
    (url, admin_url), supervisor = ports.urls(config), Supervisor(config, ports, token, extras)
    signals = _SignalHandlers(give_up=supervisor.kill)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(supervisor.close)
        await supervisor.start()
        tune_for_serving()
        stack.enter_context(announced(admin_url, token, "serve", store=config.store))
        _print_banner(config, url, admin_url, token)
        await signals.until_stopped(Reloader(config, read_again, supervisor.reconfigure))


class Reloader:
    """Reads the file again, and applies what it can. A mistake leaves the old configuration in force."""

    def __init__(self, config: Config, read: Callable[[], Config], apply: Callable[[Config], None]) -> None:
        self._config, self._read, self._apply = config, read, apply

    def __call__(self) -> None:
        try:
            wanted = self._read()
            if not wanted.relayed:  # As in a file that is being written, or was a pipe.
                raise ConfigError("The file names no upstream to relay.")
            config = _with_reloadable(self._config, wanted)
            self._apply(config)
        except (ConfigError, OSError) as error:
            for mistake in str(error).splitlines():
                _log.error(_NOT_RELOADED, mistake)
            return
        if waiting := list(_differences(config, wanted)):
            _log.warning("These settings keep their old values until a restart: %s.", ", ".join(waiting))
        changed = ", ".join(dict.fromkeys(key.split(".")[0] for key in _differences(self._config, config)))
        self._config = config
        _log.info("The configuration was reloaded. Changed: %s.", changed or "nothing")


class _SignalHandlers:
    """Make it first of all: a reload that is asked for during the start is then kept, and kills nothing."""

    def __init__(self, give_up: Callable[[], None] = lambda: None) -> None:
        """A second SIGINT or SIGTERM does not wait for calls in flight: it calls `give_up`, and kills."""
        self._stop, self._reload, self._give_up = asyncio.Event(), asyncio.Event(), give_up
        loop = asyncio.get_running_loop()
        with suppress(NotImplementedError):  # Windows has only KeyboardInterrupt.
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, self._on_stop, number)
            loop.add_signal_handler(signal.SIGHUP, self._reload.set)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # Blocked since `main`.

    async def until_stopped(self, reload: Callable[[], None]) -> None:
        reloading = asyncio.create_task(self._keep_reloading(reload))
        try:
            await self._stop.wait()
        finally:
            reloading.cancel()

    async def _keep_reloading(self, reload: Callable[[], None]) -> None:
        while await self._reload.wait():
            self._reload.clear()
            asyncio.get_running_loop().call_soon(reload)  # So that an error is logged, and ends nothing.

    def _on_stop(self, number: signal.Signals) -> None:
        if self._stop.is_set():
            self._give_up()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self._stop.set()


async def _start_forward(server: "Running", listen: Address) -> str:
    """Returns its line of the banner."""
    from headway_proxy.forward import ForwardError, start_forward

    try:
        forward = await start_forward(server.services, listen, reachable(server.url))
    except ForwardError as error:
        raise click.ClickException(str(error)) from error
    return f"The forward proxy is on {forward.url}, and its clients must trust {forward.ca_file}"


def _print_banner(config: Config, url: str, admin_url: str, token: str, *more: str) -> None:
    workers = f", {config.workers} workers" if config.workers > 1 else ""
    # Anything but a terminal is a log, which others may read.
    way_in = f", with the token {token}" if sys.stderr.isatty() else " (`headway dashboard` prints a link)"
    lines = [
        f"Headway {build_name()} is listening on {url}"
        f" (mode {config.mode}, store {hide_password(config.store)}{workers}).",
        *(
            f"  {url}/r/<run>/{name}  ->  {hide_path(it.url)}{' (observed)' * (it.mode == 'observe')}"
            if it.url
            else f"  {name} has no url, so it is not relayed."
            for name, it in config.upstreams.items()
        ),
        *more,
        describe_caps(config),
        "To see the runs, use `headway runs`, or open the next address in a browser.",
        f"The admin API is on {admin_url}" + ("" if config.admin.token else way_in),
    ]
    tell("\n".join(lines))


def _with_reloadable(running: Config, wanted: Config) -> Config:
    changes = {key: getattr(wanted, key) for key in _RELOADABLE}
    if bool(running.tls.cert_file) != bool(wanted.tls.cert_file):
        del changes["tls"]  # A certificate can be replaced, but a port cannot change its protocol.
    if bool(running.client_keys) != bool(wanted.client_keys):
        del changes["client_keys"]  # It would rename every run, and a slip in the file would open the port.
    return running.model_copy(update=changes)


def _differences(old: Section, new: Section, prefix: str = "") -> Iterator[str]:
    for key, before in old:
        after = getattr(new, key)
        if isinstance(before, Section):
            yield from _differences(before, after, f"{prefix}{key}.")
        elif before != after:
            yield prefix + key
