"""How strongly each kind of step suggests a loop, and how much each kind of news speaks against one.

This is the slow detector's scale. News takes a share off the waste and never erases it, so noise that now and
then looks like news cannot keep a loop going for ever. A step that may be work costs little, but must end.
"""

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


NEWS = Weight(Grade.PROGRESS, relief=0.4, is_news=True)  # New words, or a new question with a new answer.
NEW_FINDING = Weight(Grade.PROGRESS, relief=0.2, is_news=True)  # A number that advances; a late change.
NEW_ITEM = Weight(Grade.QUIET, relief=0.2, is_news=True)  # A batch is getting on.
NEW_WORDS = Weight(Grade.QUIET, relief=0.03, is_news=True)
NEW_STATE = Weight(Grade.PROGRESS, relief=0.1)  # After moves that keep no order, as in a game.
WATCHED = Weight(Grade.PROGRESS, 0.02, is_news=True)  # A gauge that moves during a wait.

EMPTY_FINDING = Weight(Grade.PROGRESS, 1, weak=True, is_news=True)
LIKE_ITEM = Weight(Grade.QUIET, 1, weak=True, is_news=True)
OLD_WORDS = Weight(Grade.QUIET, 1, weak=True)

CHANGE = Weight(Grade.PROGRESS, 0.05)  # A count that only rises; any change after a call that says "next".
FEW_NEW_WORDS = Weight(Grade.PROGRESS, 0.25)  # They may be a token.
TOO_EARLY = Weight(Grade.PROGRESS, 1)  # A number with too few values for a trend.
CHECK = Weight(Grade.CHECK)  # An old call just after news, to see its effect.
WAIT = Weight(Grade.WAIT)
HASTY = Weight(Grade.HASTY)
OLD_FAILURE = Weight(Grade.STALE)

REARRANGED = Weight(Grade.REPEAT, 0.25)  # Old words in a new order.
DOUBTFUL = Weight(Grade.REPEAT, 1)  # A key pressed again, or numbers that wander: a cursor or a gauge.
BRISK_WAIT = Weight(Grade.WAIT, 1.25)  # Nothing new, with only one sign of a wait.
BRISK_RETRY = Weight(Grade.HASTY, 1.25)
NEAR_REPEAT = Weight(Grade.REPEAT, 1.5)  # A value or two wander beside a sentence that stays.
NEAR_REWORDING = Weight(Grade.REWORDED, 2)  # The same message or write in other words.
REPEAT = Weight(Grade.REPEAT, 3)  # An old call with its old answer, in any order.
STALE = Weight(Grade.STALE, 5)  # Another page of an old question, and nothing new.
REWORDED = Weight(Grade.REWORDED, 6)
