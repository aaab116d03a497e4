"""A pending job is polled too fast, or for ever."""

from headway_detectors.signals.base import Level, Reach, Signal, Window, attempts_in, level_for, times
from headway_detectors.signals.hammering import LONGEST_PAUSE
from headway_detectors.state.steps import Grade
from headway_detectors.verdict import Reason

_SLACK_FOR_POLLS = 4  # Polling too soon is ruder than it is useless: one of the polls will find the job done.
_BUSY_PAUSE = 5.0
_SHORTEST_BUSY_WAIT = 0.1  # Seconds a poll; a slower poller that ignores no request is told, never paused.
_POLLS_OF_AN_ENDLESS_WAIT = 100  # A job that is looked at seldom costs little, however long it takes.


def detect_impatient_polling(window: Window) -> Signal | None:
    step = window.step
    if step.grade is not Grade.HASTY or step.classification.failed:
        return None
    polls = []
    for other in reversed(window.steps):
        if other.call == step.call:
            if other.grade is not Grade.HASTY:
                break
            polls.append(other)
    count, asked = attempts_in(polls), step.classification.wait
    slack = _SLACK_FOR_POLLS if asked else 2 * _SLACK_FOR_POLLS
    level = level_for(count, slack * window.limits.patience)
    if level is None:
        return None
    if not asked and step.started - polls[-1].started >= _SHORTEST_BUSY_WAIT * count:
        level = min(level, Level.TELL)
    return Signal(
        Reason.IMPATIENT_POLLING,
        level,
        f"{step.tool} was polled too soon {times(count)} in a row while its job was pending.",
        f"Wait {asked:.0f} s between polls." if asked else "Wait a few seconds between polls.",
        polls[::-1],
        Reach.CALL,
        pause=min(asked or _BUSY_PAUSE, LONGEST_PAUSE),
    )


def detect_endless_wait(window: Window) -> Signal | None:
    step, wait = window.step, window.wait
    if wait is None or step.grade not in (Grade.WAIT, Grade.HASTY) or step.classification.failed:
        return None
    waited = step.ended - wait.since
    polls_by_time = _POLLS_OF_AN_ENDLESS_WAIT * waited / window.limits.max_wait
    level = level_for(min(wait.polls, polls_by_time), _POLLS_OF_AN_ENDLESS_WAIT)
    if level is None:
        return None
    return Signal(
        Reason.ENDLESS_WAIT,
        level,
        f"{step.tool} stayed pending with no change through {wait.polls} polls in {waited:.0f} s.",
        "The job may be stuck. Look at its logs, restart it, or report that it did not finish.",
        [other for other in window.steps if other.call == step.call],
    )
