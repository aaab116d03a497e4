"""A number for each object. Unlike `id`, it is not given to another once the object is freed."""

import weakref
from functools import lru_cache
from itertools import count

_MOST_PINNED = 128
_numbers = count(10**14)  # Long, so that no figure in a result is taken for an echo of one.
_by_address: dict[int, int] = {}


def identity_of(thing: object) -> int:
    address = id(thing)
    if address not in _by_address:
        try:
            weakref.finalize(thing, _by_address.pop, address, None)
        except TypeError:  # It has slots, or is a tuple.
            return _pinned_number(_Pin(thing))
    return _by_address.setdefault(address, next(_numbers))


class _Pin:
    """Keeps an object alive, and so its address taken, for as long as its number is remembered."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Pin) and other.thing is self.thing


@lru_cache(maxsize=_MOST_PINNED)
def _pinned_number(_pin: _Pin) -> int:
    return next(_numbers)
