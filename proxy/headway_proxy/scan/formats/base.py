"""What every log is reduced to: the messages that a model was sent, and those that it answered with."""

import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from headway_detectors.classify.payload import decode_json
from headway_proxy.protocols.llm.base import Message, Role, ToolResult, Usage
from headway_proxy.protocols.llm.parsing import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    parsed_arguments,
)

_LATEST = 1e11  # Seconds. A larger Unix time is in a smaller unit.
_MOST_DOLLARS = 1e9

UNCOUNTED = Usage()  # Of an answer whose token counts are missing or unreadable. Compare with `is`.


class Session(Struct, frozen=True):
    """One conversation. A sub-agent's is a session of its own."""

    id: str
    agent: str
    project: str = ""  # The folder that it worked in.
    parent: str = ""  # The id of the session that started it, if it is a sub-agent.


class Item(Struct, frozen=True):
    """A message or a part of one. With the default message, it only adds to the turn that is under way."""

    session: Session
    at: float | None
    message: Message = Message(Role.SYSTEM)
    # Shared by the parts of one answer, whose latest usage counts. If empty, an answer lasts until a result.
    answer: str = ""
    model: str = ""
    usage: Usage | None = None
    origin: str = ""  # Set where a fork copies history. It is the same in the copy.
    restarts: bool = False  # The history before it was replaced, as by a compaction.


class Unread(Struct, frozen=True):
    """A record that is neither understood nor known to hold no call and no spend."""

    kind: object


class Format(Protocol):
    def recognises(self, record: Object) -> bool:
        """Whether a file with this among its first JSON values is of this format."""

    def read(self, records: Iterable[Object], path: Path) -> Iterator[Item | Unread]: ...


DatabaseReader = Callable[[sqlite3.Connection], Iterator[Item | Unread]]


class UnusableLogError(Exception):
    """The format is known, but the file lacks what judging needs."""


def time_of(value: object) -> float | None:
    """Of an ISO 8601 text, or of a Unix time in any unit from seconds to nanoseconds."""
    try:
        if isinstance(value, str) and not value.isdecimal():
            stated = datetime.fromisoformat(value)
            value = stated.replace(tzinfo=stated.tzinfo or UTC).timestamp()
        number = float(value) if isinstance(value, str | int | float) else 0.0
    except (ValueError, OverflowError):
        return None
    return next((number / unit for unit in (1, 1e3, 1e6, 1e9) if 0 < number / unit < _LATEST), None)


def usage_of(prompt: float, output: float, read: float, written: float = 0, cost: object = None) -> Usage:
    """`prompt` includes the cached tokens. Agents log a cost of 0 when they know no price."""
    known = cost if isinstance(cost, int | float) and 0 < cost < _MOST_DOLLARS else None
    if math.isnan(prompt + output + read + written):
        return Usage(cost=known) if known else UNCOUNTED
    return Usage(int(prompt), int(output), int(read), int(written), cost=known)


def counts_in(holder: object, *names: str, needed: int = 2) -> list[float]:
    """Each is NaN if it is unreadable, or is missing though it is among the first that are `needed`.

    Some exporters write a number as text.
    """
    counts: list[float] = []
    for place, name in enumerate(names):
        value = as_object(holder).get(name)
        number = 0 if value is None and place >= needed else parsed_arguments(value)
        is_count = not isinstance(number, bool) and (number == 0 or as_count(number))
        counts.append(as_count(number) if is_count else math.nan)
    return counts


def unknown_parts(parts: object, is_known: Callable[[str], bool]) -> Iterator[Unread]:
    return (Unread(part.get("type")) for part in as_objects(parts) if not is_known(as_text(part.get("type"))))


def result_message(result: ToolResult) -> Message:
    return Message(Role.USER, results=[result])


def object_in(data: object) -> Object:
    """Of the JSON in a database's cell or a small file. A damaged one is empty, and hides no other."""
    try:
        return as_object(decode_json(data)) if isinstance(data, str | bytes) else {}
    except ValueError:
        return {}
