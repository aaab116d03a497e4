"""Three proxies on Redis Sentinel or on one local file, and the faults that the soak deals them."""

import asyncio
import json
import random
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.speed.processes import ALL_CORES, Server, free_port, headway
from benchmarks.speed.wire import HOST, BenchmarkError, Call, Connection, fetch
from tests.stores.deployments import SERVICE, deployed

PROXIES = 3
_DOWN_AFTER_MS = 2000
_RECOVERY_SECONDS = 90
_ADMIN_TOKEN = "t" * 32


class Fleet:
    def __init__(self, stack: ExitStack, store: str, settings: dict[str, object]) -> None:
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._redis = stack.enter_context(deployed("sentinel", self._folder)) if store == "redis" else None
        self._settings, self._admin_port = settings, 0  # The port is the newest proxy's.
        if self._redis:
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

    async def quota_tokens(self) -> int:
        with closing(await Connection.open(self._admin_port)) as connection:
            reply = await connection.send(Call("control", "/api/quotas"), key=_ADMIN_TOKEN)
        if reply.status != 200:
            raise BenchmarkError(f"The quota could not be read: {reply}")
        return sum(quota["tokens"] for quota in json.loads(reply.body)["quotas"])

    def disrupt(self) -> None:
        """Kills the primary, if there is one."""
        self.is_disrupted, self._failed_at = True, time.monotonic()
        if self._redis:
            self._redis.primaries[0].stop()

    def kill(self, proxy: Server) -> None:
        """It leaves the balancer at once, so only calls that it already has can fail."""
        self.live.remove(proxy)
        self.killed = proxy
        proxy.process.kill()

    async def recover(self) -> None:
        """Replaces the killed proxy, and waits until every proxy can write to the store."""
        self.live.append(await asyncio.to_thread(self._start, f"proxy {PROXIES + 1}"))
        for proxy in self.live:
            while b"degraded" in (reply := await fetch(proxy.port, "/_headway/ready")).body:
                if time.monotonic() - self._failed_at > _RECOVERY_SECONDS:
                    raise BenchmarkError(f"{proxy.name} did not recover in {_RECOVERY_SECONDS} s: {reply}")
                await asyncio.sleep(0.1)
        if self._redis and self._redis.replica.client.info("replication")["role"] != "master":
            raise BenchmarkError("The proxies say that they are ready, but the replica was not promoted")
        self.is_disrupted, self.outage_seconds = False, time.monotonic() - self._failed_at

    def _start(self, name: str) -> Server:
        self._admin_port = free_port()
        admin = {"listen": f"{HOST}:{self._admin_port}", "token": _ADMIN_TOKEN}
        settings, state = {**self._settings, "admin": admin}, str(self._folder / "state")
        return self._stack.enter_context(headway(name, settings, ALL_CORES, HEADWAY_STATE_DIR=state))
