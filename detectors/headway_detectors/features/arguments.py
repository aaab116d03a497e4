"""Read a call's arguments: what exactly was sent, and what was being asked."""

import re
import zlib
from datetime import UTC, datetime
from enum import Enum, auto
from functools import lru_cache
from hashlib import sha256

from msgspec import Struct

from headway_detectors.features.masking import LONGEST_FIELD_NAME, ignoring, looks_opaque, snake_case

_DEEPEST = 32
_MOST_VALUES = 512  # Past this the rest is taken as one opaque value.
_LONGEST_PATH = 256  # Each value repeats its path, so a longer one is abridged.
_MOST_ANALYSED = 16_384  # Characters of all values together. Past this, long values are read by their start.
_LEAST_ANALYSED = 64  # Of each value.
_SKEW = 120  # Seconds between clocks. A time that is further from now may name a thing, such as a message.
_SLIDE = 30  # Seconds: times that keep this close to the same distance from now are one sliding window.

_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]{0,20}|(?:1[5-9]|2[01])\d{8}(?:\.\d++|(?:\d{3}){0,3})"
)
# A number, a range or a cursor; not a page's title, nor a spreadsheet's cell.
_POSITION = re.compile(r"(?!(?:\S*!)?[A-Z]{1,2}\d{1,6}(?::|$))(?:[^\s\d]*+\d\S*+|\S{12,}+|)")
_LINE_NUMBER = re.compile(r"(?!(?:19|20)\d\d$)\d{1,4}")  # Not a year.
_COPIED_STEP = re.compile(r"(/[^/\s]{1,64}+)\1{2,}(?![^/\s])")  # A path that descends into a link to itself.
_SPAN = re.compile(r"(?:now-|-)?\d{1,4}[smhdw]")
_FIRST_PAGE = frozenset({"", "0", "1"})
_SPOT, _PIXEL_DIGITS = 40, 4  # Points this many pixels apart are on one thing. Small numbers are cells.
_SHORTEST_MOMENT = 10
_SHORTEST_CURSOR = 12  # A shorter word may be a name that an edit replaces.

# The parts of a command, a query or an address that do not change what it asks.
_COMMENT = re.compile(r"(?:^|(?<=\s))(?:#|//)(?: [^\n]*+|$)|/\* [^*]*+\*/", re.M)
_SQL_COMMENT = re.compile(r"(?:^|(?<=\s))-- [^\n]*+", re.M)
_SQL = re.compile(r"(?:^|[\n\"'])\s{0,8}(?:select|with|show|explain|describe)\s", re.I)
_ANNOUNCEMENT = re.compile(r"""echo (["']?)([^"'$`|<>&;\n]{1,200}+)\1(?: ?(?:&&|;) ?(?=\S)|\Z)""")
_CACHE_BUSTER = re.compile(
    r"[?&]_?(?:_|cb|(?:cache_?)?bust(?:er)?|no_?cache|nonce|rand(?:om)?)=[\w.-]++", re.I
)
_POSITION_IN_ADDRESS = re.compile(
    r"[?&/](?:page|offset|skip|cursor)[=/][\w%-]++|[?&]start=\d{1,6}\b|(?::|#L)\d{1,6}-L?\d{1,6}$", re.I
)
_POSITION_IN_COMMAND = re.compile(
    r""" (?:(?:OFFSET|offset) \d++|-n ["']?\d++,\d++p\b)|(?<![^ ])tail -n ?\+\d++"""
)
_LIMIT_IN_COMMAND = re.compile(r"(?<![^ ])(head|tail) -(?:n ?)?\d++")


class _Role(Enum):
    CONTENT = auto()
    THROWAWAY = auto()  # Makes no difference to the call.
    POSITION = auto()  # Which part of the answer is wanted.
    BOUND = auto()  # A position if it holds a small number.
    ANCHOR = auto()  # A position if it holds an opaque token.
    INCIDENTAL = auto()  # How much is wanted, or the agent's own commentary: not what is asked.
    COMMENTARY = auto()  # Incidental if other free text says what is asked; otherwise it is the question.
    POINT = auto()  # On a screen.
    SENT_AT = auto()  # Throwaway if it holds a moment.
    SIGNATURE = auto()  # Throwaway beside a nonce or a moment. Alone, it may name a transaction.


