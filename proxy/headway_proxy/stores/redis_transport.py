"""Run scripts on whichever Redis server holds their key: the only one, Sentinel's primary or a Cluster node.

This is the one module that touches parts of redis-py that are not public.
"""

from __future__ import annotations

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import hiredis
from hiredis import ReplyError
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import AbstractConnection, Connection, SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisClusterException, RedisError

from headway_proxy.stores.base import StoreError

Address = tuple[str, int]
_Command = tuple[bytes | str | int, ...]

_DEFAULT_TIMEOUT = 1.0
_TICKS = 5  # A time-out is counted in these, so that a stall of this process is not blamed on Redis.
_POLL_EVERY = 0.5  # Seconds between probes of a failed server, and between searches for a new one.
_REDIS_PORT, _SENTINEL_PORT = 6379, 26379
_CREDENTIALS = ("username", "password")
_REDIRECTS = ("MOVED", "ASK")
_MOST_REDIRECTS = 6
# A new connection may cure these, as it may lead to another server.
_UNFIT = frozenset({"READONLY", "MASTERDOWN", "CLUSTERDOWN", "LOADING", "BUSY", "NOAUTH"})
# Unlike PING, it is held back by a server that has paused its writes. Managed services want a key with it.
_PROBE = ("EVAL", "return 1", 1)
_INCOMPLETE = object()


class Script:
    def __init__(self, *parts: str) -> None:
        folder = files("headway_proxy.stores") / "lua"
        source = b"".join(folder.joinpath(f"{part}.lua").read_bytes() for part in parts)
        self.by_hash: _Command = (b"EVALSHA", hashlib.sha1(source, usedforsecurity=False).hexdigest(), b"1")
        self.in_full: _Command = (b"EVAL", source, b"1")


class Topology:
    """Which server holds a key. `client` is for work off the request's path."""

    client: Redis
    is_polled = False  # Whether the answer can change with no sign from the server that is in use.

    def __init__(self, options: dict[str, Any]) -> None:
        self.timeout: float = options["socket_timeout"]
        self._connection_class = options.pop("connection_class", Connection)
        self._options = options
        self._primary: Address | None = None

    def address_of(self, key: bytes) -> Address | None:
        """None until it has been found out."""
        return self._primary

    def addresses(self) -> Collection[Address]:
        return [self._primary] if self._primary else []

    def connection_to(self, address: Address) -> AbstractConnection:
        place = {} if "path" in self._options else {"host": address[0], "port": address[1]}
        return cast(AbstractConnection, self._connection_class(**self._options | place))

    def note_move(self, slot: int, address: Address) -> bool:
        """False if keys cannot move here, so that the redirect must not be followed."""
        return False

    async def refresh(self) -> None:
        """Ask again. If that fails, the last answer stands."""

    async def close(self) -> None:
        with suppress(RedisError, OSError):  # A frozen server does not answer the end of TLS.
            await self.client.aclose()

    @property
    def _client_options(self) -> dict[str, Any]:
        return self._options | {"ssl": self._connection_class is SSLConnection}


def topology_of(url: str) -> Topology:
    """`url` has passed `check_store`."""
    scheme, _, kind = url.partition("://")[0].partition("+")
    if not kind:
        return _SingleServer(_options_in(url))
    parts = urlsplit(url.replace(f"+{kind}", "", 1).replace("[", "%5B").replace("]", "%5D"))
    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    options = _options_in(f"{scheme}://{credentials}{at}/{database}?{parts.query}")
    places = [urlsplit(f"//{unquote(host)}") for host in hosts.split(",")]
    port = _SENTINEL_PORT if kind == "sentinel" else _REDIS_PORT
    addresses = [(place.hostname or "", place.port or port) for place in places]
    if kind == "sentinel":
        return _SentinelTopology(options, addresses, unquote(service))
    return _ClusterTopology(options, addresses)


