"""The same call keeps getting the same answer."""

from headway_detectors.signals.base import Level, Signal, Window, attempts_in, level_for, times, waste_of
from headway_detectors.steps import Grade
from headway_detectors.verdict import Reason


def detect_repeat(window: Window) -> Signal | None:
    step = window.step
    if step.grade is not Grade.REPEAT:
        return None
    repeats = [other for other in window.streak if other.call == step.call and other.result == step.result]
    count, limit = attempts_in(repeats), window.limits.repeat_threshold - 1
    level = level_for(count, limit) if count else None
    if level is None:
        return None
    # A first repeat may have been weighed as a mere second look; the later ones show what it was.
    if level is Level.HALT and max(waste_of(repeats), count * step.waste) < limit:
        level = Level.TELL
    return Signal(
        Reason.REPEAT,
        level,
        f"The same call to {step.tool} got the same answer {times(count + 1)}.",
        "Calling it again will not change the answer. Use what you have, or do something else.",
        repeats,
    )
