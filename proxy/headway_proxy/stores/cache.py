"""Bounded caches: the proxy's one LRU, and a pair of them for runs."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

from headway_detectors.state.run import RunState


class _HasState(Protocol):
    state: RunState


_K = TypeVar("_K")
_V = TypeVar("_V")
_R = TypeVar("_R", bound=_HasState)


class Lru(Generic[_K, _V]):
    """Over its capacity, it evicts what was put longest ago. `get` renews nothing. No value may be None."""

    def __init__(self, capacity: int, size_of: Callable[[_V], int] = lambda value: 1) -> None:
        self._items: OrderedDict[_K, _V] = OrderedDict()
        self._room, self._size_of = capacity, size_of
        self.get = self._items.get

    def put(self, key: _K, value: _V) -> list[tuple[_K, _V]]:
        """Returns what it evicted."""
        items = self._items
        if items.get(key) is value:
            items.move_to_end(key)
            return []
        self.pop(key)
        items[key] = value
        self._room -= self._size_of(value)
        evicted = []
        while self._room < 0:
            evicted.append(oldest := items.popitem(last=False))
            self._room += self._size_of(oldest[1])
        return evicted

    def pop(self, key: _K) -> _V | None:
        if (value := self._items.pop(key, None)) is not None:
            self._room += self._size_of(value)
        return value

    def evict_while(self, has_expired: Callable[[_V], bool]) -> None:
        """From the oldest on. Where all values have one lifetime, that is every one that has expired."""
        items = self._items
        while items and has_expired(items[oldest := next(iter(items))]):
            self.pop(oldest)

    def values(self) -> Iterable[_V]:
        """In no order, which is several times faster."""
        return dict.values(self._items)


class RunCache(Generic[_V]):
    """By run id. Halted runs have an LRU of their own, so that a flood of short runs cannot evict them."""

    def __init__(self, capacity: int) -> None:
        self._running: Lru[str, _V] = Lru(capacity)
        self._halted: Lru[str, _V] = Lru(capacity)

    def get(self, run_id: str) -> _V | None:
        return self._running.get(run_id) or self._halted.get(run_id)

    def put(self, run_id: str, value: _V, *, is_halted: bool) -> None:
        own, other = (self._halted, self._running) if is_halted else (self._running, self._halted)
        if other.get(run_id):
            other.pop(run_id)
        own.put(run_id, value)

    def pop(self, run_id: str) -> _V | None:
        return self._running.pop(run_id) or self._halted.pop(run_id)

    def evict_while(self, has_expired: Callable[[_V], bool]) -> None:
        self._running.evict_while(has_expired)
        self._halted.evict_while(has_expired)

    def all(self) -> list[_V]:
        return [*self._halted.values(), *self._running.values()]


class StateCache(RunCache[_R]):
    """Of runs that a file or Redis holds. They change in place, so halts are looked for only at eviction."""

    def __init__(self, capacity: int, blank: Callable[[str], _R]) -> None:
        super().__init__(capacity)
        self._blank = blank

    def of(self, run_id: str) -> _R:
        """Renewed, or blank if it was not cached."""
        cached = self._running.get(run_id) or self._halted.pop(run_id) or self._blank(run_id)
        for idle_id, idle in self._running.put(run_id, cached):
            if idle.state.halts:
                self._halted.put(idle_id, idle)
        return cached
