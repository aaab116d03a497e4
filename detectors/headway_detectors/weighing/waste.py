"""How strongly a fruitless step suggests a loop, as a share of what its tool may waste on one call."""

from collections.abc import Sequence

from headway_detectors.limits import Limits
from headway_detectors.observing.observation import Form, Observation
from headway_detectors.state.steps import FRESH, Grade, Step

STALL = 4 / 3  # Waste spread over several calls is weaker evidence than waste on one, so more is allowed.

# The weights are set against 1 for asking again what was just answered in full.
_FAILURE = 3 / 4  # Trying again is a fair reply to a failure, since some are flaky.
_VARIANT = 2 / 3  # The agent did change something.
_DOUBTFUL = 3 / 7  # An empty answer may be a wait, and a bare acknowledgement a key that is pressed again.
_PATIENT = 1 / 3  # After a long pause. By default it halts at the tenth call, the latest that is promised.
_GUESS = 1 / 2  # A new failure straight after another: it teaches something, but so does every wrong guess.
_SECOND_LOOK = 1 / 4  # Going back to something once is ordinary, as after the agent's context is compacted.

_LONG_PAUSE = 30.0
_FRESH_STEPS_THAT_END_A_STREAK = 3
_NEW_FAILURES_THAT_END_A_STALL = 6


def waste_of_a_repeat(observation: Observation, pause: float, limits: Limits, *, shared: bool) -> float:
    """`shared` means that several agents may be behind the run, each asking only once."""
    if observation.classification.failed and limits.failure_cap and not limits.repeat_threshold:
        return 1 / (limits.failure_cap - 1)
    if limits.repeat_threshold:
        return 1 / limits.patience
    if shared or pause >= _LONG_PAUSE:
        return _PATIENT / limits.patience
    if observation.classification.failed:
        return _FAILURE / limits.patience
    return (_DOUBTFUL if observation.form in (Form.NOTHING, Form.ACKNOWLEDGEMENT) else 1) / limits.patience


def waste_of_a_variant(observation: Observation, limits: Limits) -> float:
    if observation.classification.failed:
        return min(_VARIANT / limits.patience, STALL / (limits.most_failures - 1))
    return _VARIANT / limits.patience


def waste_of_an_idle_change(limits: Limits) -> float:
    """A variant that worked and got the very answer of the call before is as good as a repeat."""
    return 1 / limits.patience


def waste_of_a_guess(limits: Limits) -> float:
    return _GUESS / limits.patience


def waste_of_a_second_look(limits: Limits) -> float:
    return _SECOND_LOOK / limits.patience


def streak_of(steps: Sequence[Step], progress_attempt: int) -> list[Step]:
    """The wasteful steps since the last progress, oldest first.

    A few new actions or waits end it too, or the odd duplicate in a long batch would add up to a halt.
    """
    streak, fresh = [], 0
    for step in reversed(steps):
        fresh += step.grade in FRESH
        if step.attempt <= progress_attempt or fresh == _FRESH_STEPS_THAT_END_A_STREAK:
            break
        if step.waste:
            streak.append(step)
    return streak[::-1]


def stall_of(steps: Sequence[Step], success_attempt: int) -> list[Step]:
    """A streak that a new failure does not end by itself: a flailing agent finds a new error now and then."""
    new_failures = [step.attempt for step in steps if step.grade is Grade.PROGRESS]
    return streak_of(steps, max([success_attempt, *new_failures[: 1 - _NEW_FAILURES_THAT_END_A_STALL]]))
