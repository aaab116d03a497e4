"""Make what a plug-in returns fit to be stored and sent, or say why it is not."""

import re
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from headway_detectors.calls import FAILURES, Classification
from headway_detectors.classify import redact
from headway_detectors.grading.signals import Level, Reach, Signal, Window
from headway_detectors.state.halts import Halt
from headway_detectors.verdict import Verdict

_REASON = re.compile(r"[a-z][a-z0-9-]{0,39}")
_LONGEST_TEXT = 600
_LONGEST_SUMMARY = 200
_LONGEST_WAIT = 366 * 86400
_MOST_DIMENSIONS = 8192
_BITS = 256


class NonsenseError(Exception):
    """Its message says what was expected, and never quotes the value."""


def checked_text(text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise NonsenseError("text")
    return _one_line(text[:_LONGEST_TEXT])


def checked_classification(found: object) -> Classification:
    try:
        # A struct's own constructor checks no types.
        typed = msgspec.convert(msgspec.to_builtins(found), Classification)
    except (TypeError, ValueError) as error:
        raise NonsenseError("an Outcome or a Classification") from error
    if typed.failed != (typed.outcome in FAILURES):
        raise NonsenseError("a Classification that has a cause exactly if its outcome is a failure")
    if not _is_a_wait(typed.wait):
        raise NonsenseError("a wait of up to a year")
    return replace(typed, summary=redact(_one_line(typed.summary[:_LONGEST_TEXT]))[:_LONGEST_SUMMARY])


def checked_signal(signal: object, window: Window) -> Signal:
    if not (
        isinstance(signal, Signal) and isinstance(signal.level, Level) and isinstance(signal.reach, Reach)
    ):
        raise NonsenseError("a Signal with a Level and a Reach")
    if not isinstance(signal.reason, str) or not _REASON.fullmatch(signal.reason):
        raise NonsenseError("a reason of up to 40 lower-case letters, digits and hyphens")
    halt = Halt(Verdict(reason=signal.reason))
    if halt.is_binding or halt.is_budget:
        raise NonsenseError("a reason other than an operator's or a budget's")
    if not _is_a_wait(signal.pause):
        raise NonsenseError("a pause of up to a year")
    known = {id(step) for step in window.steps}
    if not isinstance(signal.evidence, list | tuple) or any(
        id(step) not in known for step in signal.evidence
    ):
        raise NonsenseError("a list of the window's steps as evidence")
    return replace(
        signal,
        detail=checked_text(signal.detail),
        advice="" if signal.advice == "" else checked_text(signal.advice),
        evidence=tuple(signal.evidence) or (window.step,),
        pause=None if signal.pause is None else float(signal.pause),
    )


def checked_signals(signals: object, window: Window) -> list[Signal]:
    if not isinstance(signals, list | tuple):
        raise NonsenseError("a list of signals")
    return [checked_signal(signal, window) for signal in signals]


def checked_embedding(vector: object) -> bytes:
    """The side of 256 fixed, random planes that it lies on. Two vectors' bits then tell their cosine."""
    import numpy as np

    try:
        values = np.asarray(vector, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise NonsenseError("a vector of numbers") from error
    if values.ndim != 1 or not 1 < values.size <= _MOST_DIMENSIONS:
        raise NonsenseError(f"a vector of 2 to {_MOST_DIMENSIONS} numbers")
    if not (np.isfinite(values).all() and values.any()):
        raise NonsenseError("a vector of finite numbers that are not all zero")
    return np.packbits(_planes(values.size) @ values > 0).tobytes()


@cache
def _planes(dimensions: int) -> Any:
    import numpy as np

    # RandomState's stream is frozen, so proxies agree whatever their release of numpy.
    return np.random.RandomState(0).standard_normal((_BITS, dimensions)).astype(np.float32)


def _is_a_wait(seconds: object) -> bool:
    return seconds is None or (isinstance(seconds, int | float) and 0 <= seconds <= _LONGEST_WAIT)


def _one_line(text: str) -> str:
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())
