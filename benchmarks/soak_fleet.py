"""Three proxies on Redis Sentinel, and the faults that the soak deals them."""

import asyncio
import random
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed.processes import ALL_CORES, Server, headway
from benchmarks.speed.wire import BenchmarkError, Connection, fetch
from tests.stores.deployments import SERVICE, deployed

PROXIES = 3
_DOWN_AFTER_MS = 2000
_RECOVERY_SECONDS = 90


class Fleet:
    def __init__(self, stack: ExitStack, settings: dict[str, object]) -> None:
        self._stack = stack
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._redis = stack.enter_context(deployed("sentinel", folder))
        self._redis.sentinel.ask("SENTINEL", "SET", SERVICE, "down-after-milliseconds", _DOWN_AFTER_MS)
        self._settings = {"store": self._redis.url, "secret": "s" * 32, **settings}
        self.live = [self._start(f"proxy {number + 1}") for number in range(PROXIES)]
        self.killed: Server | None = None
        self.is_disrupted = False
        self.outage_seconds = 0.0
        self._idle: dict[str, list[Connection]] = defaultdict(list)

    async def connect(self) -> tuple[Server, Connection]:
        """To any live proxy, as behind a balancer that keeps no run on one of them."""
        while True:
            proxy = random.choice(self.live)
            if idle := self._idle[proxy.name]:
                return proxy, idle.pop(0)  # In turn, so that none lies idle until the proxy closes it.
            try:
                self.release(proxy, await Connection.open(proxy.port))
            except OSError:
                if proxy is not self.killed:
                    raise

    def release(self, proxy: Server, connection: Connection) -> None:
        self._idle[proxy.name].append(connection)

    def close_connections(self) -> None:
        for connections in self._idle.values():
            for connection in connections:
                connection.close()

    def kill_primary(self) -> None:
        self.is_disrupted, self._failed_at = True, time.monotonic()
        self._redis.primaries[0].stop()

    def kill(self, proxy: Server) -> None:
        """It leaves the balancer at once, so only calls that it already has can fail."""
        self.live.remove(proxy)
        self.killed = proxy
        proxy.process.kill()

    async def recover(self) -> None:
        """Replaces the killed proxy, and waits until every proxy can write to the new primary."""
        self.live.append(await asyncio.to_thread(self._start, f"proxy {PROXIES + 1}"))
        for proxy in self.live:
            while b"degraded" in (reply := await fetch(proxy.port, "/_headway/ready")).body:
                if time.monotonic() - self._failed_at > _RECOVERY_SECONDS:
                    raise BenchmarkError(f"{proxy.name} did not recover in {_RECOVERY_SECONDS} s: {reply}")
                await asyncio.sleep(0.1)
        if self._redis.replica.client.info("replication")["role"] != "master":
            raise BenchmarkError("The proxies say that they are ready, but the replica was not promoted")
        self.is_disrupted, self.outage_seconds = False, time.monotonic() - self._failed_at

    def _start(self, name: str) -> Server:
        return self._stack.enter_context(headway(name, self._settings, ALL_CORES))
