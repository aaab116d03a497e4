"""The calls differ, and none of them teaches the agent anything."""

from headway_detectors.signals.base import Signal, Window, level_for, level_of_waste
from headway_detectors.state.steps import FRUITLESS, Grade
from headway_detectors.verdict import Reason


def detect_stall(window: Window) -> Signal | None:
    if window.step.grade not in FRUITLESS or (level := level_of_waste(window.stall, window.step)) is None:
        return None
    calls = window.step.number - window.stall[0].number + 1
    idle = sum(step.grade is not Grade.PROGRESS for step in window.stall)
    return Signal(
        Reason.STALL,
        level,
        f"{idle} of the last {max(calls, len(window.stall))} calls brought nothing new.",
        "You have seen all of this already. Decide from what you have, or try a different approach.",
        window.stall,
    )


def detect_endless_batch(window: Window) -> Signal | None:
    if window.step.grade is not Grade.QUIET:
        return None
    # Squared, so that an honest batch hears nothing until it is near the cap.
    limit = window.limits.max_quiet_steps
    level = level_for(window.quiet_steps**2, limit**2, stride=2 * limit)
    if level is None:
        return None
    return Signal(
        Reason.STALL,
        level,
        f"{window.quiet_steps} calls since the last progress got only a familiar acknowledgement.",
        "Check that these calls have the effect you want before you send more.",
        [step for step in window.steps if step.grade is Grade.QUIET],
    )
