"""Read a call's arguments: what exactly was sent, and what was being asked."""

import re
from datetime import UTC, datetime

from msgspec import Struct

from headway_detectors.fields import ArgumentField, argument_field

_DEEPEST = 32
_MOST_VALUES = 512  # Past this the rest is taken as one opaque value.
_SLIDE = 900  # Seconds: times that keep this close to the same distance from now are one sliding window.

_COMMENT = re.compile(r"(?:^|(?<=\s))(?:#|//)(?: [^\n]*+|$)|/\* [^*]*+\*/", re.M)
_SQL_COMMENT = re.compile(r"(?:^|(?<=\s))-- [^\n]*+", re.M)
_SQL = re.compile(r"(?:^|[\n\"'])\s{0,8}(?:select|with|show|explain|describe)\s", re.I)
_POSITION_IN_URL = re.compile(r"[?&/](?:page|offset|skip|cursor)[=/][\w%-]++", re.I)
_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]{0,20}|(?:1[5-9]|2[01])\d{8}(?:\.\d++|(?:\d{3}){0,3})"
)
_POSITION = re.compile(r"[^\s\d]*+\d\S*+|\S{12,}+|")  # A number, a range or a cursor; not a page's title.
_FIRST_PAGE = frozenset({"", "0", "1"})
_SHORTEST_MOMENT = 10

# Bound once, since looking up a member of an enum is slow.
_CONTENT, _THROWAWAY, _ASIDE = ArgumentField.CONTENT, ArgumentField.THROWAWAY, ArgumentField.ASIDE
_POSITION_FIELD, _REMARK = ArgumentField.POSITION, ArgumentField.REMARK
_Value = tuple[str, ArgumentField, str]  # Its path, what its name says of it, and its text.


class Arguments(Struct, frozen=True):
    sent: str  # Equal for two calls that do exactly the same.
    asked: list[tuple[str, str]]  # Named values, without positions, asides and comments.
    values: list[str]  # Every value, to recognise an echo.
    paged: bool  # It asks for a later part of something.
    timed: bool  # It states a moment.


def read_arguments(arguments: object, ignored: frozenset[str], now: float) -> Arguments:
    found: list[_Value] = []
    _flatten(arguments, "", _CONTENT, ignored, found, 0)
    sent, asked, remarks = [], [], []
    paged = timed = False
    for path, field, value in found:
        moment = _moment(value) if len(value) >= _SHORTEST_MOMENT and value[0] in "12" else None
        if field is _THROWAWAY or (moment and field is ArgumentField.SENT_AT):
            continue
        sent.append(f"{path}={value}")
        if moment:
            timed = True
            asked.append((path, f"now{round((moment - now) / _SLIDE):+}"))
        elif field is _POSITION_FIELD and _POSITION.fullmatch(value):
            paged = paged or value not in _FIRST_PAGE
        elif field is _REMARK and " " in value:
            remarks.append((path, value))
        elif field is not _ASIDE:
            unpaged = _POSITION_IN_URL.sub("", value) if "/" in value else value
            paged = paged or unpaged != value
            asked.append((path, _without_comments(unpaged) if " " in unpaged else unpaged))
    if remarks and not any(" " in value for _, value in asked):
        asked += remarks
    return Arguments("\0".join(sorted(sent)), sorted(asked), [value for _, _, value in found], paged, timed)


def _flatten(
    value: object, path: str, field: ArgumentField, ignored: frozenset[str], found: list[_Value], depth: int
) -> None:
    opened = depth < _DEEPEST and len(found) < _MOST_VALUES
    if opened and isinstance(value, dict):
        for name, member in value.items():
            if name not in ignored:
                _flatten(member, f"{path}.{name}", argument_field(name), ignored, found, depth + 1)
    elif opened and isinstance(value, list) and len(value) < _MOST_VALUES:
        for index, item in enumerate(value):
            _flatten(item, f"{path}.{index}", field, ignored, found, depth + 1)
    elif value is not None:
        found.append((path, field, str(value)))


def _without_comments(text: str) -> str:
    bare = _COMMENT.sub("", text) if "#" in text or "/" in text else text
    if "-- " in bare and _SQL.search(bare):
        bare = _SQL_COMMENT.sub("", bare)
    return " ".join(bare.split()) or text


def _moment(value: str) -> float | None:
    """The time that a value states, in seconds since 1970."""
    if not _MOMENT.fullmatch(value):
        return None
    if value[4] != "-":
        return float(value[:10])
    try:
        stated = datetime.fromisoformat(value)
    except ValueError:
        return None
    return (stated if stated.tzinfo else stated.replace(tzinfo=UTC)).timestamp()
