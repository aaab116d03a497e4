"""Which server holds a key: the only one, the primary that Sentinel names, or a node of a Cluster."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import AbstractConnection, Connection, SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisClusterException, RedisError

Address = tuple[str, int]

_PATIENCE = 1.0
_REDIS_PORT, _SENTINEL_PORT = 6379, 26379
_CREDENTIALS = ("username", "password")


class Topology:
    """A single server. `client` is for work off the request's path."""

    client: Redis
    is_polled = False  # Whether the answer can change with no sign from the server that is in use.

    def __init__(self, options: dict[str, Any]) -> None:
        self.patience: float = options["socket_timeout"]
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


class _Single(Topology):
    def __init__(self, options: dict[str, Any]) -> None:
        self.client = Redis.from_pool(BlockingConnectionPool(timeout=options["socket_timeout"], **options))
        super().__init__(options)
        self._primary = options.get("path") or options["host"], options.get("port", _REDIS_PORT)


class _Watched(Topology):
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


@contextmanager
def _as_redis_error() -> Iterator[None]:
    try:
        yield
    except RedisClusterException as error:
        raise RedisConnectionError(str(error)) from error


class _ClusterClient(RedisCluster):
    """Fails only with `RedisError` or `OSError`, as the other clients do."""

    async def initialize(self, *arguments: Any, **options: Any) -> RedisCluster:
        with _as_redis_error():
            return await super().initialize(*arguments, **options)

    async def execute_command(self, *arguments: Any, **options: Any) -> Any:
        with _as_redis_error():
            return await super().execute_command(*arguments, **options)


class _Sharded(Topology):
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


def topology_of(url: str) -> Topology:
    """`url` has passed `check_store`."""
    scheme, _, kind = url.partition("://")[0].partition("+")
    if not kind:
        return _Single(_options_in(url))
    parts = urlsplit(url.replace(f"+{kind}", "", 1).replace("[", "%5B").replace("]", "%5D"))
    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    options = _options_in(f"{scheme}://{credentials}{at}/{database}?{parts.query}")
    places = [urlsplit(f"//{unquote(host)}") for host in hosts.split(",")]
    port = _SENTINEL_PORT if kind == "sentinel" else _REDIS_PORT
    addresses = [(place.hostname or "", place.port or port) for place in places]
    if kind == "sentinel":
        return _Watched(options, addresses, unquote(service))
    return _Sharded(options, addresses)


def _options_in(url: str) -> dict[str, Any]:
    options: dict[str, Any] = {"socket_timeout": _PATIENCE, **parse_url(url)}
    options.setdefault("socket_connect_timeout", options["socket_timeout"])
    # No retries: after a lost reply, a second run of a script would count one call twice.
    # RESP2, in which a server says nothing unless it is asked.
    return options | {"retry": Retry(NoBackoff(), 0), "protocol": 2}
