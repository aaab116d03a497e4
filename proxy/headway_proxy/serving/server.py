"""Put the parts together, and run them until told to stop."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from aiohttp import web

from headway_proxy.admin.app import build_admin_app
from headway_proxy.agent_api.endpoints import AgentEndpoints
from headway_proxy.config import Config
from headway_proxy.engine.core import Engine, Services
from headway_proxy.engine.events import EventBus
from headway_proxy.outputs.start import start_outputs
from headway_proxy.protocols.llm.pricing import Pricing
from headway_proxy.protocols.mcp import Mcp
from headway_proxy.relay.aiohttp_internals import BoundedRunner
from headway_proxy.relay.capacity import most_admin_connections
from headway_proxy.relay.listening import Ports, open_ports
from headway_proxy.relay.server import ReverseProxy
from headway_proxy.stores.base import Clock, Expiry, Store
from headway_proxy.stores.local import LocalStore
from headway_proxy.stores.memory import MemoryStore
from headway_proxy.stores.sqlite_file import path_in
from headway_proxy.system.discovery import state_folder

_log = logging.getLogger("headway")


@dataclass(frozen=True)
class Running:
    url: str
    admin_url: str
    admin_token: str
    engine: Engine
    services: Services
    reconfigure: Callable[[Config], None]  # Only the settings in `process._RELOADABLE` may differ.


@asynccontextmanager
async def running(
    config: Config,
    *,
    clock: Clock | None = None,
    extras: Sequence[Callable[[Services], Awaitable[None]]] = (),
    ports: Ports | None = None,
) -> AsyncIterator[Running]:
    """`extras` are started before the first call, such as a command's own outputs and admin routes.

    `ports` are a supervisor's, in place of those that the configuration names.
    """
    async with AsyncExitStack() as stack:
        store, bus = open_store(config, clock or time.time), EventBus()
        stack.push_async_callback(store.close)
        await store.start()
        clock = clock or store.now
        # Otherwise the first LLM call loads the prices, and a proxy that has none never does.
        if any(upstream.protocol == "llm" for upstream in config.upstreams.values()):
            warming = asyncio.create_task(asyncio.to_thread(Pricing(config.prices).load))
            stack.push_async_callback(asyncio.wait, [warming])
        engine = Engine(config, store, bus, clock, [Mcp(config.inspect_limit)])
        stack.push_async_callback(engine.caps.close)
        services = Services(config, clock, store, bus, engine, stack)
        for start in (start_outputs, *extras):
            await start(services)
        token = config.admin.token_or_fresh()
        admin_app = await build_admin_app(services, token)
        stack.callback(bus.flush)

        ports = ports or open_ports(config)
        stack.callback(ports.close)
        agents = _AgentPort(services)
        await start_admin(stack, admin_app, ports, agents.tls)  # First in, so that it outlasts the drain.
        stack.push_async_callback(agents.close)
        await agents.proxy.start(ports.agents, agents.tls)
        yield Running(*ports.urls(config), token, engine, services, agents.reconfigure)
        await agents.give_notice()


class _AgentPort:
    """The agents' port, under whichever configuration is in force."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.tls = services.config.tls.server_context()
        self.proxy = ReverseProxy(services.config, services.engine, self._endpoints())

    def reconfigure(self, config: Config) -> None:
        # Tried on a spare first, since a pair that fails half way would leave the port with no key.
        if self.tls is not None and config.tls.server_context():
            config.tls.load_into(self.tls)
        self._services = services = replace(self._services, config=config)
        services.engine.reconfigure(config)
        self.proxy.reconfigure(config, self._endpoints())
        for follow in services.on_reload:
            follow(config)

    async def give_notice(self) -> None:
        self.proxy.draining = True
        if notice := self._services.config.shutdown.notice:
            await asyncio.sleep(notice)

    async def close(self) -> None:
        self._services.engine.held_calls.close()
        self._services.engine.caps.accounts.stop_waiting()
        await self.proxy.close(self._services.config.shutdown.drain)

    def _endpoints(self) -> AgentEndpoints:
        return AgentEndpoints(self._services, lambda: self.proxy.draining)


def open_store(config: Config, clock: Clock) -> Store:
    expiry = Expiry(config.runs.idle_expiry, config.runs.halted_expiry, config.runs.notes_expiry)
    if config.store == "local":
        try:
            return LocalStore(path_in(state_folder(os.environ)), expiry, config.runs.max_in_memory, clock)
        except RuntimeError:
            _log.warning("This user has no home, so runs are kept only in memory. Set HEADWAY_STATE_DIR.")
    if config.store in ("local", "memory"):
        return MemoryStore(expiry, config.runs.max_in_memory, clock)
    from headway_proxy.stores.redis import RedisStore  # Late, so that the other stores start without it.

    if config.secret is None:
        _log.warning(
            "No secret is set, so the key for fingerprints is kept in Redis beside them."
            " Give every proxy the same HEADWAY_SECRET to keep it out."
        )
    return RedisStore(config.store, expiry, config.runs.max_in_memory)


async def start_admin(
    stack: AsyncExitStack, app: web.Application, ports: Ports, tls: ssl.SSLContext | None
) -> None:
    # Its event streams never end by themselves, so they get no time to drain.
    runner = BoundedRunner(app, most_admin_connections(), shutdown_timeout=0.1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    for each in ports.admin:
        await web.SockSite(runner, each, ssl_context=tls).start()
    for each in ports.private:
        await web.SockSite(runner, each).start()
