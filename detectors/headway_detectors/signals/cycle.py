"""A sequence of calls goes round, and every answer is the one it had before."""

from headway_detectors.signals.base import Signal, Window, level_of_waste, times
from headway_detectors.state.steps import Grade
from headway_detectors.verdict import Reason


def detect_cycle(window: Window) -> Signal | None:
    if window.step.grade is not Grade.REPEAT:
        return None
    calls = [(step.call, step.result) for step in window.streak]
    period, length = _longest_periodic_ending(calls)
    if period < 2:
        return None
    lapping = window.streak[-length:]
    level = level_of_waste(lapping, window.step)
    if level is None:
        return None
    return Signal(
        Reason.CYCLE,
        level,
        f"A cycle of {period} calls went round {times(length // period + 1)} with the same answers.",
        "Another round will show nothing new. Decide from what you have, or take a different step.",
        lapping,
    )


def _longest_periodic_ending(calls: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """The period and the length of the longest ending that repeats itself, or zeros."""
    best = 0, 0
    for period in range(1, len(calls)):
        length = period
        while length < len(calls) and calls[~length] == calls[~(length - period)]:
            length += 1
        if length > max(period, best[1]):
            best = period, length
    return best
