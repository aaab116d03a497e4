"""How a question's wording stands to earlier ones. Each function takes those oldest first."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from headway_detectors.observing.embedding import closeness
from headway_detectors.observing.wording import Wording

_CLOSE = 0.5  # Unrelated texts score below 0.3, and rewordings mostly above 0.6.
_MOSTLY = 2 / 3
_RECENT = 5
_WIDEST_SLOT = 3


def is_close_in_meaning(wording: Wording, earlier: Sequence[Wording]) -> bool:
    """Close to the latest, or to most of the recent ones: one chance likeness among many means nothing.

    It does mean something if the question is made wholly of words that were tried before.
    """
    scores = [
        closeness(wording.meaning, other.meaning)
        for other in earlier[-_RECENT:]
        if other.meaning and wording.meaning
    ]
    if max(scores, default=0.0) < _CLOSE:
        return False
    return max(scores[-1], median(scores)) >= _CLOSE or _has_no_new_word(wording, earlier)


def _has_no_new_word(wording: Wording, earlier: Sequence[Wording]) -> bool:
    return bool(wording.words) and _words_of(earlier).issuperset(wording.word_list())


def _words_of(wordings: Sequence[Wording]) -> set[bytes]:
    return {word for wording in wordings for word in wording.word_list()}


def reuses_its_words(wording: Wording, earlier: Sequence[Wording]) -> bool:
    words = set(wording.word_list())
    shared = (len(words.intersection(other.word_list())) for other in earlier[-_RECENT:])
    return bool(words) and max(shared, default=0) >= _MOSTLY * len(words)


def only_adds_words(wording: Wording, earlier: Sequence[Wording]) -> bool:
    """Whether it keeps every word of a recent question, and so is about the same things."""
    words = wording.word_list()
    others = (other.word_list() for other in earlier[-_RECENT:] if other.words)
    return any(Counter(words) >= Counter(other) for other in filter(set(words).issuperset, others))


def got_a_like_answer(wording: Wording, earlier: Sequence[Wording]) -> bool:
    answers = (other.answer_meaning for other in earlier[-_RECENT:] if other.answer_meaning)
    return any(closeness(wording.answer_meaning, answer) >= _CLOSE for answer in answers)


def is_next_of_a_list(wording: Wording, earlier: Sequence[Wording]) -> bool:
    """Whether it fills one slot of an earlier question's template, as working through a list does.

    Swapping in a synonym looks the same, so the word must be unused or the template well established.
    """
    words, others = wording.word_list(), [other.word_list() for other in earlier]
    used = _words_of(earlier)
    templates = []
    for age, other in enumerate(reversed(others)):
        head, tail = _shared_ends(words, other)
        slot, replaced = words[head : len(words) - tail], other[head : len(other) - tail]
        widest = max(len(slot), len(replaced))
        if not (replaced and set(slot).difference(other)) or widest > head + tail:
            continue
        unused = len(set(slot) - used)
        if unused and (widest <= _WIDEST_SLOT or unused > _WIDEST_SLOT):
            return True
        if age < _RECENT:
            templates.append((head, tail))
    return len(set(templates)) < len(templates)


def _shared_ends(first: Sequence[bytes], second: Sequence[bytes]) -> tuple[int, int]:
    size = min(len(first), len(second))
    head = next((index for index in range(size) if first[index] != second[index]), size)
    tail = next((index for index in range(size - head) if first[~index] != second[~index]), size - head)
    return head, tail