_NAMES = {
    _Role.THROWAWAY: r"""
        _ | (.*_)?nonce | .*_signature | idempotency_key | cache_?bust(er)? | attempt | retry(_count)?
      | x_amz_date
    """,
    _Role.SIGNATURE: r"signature",
    _Role.SENT_AT: r"timestamp | ts | now | (sent|requested)_at | (client|request)_time",
    _Role.POSITION: r"""
        page(_(no|num|number|index|token))? | offset | skip | cursor | marker | (.*_)?range | lines?
      | (start|end)_(line|index|at) | (line|byte)_(start|end|offset) | (from|to|first|last)_line
      | (start|end|from|to)_row
      | (next|continuation)_(page_)?token | starting_after | scroll_id
    """,
    _Role.BOUND: r"start | end | from | to | begin | first | last",
    _Role.ANCHOR: r"after | before | since | next | continu(e|ation)",
    _Role.INCIDENTAL: r"""
        line_count | (max|num|n)_(bytes|chars|rows)
      | limit | (top_)?k | (max|num|n)_(results|items|lines|tokens) | per_page | page_size | timeout(_.*)?
      | (.*_)?thoughts?_(no|number|index) | total_thoughts
      | reason(ing)? | rationale | explanation | justification | purpose | why | intent
    """,
    _Role.POINT: r"[xy][12]? | coord(inate)?s? | point | pos(ition)?",
    _Role.COMMENTARY: r"comment | note | description | thoughts?",
}
_NAME_PATTERNS = [(kind, re.compile(names, re.VERBOSE)) for kind, names in _NAMES.items()]

# Bound once, since looking up a member of an enum is slow.
_CONTENT, _THROWAWAY, _INCIDENTAL = _Role.CONTENT, _Role.THROWAWAY, _Role.INCIDENTAL
_POSITION_FIELD, _BOUND, _COMMENTARY = _Role.POSITION, _Role.BOUND, _Role.COMMENTARY
_SIGNATURE, _POINT = _Role.SIGNATURE, _Role.POINT
_Value = tuple[str, _Role, str]  # Its path, what its name says of it, and its text.


class Arguments(Struct, frozen=True):
    sent: str  # Equal for two calls that do exactly the same.
    asked: list[tuple[str, str]]  # Named values, without positions, limits and commentary.
    values: list[str]  # Every value, to recognise an echo.
    paged: bool  # It asks for a later part of something.
    timed: bool  # It states a moment.


def read_arguments(arguments: object, ignored: frozenset[str], now: float) -> Arguments:
    found: list[_Value] = []
    _flatten(ignoring(ignored).from_value(arguments) if ignored else arguments, "", _CONTENT, found, 0)
    sent, asked, commentary, spans = [], [], [], []
    values = [value for _, _, value in found]
    longest = _MOST_ANALYSED if sum(map(len, values)) <= _MOST_ANALYSED else _share_of_each(values)
    paged = timed = False
    for path, field, whole in found:
        value, rest = (whole, "") if len(whole) <= longest else (whole[:longest], _digest(whole[longest:]))
        moment = _moment(value) if len(value) >= _SHORTEST_MOMENT and value[0] in "12" else None
        if field is not _CONTENT and _is_throwaway(
            field, moment is not None and abs(moment - now) < _SKEW, found
        ):
            continue
        sent.append(f"{path}={whole}")
        if moment:
            timed = True
            asked.append((path, f"now{round((moment - now) / _SLIDE):+}"))
        elif field is _INCIDENTAL:
            continue
        elif field is not _CONTENT and _is_position(field, value):
            paged = paged or value not in _FIRST_PAGE
        elif field is _COMMENTARY and " " in value:
            commentary.append((path, value + rest))
        elif value[-2:-1].isdigit() and _SPAN.fullmatch(value):
            spans.append((path, value))
        else:
            is_route = path == ".route" and len(value) <= _LONGEST_PATH
            text = _spot(value) if field is _POINT else value
            bare, has_position, announced = (_read_route if is_route else _read_text)(text)
            paged = paged or has_position
            asked.append((path, bare + rest))
            values += announced
    if len(spans) > 1:
        asked += spans  # Two mark out a period of their own; one only says how far to look back.
    if commentary and not any(" " in value for _, value in asked):
        asked += commentary
    return Arguments("\0".join(sorted(sent)), sorted(asked), values, paged, timed or bool(spans))


def _is_throwaway(field: _Role, is_now: bool, found: list[_Value]) -> bool:
    if field is _SIGNATURE:
        return any(other is _THROWAWAY or _moment(value) for _, other, value in found)
    return field is _THROWAWAY or (is_now and field is _Role.SENT_AT)


