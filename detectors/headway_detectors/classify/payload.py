"""Decodes and parses a body once. Its headers give the charset, but do not decide what is JSON."""

import codecs
import json
import math
import re
from enum import Enum, auto
from typing import Any

import msgspec
from msgspec import Struct

from headway_detectors.calls import Outcome, Result

_SNIFF_LENGTH = 1024
_MAX_INTEGER_DIGITS = 100
# A sender must not be able to pick one of Python's special codecs, some of which are quadratic.
_CHARSET = re.compile(
    r"charset=\"?((?:utf-?(?:16|32)|iso|windows|cp|latin|koi8|shift|euc|gb|big5|tis)[\w-]{0,16})",
    re.IGNORECASE,
)
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\ufffd]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON_OPENING = re.compile(r'[ \t\r\n]*+(?:[\[{"\d-]|true|false|null)')
_OBJECT_OPENING = re.compile(r'\{\s{0,40}+(\\*+)"')
_LIST_OPENING = re.compile(r"\[\s*+\Z")
_decode_strictly = msgspec.json.Decoder().decode


class Payload(Struct):
    text: str = ""  # Empty for a binary body. Never holds a lone surrogate.
    data: object = None  # The parsed value, when `is_json`.
    is_json: bool = False
    binary: bytes | None = None


def read_payload(result: Result) -> Payload:
    body = result.body
    raw = body.encode("utf-8", "backslashreplace") if isinstance(body, str) else body
    declared = _CHARSET.search(result.headers.get("content-type", "")[:_SNIFF_LENGTH])
    text = raw.decode(_known(declared[1]) if declared and raw is body else "utf-8", "replace")
    sample = text[:_SNIFF_LENGTH]
    # A few strays are a cut-off character or a NUL separator; a fifth of the body is not.
    if ("\0" in sample or "\ufffd" in sample) and len(_NOT_TEXT.findall(sample)) * 5 > len(sample):
        return Payload(binary=raw)
    text = text.removeprefix("\ufeff")
    is_json, data = parse_json(text)
    return Payload(text, data, is_json)


def decode_json(data: bytes | str) -> Any:
    """The one way to read JSON that someone else wrote. It raises `ValueError`.

    It accepts what real programs send and strict parsers refuse. NaN and huge numbers read as strings.
    Half a surrogate pair, and bytes that are not UTF-8, read as U+FFFD.
    """
    try:
        try:
            return _decode_strictly(data)
        except ValueError:
            text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
            if not text.rstrip().endswith(("}", "]", '"')):  # It was cut off, or is a word such as 12e999.
                raise
        loose = json.loads(text, parse_constant=str, parse_int=_integer, parse_float=_real, strict=False)
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(loose, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_json(text: str) -> tuple[bool, object]:
    """Whether the text is one JSON value, and that value."""
    try:
        return (True, decode_json(text)) if _JSON_OPENING.match(text) else (False, None)
    except ValueError:
        return False, None


def find_json(text: str) -> tuple[str, object, str] | None:
    """An object, bare or in a list or a string, with the text before and after it. None if there are two."""
    opening = _OBJECT_OPENING.search(text)
    if opening is None:
        return None
    start, end = opening.start(), text.rfind("}") + 1
    spans = [(start, end)]
    if opening[1]:  # Its quotes are escaped, so it stands inside a string.
        spans = [(text.find('"', text.rfind("\n", 0, start) + 1), text.rfind('"') + 1)]
    elif bracket := _LIST_OPENING.search(text, max(start - 40, 0), start):
        spans.insert(0, (bracket.start(), text.find("]", end) + 1))
    for start, end in spans:
        try:
            return text[:start], _decode_strictly(text[start:end]), text[end:]
        except (ValueError, RecursionError):
            continue
    return None


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _MAX_INTEGER_DIGITS else digits


def _real(digits: str) -> float | str:
    value = float(digits)
    return value if math.isfinite(value) else digits


def _known(charset: str) -> str:
    try:
        return codecs.lookup(charset).name
    except LookupError:
        return "utf-8"


# Bounded views of a text. Patterns run on these alone, so a body's size does not set their cost.

EXCERPT_LENGTH = 2000
LINE_LENGTH = 400

_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,24}[A-Za-z]")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_-]")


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


def _lines(excerpt: str) -> list[str]:
    if "\x1b" in excerpt:
        excerpt = _TERMINAL_ESCAPE.sub("", excerpt)
    return [stripped for line in excerpt.splitlines() if (stripped := line.rstrip())]


# What a body says of itself, before the status, the headers and the call are weighed.


class Voice(Enum):
    """Who reports a failure, which decides how far its words are trusted."""

    SERVICE = auto()  # The service's own error envelope or page.
    PROSE = auto()  # A bare message, which may quote someone else.
    NESTED = auto()  # An error inside the data, about one object rather than the caller.
    BACKEND = auto()  # A query's backend, whose credentials are not the caller's.
    PROGRAM = auto()  # A command, test or job. Its words say nothing about the service.


class Complaint(Struct, frozen=True, gc=False):
    voice: Voice
    message: str
    labels: str = ""  # Error codes and types that came with the message.
    status: int | None = None  # The HTTP status that the body states or implies.
    wait: float | None = None


class Reading(Struct, frozen=True, gc=False):
    outcome: Outcome  # For a complaint, the outcome when its words suggest no better one.
    complaint: Complaint | None = None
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


def failure(voice: Voice, message: str, status: int | None = None) -> Reading:
    return Reading(Outcome.RUNTIME, Complaint(voice, message, status=status))
