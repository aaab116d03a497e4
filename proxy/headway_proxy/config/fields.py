"""The kinds of value that a setting can hold. Each reads text, which is all that a file or a flag gives."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)

from headway_proxy.config.addresses import Address

# Durations and sizes as people write them. Errors never quote the text, which may come from a secret.

_SECONDS_IN = {
    name: Decimal(seconds)
    for names, seconds in {
        "ms msec msecs millisecond milliseconds": "0.001",
        "s sec secs second seconds": "1",
        "m min mins minute minutes": "60",
        "h hr hrs hour hours": "3600",
        "d day days": "86400",
        "w wk wks week weeks": "604800",
    }.items()
    for name in names.split()
}
_CALENDAR_UNITS = frozenset({"mo", "mon", "month", "months", "y", "yr", "yrs", "year", "years"})
_BYTES_IN = {
    name: size
    for names, size in {
        "b byte bytes": 1,
        "kb kilobyte kilobytes": 10**3,
        "mb megabyte megabytes": 10**6,
        "gb gigabyte gigabytes": 10**9,
        "kib ki": 2**10,
        "mib mi": 2**20,
        "gib gi": 2**30,
    }.items()
    for name in names.split()
}
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,18})?|\.[0-9]{1,18}"
_DURATION_TERM = re.compile(rf"({_NUMBER}) ?([A-Za-z]+)(?:,? and |, | )?")
_SIZE = re.compile(rf"({_NUMBER}) ?([A-Za-z]*)")
_NOT_A_DURATION = "expected a duration such as 30s, 2 min or 1h30m (units: ms, s, m, h, d, w)"
_NOT_A_SIZE = "expected a size such as 10MB or 512 KiB (units: B, KB, MB, GB, KiB, MiB, GiB)"


def parse_duration(text: str) -> float:
    """Return seconds. A bare number is seconds already."""
    text = _tidy(text)
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(r"[0-9]+(:[0-9]+)+", text):
        raise ValueError("a clock time may mean hours or minutes; write units, as in 1h30m or 1m30s")
    terms: dict[Decimal, Decimal] = {}
    position = 0
    while term := _DURATION_TERM.match(text, position):
        unit = _seconds_in(term[2])
        if unit in terms:
            raise ValueError("a unit appears twice; write each once, as in 1h30m")
        terms[unit] = Decimal(term[1])
        position = term.end()
    if terms and re.fullmatch(_NUMBER, text[position:]):
        raise ValueError("the last number has no unit; write one after each, as in 1h30m")
    if not terms or position < len(text):
        raise ValueError(_NOT_A_DURATION)
    return float(sum(unit * amount for unit, amount in terms.items()))


def parse_size(text: str) -> int:
    """Return bytes. KB, MB and GB are powers of 1000; KiB, MiB and GiB are powers of 1024."""
    match = _SIZE.fullmatch(_tidy(text))
    if not match:
        raise ValueError(_NOT_A_SIZE)
    amount, unit = Decimal(match[1]), match[2] or "B"
    prefix = unit[0].upper()
    if unit.upper() in ("K", "M", "G"):
        raise ValueError(f"the unit is ambiguous; write {prefix}B (powers of 1000) or {prefix}iB (of 1024)")
    if unit in ("Kb", "Mb", "Gb"):
        raise ValueError(f"a small b may mean bits; write {prefix}B for bytes")
    if unit.lower() not in _BYTES_IN:
        raise ValueError(_NOT_A_SIZE)
    if _BYTES_IN[unit.lower()] == 1 and "." in match[1]:
        raise ValueError("bytes are whole; write the number without a point, or add a unit as in 1.5MB")
    return int(amount * _BYTES_IN[unit.lower()])


def format_duration(seconds: float) -> str:
    remaining = round(seconds * 1000)
    text = ""
    for unit in ("d", "h", "m", "s", "ms"):
        amount, remaining = divmod(remaining, int(_SECONDS_IN[unit] * 1000))
        if amount:
            text += f"{amount}{unit}"
    return text or "0s"


def format_size(size: int) -> str:
    for unit in ("GB", "GiB", "MB", "MiB", "KB", "KiB"):
        amount, remainder = divmod(size, _BYTES_IN[unit.lower()])
        if amount and not remainder:
            return f"{amount}{unit}"
    return f"{size}B"


def _tidy(text: str) -> str:
    text = re.sub(r"(?<=[0-9])_(?=[0-9])", "", " ".join(text.split()))
    if re.search(r"[0-9],[0-9]", text):
        raise ValueError("a comma may mark decimals or thousands; write 1.5 or 1500")
    if re.match(r"-[0-9.]", text):
        raise ValueError("must be more than zero")
    return text


def _seconds_in(unit: str) -> Decimal:
    if unit == "M":
        raise ValueError("M may mean minutes or months; write min, or days as in 30d")
    if unit.lower() in _CALENDAR_UNITS:
        raise ValueError("months and years vary in length; write days, as in 30d")
    if unit.lower() not in _SECONDS_IN:
        raise ValueError(_NOT_A_DURATION)
    return _SECONDS_IN[unit.lower()]


# Globs over run ids and tool names, in which only `*` is special.


class Glob:
    """Matches without backtracking, because clients choose the text."""

    __slots__ = ("_first", "_last", "_middle")

    def __init__(self, pattern: str) -> None:
        self._first, *self._middle = pattern.split("*")
        self._last = self._middle.pop() if self._middle else None

    def matches(self, text: str) -> bool:
        if self._last is None:
            return text == self._first
        start, end = len(self._first), len(text) - len(self._last)
        if start > end or not text.startswith(self._first) or not text.endswith(self._last):
            return False
        for piece in self._middle:
            found = text.find(piece, start, end)
            if found < 0:
                return False
            start = found + len(piece)
        return True


class ToolPattern:
    """A glob over a call's names. One that starts with `/` matches that path under any method."""

    __slots__ = ("_any_method", "_glob")

    def __init__(self, pattern: str) -> None:
        self._glob = Glob(pattern)
        self._any_method = pattern.startswith("/")

    def matches(self, names: Sequence[str]) -> bool:
        for name in names:
            has_method = self._any_method and not name.startswith("/")
            if self._glob.matches(name.partition(" ")[2] if has_method else name):
                return True
        return False


