"""Hints in an answer's words: too loose to classify it by, but enough for the benefit of the doubt."""

import re

from msgspec import Struct

_SHORT, _LONGEST = 400, 4000  # Characters.
# Searched in lower case, which is several times faster than ignoring case.
_UNFINISHED_STATE = re.compile(
    r"(?:status|state|phase|stage)\W{1,4}(?:[a-z_]{2,24}ing\b|in.?progress|queued)"
    r"|(?:ready|done|completed?|finished)\W{1,4}false"
)
_UNFINISHED_WORD = re.compile(
    r"(?<![a-z])(?:pending|queued|in.progress|a?waiting|running|processing|under.?(?:way|review)|being|still|yet"
    r"|not.ready|please wait|check back|eta)(?![a-z])|ing(?:\.\.\.|…)"
)
_ABSENT = re.compile(r"no such|not found|(?:does not|doesn't) exist", re.IGNORECASE)


class Tone(Struct, frozen=True):
    """Read only for a familiar answer, so a call that brings news never pays for it."""

    answer: str
    echoed: bool  # The answer repeats a value of the call.

    @property
    def sounds_unfinished(self) -> bool:
        answer = self.answer[:_LONGEST].lower()
        if _UNFINISHED_STATE.search(answer):
            return True
        return len(answer) <= _SHORT and _UNFINISHED_WORD.search(answer) is not None

    @property
    def denies_its_subject(self) -> bool:
        """Whether it names what was asked for and says that there is no such thing."""
        return self.echoed and len(self.answer) <= _SHORT and _ABSENT.search(self.answer) is not None
