"""How strongly each kind of step suggests a loop, and how much each kind of news speaks against one."""

from msgspec import Struct

from headway_detectors.limits import Limits
from headway_detectors.state.steps import Grade

# Points of waste, at the default sensitivity.
_TELL_AT, _HALT_AT = 15, 80


class Weight(Struct, frozen=True):
    grade: Grade
    points: float = 0.0  # Added to the lane's waste.
    relief: float = 0.0  # The share of that waste which is taken off.
    weak: bool = False  # It can bring a question but never a halt.
    is_news: bool = False  # It excuses a second look at something, and may explain a change in it.

    def share_of_a_halt(self, limits: Limits) -> float:
        return self.points / (_HALT_AT * limits.scale)


def waste_that_is_told(limits: Limits) -> float:
    """Where halts come early, a note cannot come as far ahead of them."""
    return min(_TELL_AT / _HALT_AT / min(limits.scale, 1) ** 0.4, 0.5)


NEWS = Weight(Grade.PROGRESS, relief=0.4, is_news=True)
NEW_FINDING = Weight(Grade.PROGRESS, relief=0.2, is_news=True)
NEW_ITEM = Weight(Grade.QUIET, relief=0.2, is_news=True)
NEW_WORDS = Weight(Grade.QUIET, relief=0.03, is_news=True)
NEW_STATE = Weight(Grade.PROGRESS, relief=0.1)
WATCHED = Weight(Grade.PROGRESS, 0.02, is_news=True)

EMPTY_FINDING = Weight(Grade.PROGRESS, 1, weak=True, is_news=True)
LIKE_ITEM = Weight(Grade.QUIET, 1, weak=True, is_news=True)
OLD_WORDS = Weight(Grade.QUIET, 1, weak=True)

CHANGE = Weight(Grade.PROGRESS, 0.05)
FEW_NEW_WORDS = Weight(Grade.PROGRESS, 0.25)
TOO_EARLY = Weight(Grade.PROGRESS, 1)
CHECK = Weight(Grade.CHECK)
WAIT = Weight(Grade.WAIT)
HASTY = Weight(Grade.HASTY)
OLD_FAILURE = Weight(Grade.STALE)

REARRANGED = Weight(Grade.REPEAT, 0.25)
DOUBTFUL = Weight(Grade.REPEAT, 1)
BRISK_WAIT = Weight(Grade.WAIT, 1.25)
BRISK_RETRY = Weight(Grade.HASTY, 1.25)
NEAR_REPEAT = Weight(Grade.REPEAT, 1.5)
NEAR_REWORDING = Weight(Grade.REWORDED, 2)
REPEAT = Weight(Grade.REPEAT, 3)
STALE = Weight(Grade.STALE, 5)
REWORDED = Weight(Grade.REWORDED, 6)
