"""Every store behind one face, with time that a test can skip."""

import asyncio

import pytest

from headway_proxy.stores.database import FileLimits
from headway_proxy.stores.local import LocalStore
from headway_proxy.stores.memory import MemoryStore
from headway_proxy.stores.redis import RedisStore
from tests.harness import Clock
from tests.stores.deployments import KINDS, standing
from tests.stores.entries import EXPIRY


class Memory:
    def __init__(self):
        self._clock, self._store = Clock(), None

    def open(self, capacity=100):
        """Every user of a memory store is in one process, so they share the object."""
        self._store = self._store or MemoryStore(EXPIRY, capacity, self._clock)
        return self._store

    def skip(self, seconds):
        self._clock.advance(seconds)


class Started:
    """A store that is started by its first use, so that opening one need not be awaited."""

    def __init__(self, store):
        self._store, self._starting = store, None

    def __getattr__(self, name):
        async def call(*arguments, **options):
            self._starting = self._starting or asyncio.create_task(self._store.start())
            await self._starting
            return await getattr(self._store, name)(*arguments, **options)

        return call


class Local:
    def __init__(self, folder):
        self.path, self.clock, self.opened = folder / "store.sqlite3", Clock(), []

    def open(self, capacity=100, **limits):
        """A store with its own connections and cache, as another process would have."""
        limits = FileLimits(sync_every=0.02, lock_timeout=0.2, **limits)
        self.opened.append(LocalStore(self.path, EXPIRY, capacity, self.clock, limits))
        return Started(self.opened[-1])

    def skip(self, seconds):
        self.clock.advance(seconds)

    async def close(self):
        while self.opened:
            await self.opened.pop().close()


class Shared:
    def __init__(self, url, *clients):
        self._url, self._clients, self.opened, self._skipped = url, clients, [], 0

    def open(self, capacity=100):
        """A store with its own connections and cache, as another proxy would have."""
        self.opened.append(store := RedisStore(self._url, EXPIRY, capacity))
        store.now = lambda now=store.now: now() + self._skipped
        return store

    def skip(self, seconds):
        """Redis keeps its own time, so each key is aged instead. One with no time left is deleted."""
        self._skipped += seconds
        for client in self._clients:
            for key in client.keys("*"):
                assert client.pttl(key) > 0
                client.pexpire(key, client.pttl(key) - seconds * 1000)

    async def close(self):
        for store in self.opened:
            await store.close()


@pytest.fixture
def memory():
    return Memory()


@pytest.fixture
async def local(state_folder):
    backend = Local(state_folder)
    yield backend
    await backend.close()


@pytest.fixture
async def shared(redis_url, redis):
    backend = Shared(redis_url, redis)
    yield backend
    await backend.close()


@pytest.fixture(params=["memory", "local", *KINDS])
async def backend(request, memory, local):
    if request.param not in KINDS:
        yield memory if request.param == "memory" else local
        return
    deployment = standing(request, request.param)
    backend = Shared(deployment.url, *(node.client for node in deployment.primaries))
    yield backend
    await backend.close()


@pytest.fixture
def store(backend):
    return backend.open()
