"""Durations and sizes as people write them. Errors never quote the text, which may come from a secret."""

import re
from decimal import Decimal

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