class Servers:
    """Runs scripts, and keeps calls away from a server that has failed.

    A script is sent again only after a reply which says that it did not run.
    """

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._servers: dict[Address, _Server] = {}
        self._is_stale, self._search_fault = True, ""
        self._has_searched = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._is_monitored = False

    async def run(self, script: Script, key: bytes, *arguments: bytes | str | int) -> Any:
        address = self._topology.address_of(key) or await self._find(key)
        opening, is_asking = script.by_hash, False
        for _ in range(_MOST_REDIRECTS):
            server = self._servers.get(address) or self._add_server(address, key)
            pipeline = (
                server.pipeline if server.pipeline and server.pipeline.is_open else await server.opened()
            )
            try:
                if is_asking:
                    pipeline.send(("ASKING",)).cancel()
                reply = await pipeline.send((*opening, key, *arguments))
            except OSError as error:
                self._is_stale = True
                raise _unavailable(_cause(error)) from error
            if not isinstance(reply, ReplyError):
                return reply
            code, _, detail = str(reply).partition(" ")
            if code == "NOSCRIPT":
                opening = script.in_full
            elif code in _REDIRECTS:
                address, is_asking = self._redirected(code, detail, address), code == "ASK"
            else:
                raise server.fail(str(reply)) if code in _UNFIT else StoreError(f"Redis refused: {reply}")
        raise _unavailable("its nodes disagree about which of them holds a run")

    def keep_running(self, work: Coroutine[Any, Any, None]) -> None:
        """In the background, until the servers are closed."""
        self._tasks.append(asyncio.create_task(work))

    async def close(self) -> None:
        self._is_monitored = True
        for task in self._tasks:
            await _cancel(task)
        for server in list(self._servers.values()):
            server.fault = "the proxy is shutting down"
            await server.close()
        await self._topology.close()

    def _redirected(self, code: str, detail: str, origin: Address) -> Address:
        slot, _, place = detail.partition(" ")
        host, _, port = place.rpartition(":")
        target = host or origin[0], int(port)
        if not self._topology.note_move(int(slot), target if code == "MOVED" else origin):
            raise StoreError("this Redis is a Cluster, so its URL must start with redis+cluster://")
        self._is_stale |= code == "MOVED"
        return target

    async def _find(self, key: bytes) -> Address:
        self._is_stale = True
        self._start_monitoring()
        await self._has_searched.wait()  # Only the first search is waited for.
        if address := self._topology.address_of(key):
            return address
        raise _unavailable(self._search_fault or "no node of the cluster serves the run's slot")

    def _add_server(self, address: Address, key: bytes) -> _Server:
        self._start_monitoring()
        return self._servers.setdefault(address, _Server(self._topology, address, key))

    def _start_monitoring(self) -> None:
        if not self._is_monitored:
            self._is_monitored = True
            self.keep_running(self._keep_searching())
            self.keep_running(self._keep_probing())

    async def _keep_searching(self) -> None:
        while True:
            has_fault = any(server.fault for server in self._servers.values())
            if self._is_stale or has_fault or self._topology.is_polled:
                await self._search()
            await asyncio.sleep(_POLL_EVERY)

    async def _search(self) -> None:
        self._is_stale, self._search_fault = False, ""
        try:
            await self._topology.refresh()
        except Exception as error:  # Whatever the answer was, the search must go on.
            self._is_stale, self._search_fault = True, _cause(error)
        self._has_searched.set()
        for address in self._servers.keys() - self._topology.addresses():
            server = self._servers[address]
            if server.fault or (server.pipeline and not server.pipeline.is_busy):
                await self._servers.pop(address).close()

    async def _keep_probing(self) -> None:
        while True:
            await asyncio.sleep(_POLL_EVERY)
            for server in self._servers.values():
                if server.fault:
                    server.reopen()


