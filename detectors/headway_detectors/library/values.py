"""Read Python's values and exceptions as a call's arguments and its result."""

import secrets
import weakref
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from headway_detectors.calls import Result, ToolEvent, Transport, result_of

_EXPORTS = ("model_dump", "tolist", "to_dict")  # Of pydantic, numpy and pandas, whose reprs leave things out.


def as_arguments(value: object) -> object:
    """Arguments that cannot be read are taken to differ from all others."""
    if isinstance(value, Mapping):
        return {str(name): _readable(member) for name, member in value.items()}
    return _readable(value)


def as_result(value: object) -> Result:
    if isinstance(value, Result):
        return value
    try:
        if response := _response(value):
            return response
        return result_of(ToolEvent("", result=value if isinstance(value, str | bytes) else _plain(value)))
    except Exception:
        return _unread()


def as_failure(error: BaseException) -> Result:
    if isinstance(error, TimeoutError) or not isinstance(error, Exception):  # The latter: it was cancelled.
        return Result(fault=Transport.TIMEOUT)
    if isinstance(error, ConnectionError):
        return Result(fault=Transport.UNREACHABLE)
    try:
        text = f"{type(error).__name__}: {error}"
        # The errors of httpx, requests and most SDKs hold the response; those of aiohttp and urllib are one.
        response = _response(getattr(error, "response", None)) or _response(error)
    except Exception:
        text, response = type(error).__name__, None
    if response is None:
        return Result(text, is_error=True)
    return replace(response, body=response.body or text, is_error=True, unread_checksum=None)


def _response(value: Any) -> Result | None:
    if not hasattr(value, "headers") or not hasattr(value.headers, "items"):
        return None
    status = getattr(value, "status_code", None) or getattr(value, "status", None)
    if not isinstance(status, int):
        return None
    headers = {str(name).lower(): str(text) for name, text in value.headers.items()}
    # Only a body that has been read already: asking for `content` would use up a stream.
    body = getattr(value, "_content", None)
    return replace(Result(body) if isinstance(body, bytes) else _unread(), status=status, headers=headers)


def _unread() -> Result:
    """What was not read is never taken for more of the same."""
    return Result(unread_checksum=secrets.token_hex(8))


def _readable(value: object) -> object:
    try:
        return _plain(value)
    except Exception:
        return secrets.token_hex(8)


def _plain(value: object) -> object:
    return msgspec.to_builtins(value, enc_hook=_opened, str_keys=True)


def _opened(value: Any) -> object:
    if isinstance(value, Iterator):
        raise TypeError("Reading it would use it up.")
    if isinstance(value, Mapping):
        return dict(value)
    for name in _EXPORTS:
        if callable(export := getattr(value, name, None)):
            return export()
    for kind in (str, int, float):  # Their subclasses.
        if isinstance(value, kind):
            return kind(value)
    if hasattr(value, "__fspath__"):
        return value.__fspath__()
    if state := vars(value):
        return {type(value).__name__: state}
    raise TypeError("It shows nothing of what it holds.")


# A number for each object. Unlike `id`, it is not given to another once the object is freed.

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