# The kinds of value that a setting can hold. Each reads text, which is all that a file or a flag gives.

_LONGEST_DAYS = 3650  # Far beyond any use, and well within what timers and Redis expiries accept.


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: Any) -> Any:
        return cls.spelled_out(value)

    @classmethod
    def spelled_out(cls, value: object) -> object:
        return {} if value is None else value


def _as_text(value: object, expected: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected {expected}")
    return str(value).strip()


def _count(value: object) -> int:
    text = _as_text(value, "a whole number")
    if re.fullmatch(r"[0-9]{1,3}([,.'\s][0-9]{3})+", text):
        raise ValueError("write a whole number without separators, as in 1000")
    if not re.fullmatch(r"[+-]?[0-9](_?[0-9]){0,14}(\.0{1,2})?", text):
        raise ValueError("expected a whole number")
    return int(text.partition(".")[0])


def _duration(value: object) -> float:
    if isinstance(value, float) and math.isfinite(value):
        seconds = value
    else:
        seconds = parse_duration(_as_text(value, "a duration such as 30s"))
    if seconds <= 0:
        raise ValueError("must be more than zero")
    if seconds > _LONGEST_DAYS * 86400:
        raise ValueError(f"must be at most {_LONGEST_DAYS}d")
    return seconds


def _size(value: object) -> int:
    size = parse_size(_as_text(value, "a size such as 10MB"))
    if size <= 0:
        raise ValueError("must be more than zero")
    return size


def _dollars(value: object) -> float:
    if type(value) is float and 0 <= value < math.inf:
        return value
    text = _as_text(value, "US dollars, such as 2.50")
    amount = re.fullmatch(r"\$? ?([0-9]{1,12}(?:\.[0-9]{1,12})?|\.[0-9]{1,12}) ?(?:USD|usd|\$)?", text)
    if amount is None:
        raise ValueError("expected US dollars with a decimal point and no separators, such as 2.50")
    return float(amount[1])


def _address(value: object) -> Address:
    if isinstance(value, Address):
        return value
    if isinstance(value, list):
        raise ValueError('YAML reads brackets as a list; put the address in quotes, as in "[::1]:8787"')
    return Address.parse(_as_text(value, "HOST:PORT"))


def _secret(value: object) -> object:
    if not isinstance(value, str):
        return value
    if re.search("[\ud800-\udfff]", value):
        raise ValueError("the value has bytes that are not UTF-8; encode it as hex or base64")
    # A secret that was read from a file often ends in a newline, which no header can carry.
    return value.strip() or None


def _required_secret(value: object) -> object:
    if (secret := _secret(value)) is None:
        raise ValueError("the value is empty")
    return secret


def _as_list(value: object) -> object:
    if isinstance(value, str):
        if "," in value:
            raise ValueError("a list needs brackets, as in [one, two]")
        return [value]
    return [] if value is None else value


def _accepts(*, number: str, pattern: str) -> WithJsonSchema:
    forms = [{"type": number, "minimum": 0}, {"type": "string", "pattern": pattern}]
    return WithJsonSchema({"anyOf": forms})


EmptyMapping = BeforeValidator(lambda value: {} if value is None else value)
OrOff = BeforeValidator(lambda value: None if str(value).lower() in ("off", "none", "null") else value)
WholeNumber = BeforeValidator(_count)
AnyCase = BeforeValidator(lambda value: value.strip().lower() if type(value) is str else value)

Duration = Annotated[
    float,
    BeforeValidator(_duration),
    _accepts(number="number", pattern=r"^([0-9_.]+|([0-9_.]+\s*([mM][sSiI]|m|[sShHdDwW])[A-Za-z, ]*)+)$"),
]
Size = Annotated[
    int,
    BeforeValidator(_size),
    _accepts(number="integer", pattern=r"^[0-9_.]+\s*([kKmMgG][A-Za-z]+|[bB][a-z]*)?$"),
]
Dollars = Annotated[
    float, BeforeValidator(_dollars), _accepts(number="number", pattern=r"^\$? ?[0-9.]+ ?(USD|usd|\$)?$")
]
ListenAddress = Annotated[
    Address,
    PlainValidator(_address),
    PlainSerializer(str),
    _accepts(number="integer", pattern=r"^((\[[^\]]+\]|[^:/]*):)?[0-9]+$"),
]
Secret = Annotated[SecretStr | None, BeforeValidator(_secret)]
RequiredSecret = Annotated[
    SecretStr, BeforeValidator(_required_secret), WithJsonSchema({"type": ["string", "number"]})
]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Texts = Annotated[
    tuple[Text, ...],
    BeforeValidator(_as_list),
    WithJsonSchema({"type": ["array", "string", "null"], "items": {"type": ["string", "number"]}}),
]


# What an upstream, a profile, a team, a tool and a tool pattern may be called.

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_HTTP_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def _plain_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            "a name starts with a letter or digit, and has up to 64 ASCII letters, digits, '.', '-' and '_'"
        )
    return name