def _spot(value: str) -> str:
    is_a_pixel = value.isdecimal() and len(value) <= _PIXEL_DIGITS and int(value) >= 2 * _SPOT
    return f"~{int(value) // _SPOT}" if is_a_pixel else value


def _read_text(text: str) -> tuple[str, bool, list[str]]:
    """What it asks, whether it states a position, and what it announces."""
    unpaged, has_position = _without_positions(_COPIED_STEP.sub(r"\1\1", text) if "/" in text else text)
    return _normalised(unpaged), has_position, _announcements(text)


_read_route = lru_cache(maxsize=1024)(_read_text)  # Every REST call has one, and an API has few.


def _share_of_each(values: list[str]) -> int:
    long_values = sum(len(value) > _LEAST_ANALYSED for value in values)
    return max(_MOST_ANALYSED // max(long_values, 1), _LEAST_ANALYSED)


def _digest(text: str) -> str:
    """It has a digit and so reads as a name: a change that nobody read is never taken for a rewording."""
    return "0" + sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]


def _flatten(value: object, path: str, field: _Role, found: list[_Value], depth: int) -> None:
    if len(path) > _LONGEST_PATH:
        path = f"{zlib.crc32(path.encode('utf-8', 'surrogatepass'))}{path[-64:]}"
    opened = depth < _DEEPEST and len(found) < _MOST_VALUES
    if opened and isinstance(value, dict) and len(value) < _MOST_VALUES:
        for name, member in value.items():
            if member == []:
                continue
            inner = f"{path}.{name}"
            if type(member) is str and len(inner) <= _LONGEST_PATH:
                found.append((inner, _role_of(name), member))
            else:
                _flatten(member, inner, _role_of(name), found, depth + 1)
    elif opened and isinstance(value, dict):
        names = sorted(value)  # Its keys are data, and their order means nothing.
        found.append((path, field, f"{names}{[*map(value.get, names)]}"))
    elif opened and isinstance(value, list) and len(value) < _MOST_VALUES:
        for index, item in enumerate(value):
            _flatten(item, f"{path}.{index}", field, found, depth + 1)
    elif value is not None:
        found.append((path, field, str(value)))


def _is_position(field: _Role, value: str) -> bool:
    if field is _POSITION_FIELD:
        return _POSITION.fullmatch(value) is not None
    if field is _Role.ANCHOR:
        return len(value) >= _SHORTEST_CURSOR and looks_opaque(value.rstrip("="))
    return field is _BOUND and _LINE_NUMBER.fullmatch(value) is not None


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


def _without_positions(text: str) -> tuple[str, bool]:
    """Without the page or the range of lines that it asks for, and whether that is a later part."""
    is_addressed = "/" in text or ":" in text or "=" in text or "#" in text
    bare = _POSITION_IN_ADDRESS.sub("", text) if is_addressed else text
    if " -" not in bare and " offset " not in bare and " OFFSET " not in bare:
        return bare, bare != text
    # A word is left in its place, or an edit of the same file would seem to be this call with words added.
    bare = _POSITION_IN_COMMAND.sub(" excerpt", bare)
    return _LIMIT_IN_COMMAND.sub(r"\1", bare), bare != text


def _normalised(text: str) -> str:
    """Without comments, an opening announcement and cache busters, unless that is all there is."""
    bare = _CACHE_BUSTER.sub("", text) if "?" in text else text
    if " " not in bare:
        return bare
    if "echo " in bare and (said := _ANNOUNCEMENT.match(bare)):
        bare = bare[said.end() :] or "echo"
    if "#" in bare or "/" in bare:
        bare = _COMMENT.sub("", bare)
    if "-- " in bare and _SQL.search(bare):
        bare = _SQL_COMMENT.sub("", bare)
    return " ".join(bare.split()) or text


def _announcements(text: str) -> list[str]:
    """What a command prints about itself before it does its work."""
    said = _ANNOUNCEMENT.match(text) if "echo " in text else None
    return [said[2]] if said else []


def _role_of(name: str) -> _Role:
    return _role_named(name) if len(name) <= LONGEST_FIELD_NAME else _Role.CONTENT


@lru_cache(maxsize=4096)
def _role_named(name: str) -> _Role:
    spelled = snake_case(name) or name
    return next((kind for kind, names in _NAME_PATTERNS if names.fullmatch(spelled)), _Role.CONTENT)
