"""Recognise talk that does no work, in English. A model never words it the same way twice."""

import re

_LONGEST = 600  # Characters.
_LEAST_SHARE = 0.7
_WORD = re.compile(r"[a-z]+|\d+")
_SENTENCE_END = re.compile(r"[.!]\s")
_FORMULA = re.compile(
    r"thank|welcome|pleasure|appreciat|grateful|bye|farewell|take care|all the best|likewise|you too"
    r"|any ?time|feel free|let me know"
    r"|(?:glad|happy|here) (?:to|I|if)|have an? \w+ (?:day|one|week|evening|night)",
    re.IGNORECASE,
)
_STANDSTILL = re.compile(
    r"\bI(?: am|.m)? (?:still |really )?(?:cannot|can.t|unable|not able|afraid)\b"
    r"|\bI (?:(?:don.t|do not) have|have no)\b|\b(?:sorry|apolog)"
    r"|\b(?:nothing|no) (?:more|else|further|left)\b|\balready (?:been )?(?:done|complete)",
    re.IGNORECASE,
)
_POLITE_WORDS = """
    absolutely again always amazing anytime anything appreciate appreciated appreciation ask assist
    assistance back best bye care chat chatting cheers collaborating collaboration conversation course day
    delighted else encouragement enjoy enjoyed evening everything fantastic farewell feel forward free
    further future glad good goodbye grateful great happy hear help helpful helping hesitate hope indeed
    kind kindness know let likewise look looking lot lovely luck many means more much need nice night
    pleasure problem questions reach really rest see soon support sure take talk talking thank thanks time
    together truly warm week welcome well wish wishes wishing wonderful words work working
"""
_SMALL_WORDS = """
    a all am an and any are as at be been can could d do don ever for had has have here i if in is it just
    ll m me my no now of once one other our out re s so t that the to too us ve very was we will with you
    your
"""
_VOCABULARY = frozenset(f"{_POLITE_WORDS} {_SMALL_WORDS}".split())


def is_only_courtesy(text: str) -> bool:
    if len(text) > _LONGEST or not _FORMULA.search(text):
        return False
    words = _WORD.findall(text.lower())
    return sum(word in _VOCABULARY for word in words) >= _LEAST_SHARE * len(words)


def is_at_a_standstill(text: str) -> bool:
    """Whether it is a short reply that says that the model cannot go on, or has nothing left to do."""
    first_sentence = _SENTENCE_END.split(text[:_LONGEST], maxsplit=1)[0]
    return len(text) <= _LONGEST and "?" not in text and _STANDSTILL.search(first_sentence) is not None