def _upstream_name(name: str) -> str:
    if name == "r" or name.startswith("_"):
        raise ValueError("'r' and names that start with '_' are reserved for Headway's own paths")
    return _plain_name(name)


def _tool_name(name: str) -> str:
    if not re.fullmatch(r"[!-~][ -~]{0,199}", name):
        raise ValueError("a tool's name goes in a header, so it has 1 to 200 printable ASCII characters")
    return name


def _tool_pattern(pattern: str) -> str:
    """Refuse the patterns that look right and would never match."""
    if not pattern.strip():
        raise ValueError('a pattern cannot be empty; "*" matches every call')
    if pattern.startswith(("http://", "https://")):
        raise ValueError("a pattern holds the path without the upstream's URL, as in GET /orders/*")
    if not (route := re.match(r"\s*(?:([A-Za-z]+|\*)\s+)?(/.*)", pattern)):
        return pattern
    method, path = route[1] or "", route[2].rstrip()
    if "?" in path:
        raise ValueError("a pattern is matched against the path without its query; remove the ? part")
    if method.upper() in _HTTP_METHODS:
        method = method.upper()
    usual = f"{method} {re.sub(r'[{][^/{}]+[}]', '{}', path)}".lstrip()
    if usual != pattern:
        raise ValueError(f"this would never match; write {usual!r}")
    return pattern


ProfileName = Annotated[str, AfterValidator(_plain_name)]
TeamName = Annotated[str, AfterValidator(_plain_name)]
UpstreamName = Annotated[str, AfterValidator(_upstream_name)]
ToolName = Annotated[str, AfterValidator(_tool_name)]
ToolPatternText = Annotated[str, AfterValidator(_tool_pattern)]
