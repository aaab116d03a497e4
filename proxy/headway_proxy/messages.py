"""Requests and responses as front ends, the engine and protocols pass them to each other."""

from collections.abc import Sequence

from msgspec import Struct
from multidict import MultiMapping

from headway_detectors.outcomes import Transport

HeaderList = Sequence[tuple[str, str]]


class Body(Struct, frozen=True):
    """A bounded copy of a body, still in its content encoding."""

    data: bytes = b""
    # Set when `data` is only the start. It is equal for two bodies only if they are equal throughout.
    unread_checksum: str | None = None


class Request(Struct, frozen=True):
    upstream: str  # Its name in the configuration.
    method: str
    path: str  # Below the upstream's base URL, still percent-encoded. Empty, or it starts with a slash.
    query: str  # Still percent-encoded, without the question mark.
    headers: MultiMapping[str]  # As the client sent them; look-ups ignore case.
    body: Body = Body()
    run_id: str | None = None  # As stated in the address.
    caller: str = ""  # The client's network address, without the port.


class Response(Struct, frozen=True):
    """What the upstream answered. `status` is None if a fault came before any answer."""

    status: int | None
    headers: MultiMapping[str]
    body: Body = Body()
    fault: Transport | None = None  # TIMEOUT (a client that left, too) or UNREACHABLE.


class Reply(Struct, frozen=True):
    """An answer of Headway's own, complete and ready to send."""

    status: int
    phrase: str
    headers: HeaderList
    body: bytes


class Annotation(Struct, frozen=True):
    """What to add to the upstream's answer."""

    headers: HeaderList
    body: bytes | None = None  # Replaces the body, unencoded, when a protocol wrote a note into it.
