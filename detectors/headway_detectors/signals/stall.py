"""The calls differ, and none of them teaches the agent anything."""

from headway_detectors.signals.base import Signal, Window, level_for, waste_of
from headway_detectors.steps import FRUITLESS, Grade
from headway_detectors.verdict import Reason

_SLACK = 4 / 3  # Mixed evidence is weaker than an exact repeat, so more of it is needed.
_WEAK = 0.5


def detect_stall(window: Window) -> Signal | None:
    if window.step.grade not in FRUITLESS:
        return None
    limit = _SLACK * window.limits.repeat_threshold
    strong = waste_of(step for step in window.streak if step.waste > _WEAK)
    # Weak evidence, such as a second look at many things, hastens a halt but never makes one.
    weak = min(waste_of(window.streak) - strong, limit / 2)
    level = level_for(strong + weak, limit)
    if level is None:
        return None
    return Signal(
        Reason.STALL,
        level,
        f"{len(window.streak)} calls since the last progress brought nothing new.",
        "You have seen all of this already. Decide from what you have, or try a different approach.",
        window.streak,
    )


def detect_endless_batch(window: Window) -> Signal | None:
    if window.step.grade is not Grade.QUIET:
        return None
    # Squared, so that an honest batch hears nothing until it is near the cap.
    limit = window.limits.max_quiet_steps
    level = level_for(window.quiet_steps**2 / limit, limit)
    if level is None:
        return None
    return Signal(
        Reason.STALL,
        level,
        f"{window.quiet_steps} calls since the last progress got only a familiar acknowledgement.",
        "Check that these calls have the effect you want before you send more.",
        [step for step in window.steps if step.grade is Grade.QUIET],
    )
