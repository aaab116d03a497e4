"""One question is asked in ever new words, and nothing new comes back."""

from headway_detectors.signals.base import Signal, Window, attempts_in, level_of_waste, times
from headway_detectors.state.steps import Grade
from headway_detectors.verdict import Reason


def detect_rewording(window: Window) -> Signal | None:
    step = window.step
    if step.grade is not Grade.REWORDED:
        return None
    reworded = [other for other in window.streak if other.grade is Grade.REWORDED and other.same_tool(step)]
    count = attempts_in(reworded)
    level = level_of_waste(reworded, step)
    if level is None:
        return None
    return Signal(
        Reason.REWORDING,
        level,
        f"A call to {step.tool} was reworded {times(count)} and brought nothing new.",
        "New words will not help. Try another source, or report that the answer is not there.",
        reworded,
    )