class _Pipeline(asyncio.Protocol):
    """One connection that carries many calls at once.

    redis-py opens it, which covers TLS and authentication. From then on the commands of one turn of the event
    loop go out in one write, and replies are handed back in order, with no task, lock or timer for each.
    A command is written at most once. If the connection breaks, it may or may not have been applied.
    """

    def __init__(self, connection: AbstractConnection, timeout: float, on_timeout: Callable[[], None]):
        assert connection._writer is not None
        self._connection, self._timeout, self._on_timeout = connection, timeout, on_timeout
        self._transport = cast(asyncio.Transport, connection._writer.transport)
        self._transport.set_protocol(self)
        self._loop, self._reader = asyncio.get_running_loop(), hiredis.Reader(notEnoughData=_INCOMPLETE)
        self._unsent: list[bytes] = []
        self._waiting: deque[asyncio.Future[Any]] = deque()
        self._answered = 0
        self.is_open = not self._transport.is_closing()
        self._timer = asyncio.create_task(self._enforce_timeout())

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def send(self, command: _Command) -> asyncio.Future[Any]:
        """An error reply is a result, of type `hiredis.ReplyError`. A broken connection raises `OSError`."""
        if not self.is_open:
            raise ConnectionError("the connection was closed")
        packed = hiredis.pack_command(command)  # type: ignore[arg-type]
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(packed)
        self._waiting.append(reply := self._loop.create_future())
        return reply

    def drop(self, why: str) -> None:
        self.is_open = False
        self._transport.abort()
        while self._waiting:
            if not (reply := self._waiting.popleft()).done():
                reply.set_exception(ConnectionError(why))

    async def close(self) -> None:
        self.drop("the connection was closed")
        self._timer.cancel()
        await self._connection.disconnect(nowait=True)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while (answer := self._reader.gets()) is not _INCOMPLETE:
                reply = self._waiting.popleft()
                self._answered += 1
                if not reply.done():  # Its caller may have left.
                    reply.set_result(answer)
        except (hiredis.ProtocolError, IndexError):
            self.drop("it sent something that answers no command")

    def connection_lost(self, exc: Exception | None) -> None:
        self.drop("it closed the connection")

    def _flush(self) -> None:
        if self.is_open and not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()

    async def _enforce_timeout(self) -> None:
        sent_by_tick: deque[int] = deque(maxlen=_TICKS)
        while self.is_open:
            if len(sent_by_tick) == _TICKS and self._answered < sent_by_tick[0]:
                self._on_timeout()
                self.drop("it did not answer in time")
            sent_by_tick.append(self._answered + len(self._waiting))
            await asyncio.sleep(self._timeout / _TICKS)


class _Server:
    """The connection to one address, which is reopened on demand."""

    def __init__(self, topology: Topology, address: Address, key: bytes) -> None:
        """`key` is one that it was thought to hold."""
        self._topology, self._address, self._key = topology, address, key
        self.pipeline: _Pipeline | None = None
        self.fault = ""  # While there is one, calls fail at once and only probes are sent.
        self._opening: asyncio.Task[None] | None = None

    async def opened(self) -> _Pipeline:
        if not self.fault:
            await asyncio.wait([self.reopen()])
        if self.fault or self.pipeline is None:
            raise _unavailable(self.fault or "the connection was closed")
        return self.pipeline

    def reopen(self) -> asyncio.Task[None]:
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open())
        return self._opening

    def fail(self, why: str) -> StoreError:
        self.fault = why
        if self.pipeline:
            self.pipeline.drop(why)
        return _unavailable(why)

    async def close(self) -> None:
        if self._opening:
            await _cancel(self._opening)
        await self._close_pipeline()

    async def _open(self) -> None:
        await self._close_pipeline()
        topology, pipeline = self._topology, None
        try:
            connection = topology.connection_to(self._address)
            await connection.connect()  # type: ignore[no-untyped-call]
            pipeline = _Pipeline(connection, topology.timeout, self._on_timeout)
            reply = await pipeline.send((*_PROBE, self._key)) if self.fault else None
            if isinstance(reply, ReplyError) and not str(reply).startswith(_REDIRECTS):
                self.fault = str(reply)
            else:
                self.pipeline, self.fault, pipeline = pipeline, "", None
        except (RedisError, OSError) as error:
            self.fault = _cause(error)
        finally:
            if pipeline:
                await pipeline.close()

    async def _close_pipeline(self) -> None:
        pipeline, self.pipeline = self.pipeline, None
        if pipeline:
            await pipeline.close()

    def _on_timeout(self) -> None:
        self.fault = "it did not answer in time"


