"""What a detector reads and what it gives."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, IntEnum, auto

from msgspec import Struct

from headway_detectors.limits import Limits
from headway_detectors.state.steps import Step, Wait

_ROUNDING = 1e-9
_WARN_AT = 2 / 3  # Of the way to telling.
_BETWEEN_NOTES = 10  # Steps.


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
    quiet_steps: int
    wait: Wait | None
    limits: Limits
    in_a_pool: bool = False  # The failures before this one may be other workers'.
    in_a_conversation: bool = False


class Signal(Struct, frozen=True):
    reason: str  # A `Reason`, or a plug-in's own.
    level: Level
    detail: str
    advice: str
    evidence: Sequence[Step]
    reach: Reach = Reach.LANE
    pause: float | None = None  # Seconds; set when time is the cure.
    is_weak: bool = False  # Honest work can look the same, so a reviewer may put off its halt.


Detector = Callable[[Window], Signal | None]


def level_for(amount: float, tell_at: float, halt_at: float) -> Level | None:
    amount += _ROUNDING
    if amount >= halt_at:
        return Level.HALT
    if amount >= tell_at:
        return Level.TELL
    return Level.WARN if amount >= _WARN_AT * tell_at else None


def spaced(level: Level | None, window: Window) -> Level | None:
    """For a slow detector: a note comes only every so often, and one has come shortly before a halt."""
    attempt = window.step.attempt
    was_told = any(step.told and step.attempt < attempt for step in window.steps[-_BETWEEN_NOTES:])
    if level is Level.TELL and was_told:
        return Level.WARN
    return Level.TELL if level is Level.HALT and not was_told else level


def attempts_in(steps: Iterable[Step]) -> int:
    return len({step.attempt for step in steps})


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
