"""What the readers of a body share: the bounded excerpts that they look at, and what they return.

Patterns run on excerpts alone, so a body's size does not set their cost.
"""

import re
from enum import Enum, auto

from msgspec import Struct

from headway_detectors.calls import Outcome

EXCERPT_LENGTH = 2000
LINE_LENGTH = 400

_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,24}[A-Za-z]")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_-]")


class Source(Enum):
    """Who reports a failure, which decides how far its words are trusted."""

    SERVICE = auto()  # The service's own error envelope or page.
    PROSE = auto()  # A bare message, which may quote someone else.
    NESTED = auto()  # An error inside the data, about one object rather than the caller.
    BACKEND = auto()  # A query's backend, whose credentials are not the caller's.
    PROGRAM = auto()  # A command, test or job. Its words say nothing about the service.


class ErrorReport(Struct, frozen=True, gc=False):
    source: Source
    message: str
    labels: str = ""  # Error codes and types that came with the message.
    status: int | None = None  # The HTTP status that the body states or implies.
    wait: float | None = None


class Reading(Struct, frozen=True, gc=False):
    outcome: Outcome  # For an error, the outcome when its words suggest no better one.
    error: ErrorReport | None = None
    partial: bool = False
    truncated: bool = False
    wait: float | None = None
    firm: bool = False  # The body states its own success, which outranks the protocol's error flag.


CONTENT = Reading(Outcome.SUCCESS)
CONFIRMED = Reading(Outcome.SUCCESS, firm=True)
PARTIAL = Reading(Outcome.SUCCESS, partial=True, firm=True)
BLANK = Reading(Outcome.SUCCESS)  # Told apart by identity: only the call shows what silence means.
NOTHING = Reading(Outcome.EMPTY)
NOT_FOUND = Reading(Outcome.EMPTY)  # Also by identity: to a write, this is a failure.
WAITING = Reading(Outcome.PENDING)


def pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Compile a pattern laid out over several lines. Unlike with re.VERBOSE, spaces within a line count."""
    return re.compile(re.sub(r"\n\s*", "", source), flags)


def head_lines(text: str, count: int) -> list[str]:
    return [line[:LINE_LENGTH] for line in _lines(text[:EXCERPT_LENGTH])[:count]]


def tail_lines(text: str, count: int) -> list[str]:
    return [line[:LINE_LENGTH] for line in _lines(text[-EXCERPT_LENGTH:])[-count:]]


def first_line(text: str) -> str:
    """The first line, with the next when it only introduces that one."""
    lines = head_lines(text, 2)
    return " ".join(lines if lines and lines[0].endswith(":") else lines[:1]).strip()


def plain_words(text: str) -> str:
    """Lower-case words, so that `RateLimitExceeded`, `rate_limit_exceeded` and prose read alike."""
    return _WORD_BREAK.sub(" ", text[:EXCERPT_LENGTH]).lower()


def failure(source: Source, message: str, status: int | None = None) -> Reading:
    return Reading(Outcome.RUNTIME, ErrorReport(source, message, status=status))


def _lines(excerpt: str) -> list[str]:
    if "\x1b" in excerpt:
        excerpt = _TERMINAL_ESCAPE.sub("", excerpt)
    return [stripped for line in excerpt.splitlines() if (stripped := line.rstrip())]
