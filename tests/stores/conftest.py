"""Every store behind one face, with time that a test can skip."""

import pytest

from headway_proxy.stores.base import Expiry
from headway_proxy.stores.memory import MemoryStore
from headway_proxy.stores.redis import RedisStore
from tests.harness import Clock
from tests.stores.deployments import KINDS, standing
from tests.stores.entries import HALTED, IDLE


class Memory:
    def __init__(self):
        self._clock, self._store = Clock(), None

    def open(self, capacity=100):
        """Every user of a memory store is in one process, so they share the object."""
        self._store = self._store or MemoryStore(Expiry(IDLE, HALTED), capacity, self._clock)
        return self._store

    def skip(self, seconds):
        self._clock.advance(seconds)


class Shared:
    def __init__(self, url, *clients):
        self._url, self._clients, self.opened = url, clients, []

    def open(self, capacity=100):
        """A store with its own connections and copies, as another proxy would have."""
        self.opened.append(RedisStore(self._url, Expiry(IDLE, HALTED), capacity))
        return self.opened[-1]

    def skip(self, seconds):
        """Redis keeps its own time, so each key is aged instead. One with no time left is deleted."""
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
async def shared(redis_url, redis):
    backend = Shared(redis_url, redis)
    yield backend
    await backend.close()


@pytest.fixture(params=["memory", *KINDS])
async def backend(request, memory):
    if request.param == "memory":
        yield memory
        return
    deployment = standing(request, request.param)
    backend = Shared(deployment.url, *(node.client for node in deployment.primaries))
    yield backend
    await backend.close()


@pytest.fixture
def store(backend):
    return backend.open()
