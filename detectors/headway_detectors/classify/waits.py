"""Find how long a server asked its caller to wait: in a header, a field or words."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from headway_detectors.classify.lexicon import JsonObject

_VALUE_LENGTH = 100
_LONGEST_WAIT = 366 * 86_400.0
# Reset headers hold a delay, epoch seconds or epoch milliseconds; only the size tells which.
_EPOCH_SECONDS = 1e9
_EPOCH_MILLISECONDS = 1e12

_NUMBER = r"\d{1,16}(?:\.\d{1,9})?"
_UNIT = r"(?:ms|millisecond|sec(?:ond)?|min(?:ute)?|hour|hr|day|[smhd])s?(?![a-z])"
_PLAIN_NUMBER = re.compile(_NUMBER, re.ASCII)
_AMOUNT = re.compile(rf"({_NUMBER}) ?({_UNIT})", re.ASCII)
_DURATION = rf"(?:{_NUMBER} ?{_UNIT} ?){{1,4}}"
_PLAIN_DURATION = re.compile(_DURATION, re.ASCII)
_ASKED_WAIT = re.compile(
    r"\b(?:(?:again|retry|back|resets?|available) (?:in|after)|retry-after:|wait(?: for)?)"
    rf" (?:about |at least |another )?({_DURATION}|an? (?:second|minute|hour)|{_NUMBER}(?![\w:/-]| \w))",
    re.ASCII,
)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_EXHAUSTED_POLICY = re.compile(r"\b(?:r|remaining)=0\b.{0,40}?\b(?:t|reset)=(\d{1,10})", re.ASCII)


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if (milliseconds := _duration(headers.get(name, ""))) is not None:
            return _bounded(milliseconds / 1000)
    return _delay(headers["retry-after"], headers, now) if "retry-after" in headers else None


def limit_reset(headers: Mapping[str, str], now: float, *, throttled: bool) -> float | None:
    """When the last exhausted limit refills. Every answer carries these headers, exhausted or not."""
    waits: list[float | None] = []
    for name, value in headers.items():
        if name == "ratelimit" and (policy := _EXHAUSTED_POLICY.search(value[:_VALUE_LENGTH])):
            waits.append(_bounded(float(policy[1])))
        elif "reset" in name and ("ratelimit" in name or "rate-limit" in name):
            remaining = headers.get(name.removesuffix("-after").replace("reset", "remaining"))
            if throttled if remaining is None else _duration(remaining) == 0:
                waits.append(_delay(value, headers, now))
    return max((wait for wait in waits if wait is not None), default=None)


def field_wait(fields: JsonObject) -> float | None:
    for role, per_second in (("wait", 1), ("wait_ms", 1000)):
        value = fields.get(role)
        amount = _duration(value) if isinstance(value, str) else value
        if isinstance(amount, int | float) and not isinstance(amount, bool) and 0 <= amount < _EPOCH_SECONDS:
            return _bounded(amount / per_second)
    return None


def worded_wait(message: str) -> float | None:
    asked = _ASKED_WAIT.search(message.lower())
    if asked is None:
        return None
    seconds = _duration(re.sub(r"^an? ", "1 ", asked[1]))
    return None if seconds is None else _bounded(seconds)


def _delay(value: str, headers: Mapping[str, str], now: float) -> float | None:
    seconds = _duration(value)
    if seconds is not None and seconds < _EPOCH_SECONDS:
        return _bounded(seconds)
    if seconds is None:
        moment = _moment(value)
    else:
        moment = seconds / 1000 if seconds >= _EPOCH_MILLISECONDS else seconds
    if moment is None:
        return None
    # The server's own clock, so that skew between the two machines cancels out.
    return _bounded(moment - (_moment(headers.get("date", "")) or now))


def _duration(value: str) -> float | None:
    value = value[:_VALUE_LENGTH].strip().lower()
    if _PLAIN_NUMBER.fullmatch(value):
        return float(value)
    if not _PLAIN_DURATION.fullmatch(value):
        return None
    return sum(
        float(amount) * (0.001 if unit.startswith(("ms", "mil")) else _UNIT_SECONDS[unit[0]])
        for amount, unit in _AMOUNT.findall(value)
    )


def _moment(value: str) -> float | None:
    value = value[:_VALUE_LENGTH].strip()
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        try:
            moment = parse(value)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError, IndexError):
            continue
    return None


def _bounded(seconds: float) -> float:
    return min(max(0.0, seconds), _LONGEST_WAIT)
