"""Put the parts together, and run them until told to stop."""

import asyncio
import errno
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from headway_detectors.embedding import load_embedder
from headway_proxy.admin.app import build_admin_app
from headway_proxy.agent_api.endpoints import AgentEndpoints
from headway_proxy.config import Address, Config
from headway_proxy.engine import Engine
from headway_proxy.events.bus import EventBus
from headway_proxy.events.outputs import start_outputs
from headway_proxy.frontends.reverse import ReverseProxy
from headway_proxy.protocols.base import Protocol
from headway_proxy.protocols.llm.pricing import Pricing
from headway_proxy.protocols.mcp import Mcp
from headway_proxy.services import Services
from headway_proxy.stores.base import Clock, Expiry, Store
from headway_proxy.stores.memory import MemoryStore

_DRAIN_SECONDS = 25.0  # Within the 30 s that orchestrators allow by default.

_log = logging.getLogger("headway")


class ListenError(Exception):
    def __init__(self, address: Address, flag: str, cause: OSError) -> None:
        why = "the address is in use" if cause.errno == errno.EADDRINUSE else cause.strerror or str(cause)
        super().__init__(f"Cannot listen on {address}: {why}. Choose another with {flag} HOST:PORT.")


@dataclass(frozen=True)
class Running:
    url: str
    admin_url: str
    admin_token: str
    engine: Engine


@asynccontextmanager
async def running(
    config: Config,
    *,
    clock: Clock | None = None,
    protocols: Sequence[Protocol] = (),
    extras: Sequence[Callable[[Services], Awaitable[None]]] = (),
) -> AsyncIterator[Running]:
    """`extras` are started before the first call, such as a command's own outputs and admin routes."""
    await asyncio.to_thread(load_embedder)
    async with AsyncExitStack() as stack:
        store, bus = _open_store(config, clock or time.time), EventBus()
        stack.push_async_callback(store.close)
        await store.start()
        clock = clock or store.now
        warming = asyncio.create_task(asyncio.to_thread(Pricing(config.prices).load))
        stack.push_async_callback(asyncio.wait, [warming])
        engine = Engine(config, store, bus, clock, [*protocols, Mcp(config.inspect_limit)])
        services = Services(config, clock, store, bus, engine, stack)
        for start in (start_outputs, *extras):
            await start(services)
        token = config.admin.token.get_secret_value() if config.admin.token else secrets.token_urlsafe(24)
        admin_app = await build_admin_app(services, token)
        stack.callback(bus.flush)

        proxy: ReverseProxy = ReverseProxy(config, engine, AgentEndpoints(services, lambda: proxy.draining))
        try:
            address = await proxy.start()
        except OSError as error:
            raise ListenError(config.listen, "--listen", error) from error
        stack.push_async_callback(proxy.close, _DRAIN_SECONDS)
        stack.callback(engine.waiting_room.close)
        admin_address = await _start_admin(stack, config, admin_app)
        yield Running(_url(*address), _url(*admin_address), token, engine)


def _open_store(config: Config, clock: Clock) -> Store:
    expiry = Expiry(config.runs.idle_expiry, config.runs.halted_expiry)
    if config.store == "memory":
        return MemoryStore(expiry, config.runs.max_in_memory, clock)
    from headway_proxy.stores.redis import RedisStore  # Late, so that the memory store starts without it.

    if config.secret is None:
        _log.warning(
            "No secret is set, so the key for fingerprints is kept in Redis beside them."
            " Give every proxy the same HEADWAY_SECRET to keep it out."
        )
    return RedisStore(config.store, expiry, config.runs.max_in_memory)


async def _start_admin(stack: AsyncExitStack, config: Config, app: web.Application) -> tuple[str, int]:
    # Its event streams never end by themselves, so they get no time to drain.
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    address = config.admin.listen
    try:
        await web.TCPSite(runner, address.host, address.port).start()
    except OSError as error:
        if "listen" in config.admin.model_fields_set:
            raise ListenError(address, "--admin", error) from error
        # Nobody asked for this port, so a second proxy on the machine need not fail over it.
        await web.TCPSite(runner, address.host, 0).start()
    host, port, *_ = runner.addresses[0]
    return host, port


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
