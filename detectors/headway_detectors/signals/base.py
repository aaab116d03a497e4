"""What a detector reads and what it gives."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, IntEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.limits import Limits
from headway_detectors.state.steps import Step, Wait
from headway_detectors.verdict import Reason
from headway_detectors.weighing.waste import STALL

_WARN_AT = 0.4
_TELL_AT = 0.6
_ROUNDING = 1e-9
_WEIGHED = frozenset({Reason.REPEAT, Reason.CYCLE, Reason.REWORDING, Reason.STALL})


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
    streak: Sequence[Step]  # The wasteful ones since the last progress.
    stall: Sequence[Step]  # Those since the last progress that was not a failure.
    quiet_steps: int
    wait: Wait | None
    limits: Limits
    in_a_pool: bool = False  # The failures before this one may be other workers'.


class Signal(Struct, frozen=True):
    reason: str  # A `Reason`, or a plug-in's own.
    level: Level
    detail: str
    advice: str
    evidence: Sequence[Step]
    reach: Reach = Reach.LANE
    pause: float | None = None  # Seconds; set when time is the cure.


Detector = Callable[[Window], Signal | None]


def told_first(signal: Signal, window: Window) -> Signal:
    """Steps differ in weight, so evidence can jump past the point of telling. The halt then waits a turn."""
    if signal.level is not Level.HALT or signal.reason not in _WEIGHED or window.limits.repeat_threshold:
        return signal
    first, latest = signal.evidence[0].attempt, window.step.attempt
    was_told = any(step.told and first <= step.attempt < latest for step in window.steps)
    return signal if was_told else replace(signal, level=Level.TELL)


def level_for(amount: float, limit: float, stride: float = 1.0) -> Level | None:
    """Tell early and halt late. `stride` is what the next attempt could add, so that none halts untold."""
    amount += _ROUNDING
    if amount >= limit:
        return Level.HALT
    if amount >= min(_TELL_AT * limit, limit - stride):
        return Level.TELL
    return Level.WARN if amount >= _WARN_AT * limit else None


def level_of_waste(steps: Sequence[Step], latest: Step) -> Level | None:
    """Weak evidence, such as a second look at many things, hastens a halt but never makes one."""
    strong = _waste_of(step for step in steps if not step.weak)
    weak = min(_waste_of(steps) - strong, STALL / 2)
    return level_for(strong + weak, STALL, stride=latest.waste) if attempts_in(steps) > 1 else None


def attempts_in(steps: Iterable[Step]) -> int:
    return len({step.attempt for step in steps})


def _waste_of(steps: Iterable[Step]) -> float:
    """Parallel calls are one attempt, which wastes as much as the worst of them."""
    by_attempt: dict[int, float] = {}
    for step in steps:
        by_attempt[step.attempt] = max(step.waste, by_attempt.get(step.attempt, 0.0))
    return sum(by_attempt.values())


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
