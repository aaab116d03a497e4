"""The same call keeps getting the same answer."""

from headway_detectors.signals.base import Level, Signal, Window, attempts_in, level_for, times
from headway_detectors.state.steps import Grade, Step
from headway_detectors.verdict import Reason


def detect_repeat(window: Window) -> Signal | None:
    step, patience = window.step, window.limits.patience
    if step.grade is not Grade.REPEAT or step.weak:
        return None
    repeats = [
        other
        for other in window.streak
        if other.call == step.call and other.result == step.result and _counts(other)
    ]
    count = attempts_in(repeats)
    level = level_for(count, 1 / step.waste)
    # However doubtful the repeats, the agent hears of them early; only the halt waits.
    if count >= patience - 1 > 0 and not window.limits.repeat_threshold:
        level = max(level or Level.WARN, Level.TELL if count >= patience else Level.WARN)
    if level is None:
        return None
    # The first call is among the repeats only if even it brought nothing new.
    answers = count + (repeats[0].grade is Grade.REPEAT)
    return Signal(
        Reason.REPEAT,
        level,
        f"The same call to {step.tool} got the same answer {times(answers)}.",
        "Calling it again will not change the answer. Use what you have, or do something else.",
        repeats,
    )


def _counts(step: Step) -> bool:
    """A first call counts only if it met a known failure: a closer look at known lines is no repeat yet."""
    return step.grade is Grade.REPEAT or (step.classification.failed and not step.weak)
