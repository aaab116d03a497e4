"""Tell a new question from an old one in new words."""

import re

from msgspec import Struct

from headway_detectors.embedding import Embedder, closeness
from headway_detectors.fingerprints import Fingerprinter

_CLOSE_QUESTIONS = 0.5  # Unrelated questions score below 0.3, and rewordings mostly above 0.6.
_CLOSE_ANSWERS = 0.6
_MOST_WORDS = 32
_MOST_NAMES = 64
_WIDEST_SLOT = 3
_WORD_BYTES = 4

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese put no spaces in.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]++(?:[./@-][^\W{_UNSPACED}]++)*+")
_PHRASE = re.compile(rf"\S\s+\S|[{_UNSPACED}]{{5}}")
_NAME = re.compile(r"[0-9_./@]|[a-z][A-Z]")


class Wording(Struct, frozen=True, array_like=True, gc=False):
    """The sketch of a question's free text. It is stored, so new fields go last and have defaults."""

    words: bytes  # A short fingerprint of each word in order; empty for a long text.
    meaning: bytes
    answer_meaning: bytes = b""  # Only for an answer that is a short remark.

    def means_the_same(self, other: "Wording") -> bool:
        return closeness(self.meaning, other.meaning) >= _CLOSE_QUESTIONS

    def got_the_same_answer(self, other: "Wording") -> bool:
        both_remarks = self.answer_meaning and other.answer_meaning
        return bool(both_remarks) and closeness(self.answer_meaning, other.answer_meaning) >= _CLOSE_ANSWERS

    def slot_filled_since(self, other: "Wording") -> set[bytes]:
        """The words put into `other`'s template, if the two differ in one short stretch alone.

        That is how a list is worked through. Rewording changes the template as well.
        """
        mine, theirs = self.word_list(), other.word_list()
        size = min(len(mine), len(theirs))
        head = next((index for index in range(size) if mine[index] != theirs[index]), size)
        tail = next((index for index in range(size - head) if mine[~index] != theirs[~index]), size - head)
        slot, replaced = mine[head : len(mine) - tail], theirs[head : len(theirs) - tail]
        if not replaced or max(len(slot), len(replaced)) > min(_WIDEST_SLOT, head + tail):
            return set()
        return set(slot) - set(theirs)

    def word_list(self) -> list[bytes]:
        return [self.words[at : at + _WORD_BYTES] for at in range(0, len(self.words), _WORD_BYTES)]


class Question(Struct, frozen=True):
    subject: bytes  # A fingerprint of the values that are not free text: ids, paths, options.
    names: list[bytes]  # Fingerprints of the numbers and identifiers within the free text.
    wording: Wording | None  # None without free text.


def has_free_text(asked: list[tuple[str, str]]) -> bool:
    return any(_PHRASE.search(value) for _, value in asked)


def sketch_question(
    tool: str, asked: list[tuple[str, str]], remark: str, fingerprinter: Fingerprinter, embedder: Embedder
) -> Question:
    text = " ".join(value for _, value in asked if _PHRASE.search(value))
    fixed = [f"{path}={value}" for path, value in asked if not _PHRASE.search(value)]
    subject = fingerprinter.of("\0".join(["subject", tool, *fixed]))
    if not text:
        return Question(subject, [], None)
    words = _WORD.findall(text)
    names = list(dict.fromkeys(f"name\0{word}" for word in words if _NAME.search(word)))
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES:] = ["".join(names[_MOST_NAMES:])]
    listed = fingerprinter.of_each(word.lower() for word in words) if len(words) <= _MOST_WORDS else []
    wording = Wording(
        words=b"".join(word[:_WORD_BYTES] for word in listed),
        meaning=fingerprinter.conceal(embedder(text)),
        answer_meaning=fingerprinter.conceal(embedder(remark)) if remark else b"",
    )
    return Question(subject, fingerprinter.of_each(names), wording)