class _SingleServer(Topology):
    def __init__(self, options: dict[str, Any]) -> None:
        self.client = Redis.from_pool(BlockingConnectionPool(timeout=options["socket_timeout"], **options))
        super().__init__(options)
        self._primary = options.get("path") or options["host"], options.get("port", _REDIS_PORT)


class _SentinelTopology(Topology):
    is_polled = True  # A deposed primary goes on taking writes, which will be lost, until it is told.

    def __init__(self, options: dict[str, Any], sentinels: list[Address], service: str) -> None:
        own = {name: options.pop(f"sentinel_{name}", None) for name in _CREDENTIALS}
        super().__init__(options)
        self._service = service
        self._sentinel = Sentinel(sentinels, sentinel_kwargs=self._client_options | own | {"db": 0})
        self.client = self._sentinel.master_for(service, **self._client_options)

    async def refresh(self) -> None:
        former, self._primary = self._primary, await self._sentinel.discover_master(self._service)
        if former not in (None, self._primary):
            with suppress(RedisError, OSError):  # The client asks Sentinel only when it connects.
                await self.client.connection_pool.disconnect()

    async def close(self) -> None:
        await super().close()
        with suppress(RedisError, OSError):
            await self._sentinel.aclose()


class _ClusterClient(RedisCluster):
    """Fails only with `RedisError` or `OSError`, as the other clients do."""

    async def initialize(self, *arguments: Any, **options: Any) -> RedisCluster:
        with _as_redis_error():
            return await super().initialize(*arguments, **options)

    async def execute_command(self, *arguments: Any, **options: Any) -> Any:
        with _as_redis_error():
            return await super().execute_command(*arguments, **options)


class _ClusterTopology(Topology):
    def __init__(self, options: dict[str, Any], seeds: list[Address]) -> None:
        super().__init__(options)
        self._cluster = _ClusterClient(
            startup_nodes=[ClusterNode(*seed) for seed in seeds],
            require_full_coverage=False,
            dynamic_startup_nodes=False,  # The seeds' names may outlive every node's address.
            **self._client_options,
        )
        self.client = cast(Redis, self._cluster)
        self._owners: dict[int, Address] = {}

    def address_of(self, key: bytes) -> Address | None:
        return self._owners.get(key_slot(key))

    def addresses(self) -> Collection[Address]:
        return set(self._owners.values())

    def note_move(self, slot: int, address: Address) -> bool:
        self._owners[slot] = address
        return True

    async def refresh(self) -> None:
        manager = self._cluster.nodes_manager
        with _as_redis_error():
            await manager.initialize()
        known = {name: (node.host, int(node.port)) for name, node in manager.nodes_cache.items()}
        self._owners = {slot: known[nodes[0].name] for slot, nodes in manager.slots_cache.items()}


@contextmanager
def _as_redis_error() -> Iterator[None]:
    try:
        yield
    except RedisClusterException as error:
        raise RedisConnectionError(str(error)) from error


def _options_in(url: str) -> dict[str, Any]:
    options: dict[str, Any] = {"socket_timeout": _DEFAULT_TIMEOUT, **parse_url(url)}
    options.setdefault("socket_connect_timeout", options["socket_timeout"])
    # No retries: after a lost reply, a second run of a script would count one call twice.
    # RESP2, in which a server says nothing unless it is asked.
    return options | {"retry": Retry(NoBackoff(), 0), "protocol": 2}


async def _cancel(task: asyncio.Task[None]) -> None:
    while task.cancel():  # A library's own timeout can swallow a cancellation.
        await asyncio.wait([task], timeout=0.1)


def _cause(error: Exception) -> str:
    return str(error) or "it did not answer in time"


def _unavailable(why: str) -> StoreError:
    return StoreError(f"Redis is unavailable: {why}")
