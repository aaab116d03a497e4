"""A call, its result, and what became of it."""

import json
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct

# What became of one call. The values of `Transport` and `Outcome` are public: they appear in headers.


class Transport(StrEnum):
    OK = "ok"
    CLIENT_ERROR = "client-error"
    SERVER_ERROR = "server-error"
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"
    NOT_SENT = "not-sent"


class Outcome(StrEnum):
    SUCCESS = "success"
    EMPTY = "empty"
    PENDING = "pending"
    VALIDATION = "validation"
    REJECTED = "rejected"
    RUNTIME = "runtime"
    UPSTREAM = "upstream"
    UNKNOWN = "unknown"


FAILURES = frozenset({Outcome.VALIDATION, Outcome.REJECTED, Outcome.RUNTIME, Outcome.UPSTREAM})


class Cause(StrEnum):
    """Why a call failed, as finely as the judge needs to know."""

    CREDENTIAL = "credential"  # The key or token is invalid, expired or revoked.
    CREDIT = "credit"  # The account has run out, and a short wait will not refill it.
    CHALLENGE = "challenge"  # A call without credentials was asked to sign in.
    RESOURCE = "resource"  # This one resource is forbidden, taken or locked; the next may not be.
    THROTTLE = "throttle"
    OUTAGE = "outage"
    OTHER = "other"


TRANSIENT_CAUSES = frozenset({Cause.THROTTLE, Cause.OUTAGE})


class Classification(Struct, frozen=True, array_like=True, gc=False):
    """The reading of one response. It is stored with the step, so new fields go last and have defaults."""

    transport: Transport
    outcome: Outcome
    cause: Cause | None = None  # Set exactly when the outcome is a failure.
    wait: float | None = None  # Seconds that the server asked the caller to wait.
    truncated: bool = False  # The result says that it was cut short.
    partial: bool = False  # Some data came back beside errors or warnings of missing parts.
    summary: str = ""  # The result's shape or, for a failure, the safe words of its first line.

    @property
    def failed(self) -> bool:
        return self.cause is not None

    @property
    def transient(self) -> bool:
        """Whether waiting, rather than changing the call, is the cure. Other failures are permanent."""
        return self.cause in TRANSIENT_CAUSES


# A call and its result as they arrive, content included. Neither is ever stored.


class Call(Struct, frozen=True):
    tool: str
    arguments: object = None  # A JSON value or text.
    upstream: str = ""
    # Empty when the call carried no credential; None when the protocol does not show credentials.
    credential: str | None = None
    read_only: bool = False  # Known to change nothing, as a GET is.
    account: str = ""  # On whose behalf it is made. The same call for another account is another call.
    full_name: str = ""  # The tool's, if `tool` hides words of it. It must be neither stored nor shown.

    @property
    def name(self) -> str:
        return bare_name(self.tool, self.upstream)


def bare_name(tool: str, upstream: str) -> str:
    """A tool's name without the upstream that opens it, which says nothing of what the tool does."""
    return tool.removeprefix(upstream + " ")


class Result(Struct, frozen=True):
    body: bytes | str = b""  # Already decompressed.
    status: int | None = None
    headers: Mapping[str, str] = {}  # Names in lower case.
    is_error: bool | None = None  # The tool protocol's own flag, which can be wrong.
    fault: Transport | None = None  # TIMEOUT or UNREACHABLE when no whole answer came.
    # Set when `body` is only the start of the answer, or could not be decoded: a checksum of all of it.
    unread_checksum: str | None = None
    outcome_hint: Outcome | None = None  # Hints come from a trusted upstream and outrank our own reading.
    progress_hint: bool | None = None


# A call that has been made, with its result: a step of a replay file, or an event of a stream.

DEFAULT_GAP = 5.0
CALL_DURATION = 0.1001  # Steps within 0.1 s of a batch's first begin before it is answered: one attempt.


class ToolEvent(Struct, frozen=True):
    tool: str
    args: Any = None
    result: Any = ""  # Text; any other JSON value stands for its own text.
    status: int | None = None
    headers: dict[str, str | int | float] | None = None
    is_error: bool | None = None
    user_turn: bool | None = None  # A user's message came just before.
    at: float | None = None  # When the call began, in seconds.
    duration: float | None = None  # How long it took.


def span_of(event: ToolEvent, previous: tuple[float, float] | None) -> tuple[float, float]:
    """When it began and ended. `previous` is the span of the call before it."""
    started = event.at
    if started is None:
        started = 0.0 if previous is None else previous[1] - CALL_DURATION + DEFAULT_GAP
    return started, started + (CALL_DURATION if event.duration is None else event.duration)


def result_of(event: ToolEvent) -> Result:
    text = "" if event.result is None else event.result
    if not isinstance(text, str | bytes):
        text = json.dumps(text, ensure_ascii=False)
    headers = {name.lower(): str(value) for name, value in (event.headers or {}).items()}
    return Result(text, event.status, headers, event.is_error)
