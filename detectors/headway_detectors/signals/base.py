"""What a detector reads and what it gives."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, IntEnum, auto

from msgspec import Struct

from headway_detectors.limits import Limits
from headway_detectors.steps import Step, Wait
from headway_detectors.verdict import Reason

_WARN_AT = 0.4
_TELL_AT = 0.6
_ROUNDING = 1e-9


class Level(IntEnum):
    WARN = 1
    TELL = 2
    HALT = 3


class Reach(Enum):
    """What a halt would have to refuse, narrowest first."""

    CALL = auto()
    TOOL = auto()
    CREDENTIAL = auto()  # The upstream, for the credentials that failed.
    UPSTREAM = auto()
    LANE = auto()


class Window(Struct, frozen=True):
    step: Step  # The one being judged.
    steps: Sequence[Step]  # Oldest first, ending with `step`.
    streak: Sequence[Step]  # The fruitless ones since the last progress.
    quiet_steps: int
    wait: Wait | None
    limits: Limits


class Signal(Struct, frozen=True):
    reason: Reason
    level: Level
    detail: str
    advice: str
    evidence: Sequence[Step]
    reach: Reach = Reach.LANE
    pause: float | None = None  # Seconds; set when time is the cure.


Detector = Callable[[Window], Signal | None]


def level_for(amount: float, limit: float) -> Level | None:
    """Tell early and halt late. An amount grows by at most one an attempt, so telling comes before halting."""
    amount += _ROUNDING
    if amount >= limit:
        return Level.HALT
    if amount >= min(_TELL_AT * limit, limit - 1):
        return Level.TELL
    return Level.WARN if amount >= _WARN_AT * limit else None


def attempts_in(steps: Iterable[Step]) -> int:
    return len({step.attempt for step in steps})


def waste_of(steps: Iterable[Step]) -> float:
    """Parallel calls are one attempt, which wastes as much as the worst of them."""
    by_attempt: dict[int, float] = {}
    for step in steps:
        by_attempt[step.attempt] = max(step.waste, by_attempt.get(step.attempt, 0.0))
    return sum(by_attempt.values())


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
