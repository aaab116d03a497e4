"""Both stores behind one face, with time that a test can skip."""

import pytest

from headway_proxy.stores.base import Expiry
from headway_proxy.stores.memory import MemoryStore
from headway_proxy.stores.redis import RedisStore
from tests.harness import Clock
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
    def __init__(self, url, client):
        self._url, self._client, self.opened = url, client, []

    def open(self, capacity=100):
        """A store with its own connections and copies, as another proxy would have."""
        self.opened.append(RedisStore(self._url, Expiry(IDLE, HALTED), capacity))
        return self.opened[-1]

    def skip(self, seconds):
        """Redis keeps its own time, so each key is aged instead. One with no time left is deleted."""
        for key in self._client.keys("*"):
            assert self._client.pttl(key) > 0
            self._client.pexpire(key, self._client.pttl(key) - seconds * 1000)


@pytest.fixture
def memory():
    return Memory()


@pytest.fixture
async def shared(redis_url, redis):
    backend = Shared(redis_url, redis)
    yield backend
    for store in backend.opened:
        await store.close()


@pytest.fixture
def backend(store_url, memory, shared):
    return memory if store_url == "memory" else shared


@pytest.fixture
def store(backend):
    return backend.open()
