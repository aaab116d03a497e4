"""The same failure keeps coming back, whatever the agent changes."""

from headway_detectors.outcomes import Cause
from headway_detectors.signals.base import Reach, Signal, Window, attempts_in, level_for, times
from headway_detectors.state.steps import Grade, Step
from headway_detectors.verdict import Reason

_ADVICE = "What you changed made no difference. Read the error again and take another approach."
_SLACK_FOR_WORK_BETWEEN = 2


def detect_failure_cap(window: Window) -> Signal | None:
    """A tool answers every call with one failure."""
    step = window.step
    if not _is_lasting_failure(step):
        return None
    failures = []
    for other in reversed(window.steps):
        if other.same_tool(step) and not _is_excused(other):
            if other.result != step.result:
                break
            failures.append(other)
    count = attempts_in(failures)
    level = level_for(count - 1, window.limits.most_failures - 1) if count > 1 else None
    if level is None:
        return None
    detail = f"{step.tool} failed in the same way {times(count)} in a row."
    return Signal(Reason.FAILURE_CAP, level, detail, _ADVICE, failures[::-1], Reach.TOOL)


def detect_unmoved_failure(window: Window) -> Signal | None:
    """One call fails in the same way each time it is rerun, though other work goes on in between."""
    step = window.step
    if not _is_lasting_failure(step):
        return None
    failures: list[Step] = []
    informed = set()  # Reruns that came after the agent had learned something: it is looking for the cause.
    for other in reversed(window.steps):
        if other.question == step.question and not _is_excused(other):
            if other.result != step.result:
                break
            failures.append(other)
        elif other.grade is Grade.PROGRESS and not other.classification.failed:
            informed.add(failures[-1].attempt)
    count = attempts_in(failures)
    level = level_for(count - len(informed) / 2, window.limits.most_failures + _SLACK_FOR_WORK_BETWEEN)
    if level is None:
        return None
    detail = f"The same call to {step.tool} failed in the same way {times(count)}."
    return Signal(Reason.FAILURE_CAP, level, detail, _ADVICE, failures[::-1], Reach.CALL)


def _is_excused(step: Step) -> bool:
    """An outage, or a try that came after backing off, says nothing about the agent."""
    return step.classification.transient or (step.grade is Grade.WAIT and step.classification.failed)


def _is_lasting_failure(step: Step) -> bool:
    cause = step.classification.cause
    return step.grade not in (Grade.PROGRESS, Grade.WAIT) and cause in (Cause.OTHER, Cause.CHALLENGE)
