"""Sketch a question, so that a new one can be told from an old one in new words."""

import re

from msgspec import Struct

from headway_detectors.embedding import Embedder
from headway_detectors.fingerprints import Fingerprinter

_MOST_WORDS = 48
_MOST_NAMES = 64
_WORD_BYTES = 4

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese put no spaces in.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]++(?:[./@-][^\W{_UNSPACED}]++)*+")
_PHRASE = re.compile(rf"\S\s++\S|[{_UNSPACED}]{{5}}")
_OPTION = re.compile(r"(?<=\s)--?[A-Za-z][A-Za-z0-9-]*+")  # It changes how a command runs, not what on.
_NAME = re.compile(r"[0-9_./@]|[a-z][A-Z]")


class Wording(Struct, frozen=True, array_like=True, gc=False):
    """The sketch of a question's free text. It is stored, so new fields go last and have defaults."""

    subject: bytes  # A fingerprint of the values that are not free text: ids, paths, options.
    words: bytes  # A short fingerprint of each word in order; empty for a long text.
    meaning: bytes  # Empty where there was no need to work it out.
    answer_meaning: bytes = b""  # Only for an answer that is a short remark.

    def word_list(self) -> list[bytes]:
        return [self.words[at : at + _WORD_BYTES] for at in range(0, len(self.words), _WORD_BYTES)]


class Question(Struct, frozen=True):
    subject: bytes
    names: list[bytes]  # Fingerprints of the subject, and of the numbers and identifiers in the free text.
    wording: Wording | None  # None without free text.


def has_free_text(asked: list[tuple[str, str]]) -> bool:
    return any(_PHRASE.search(value) for _, value in asked)


def sketch_question(
    tool: str,
    asked: list[tuple[str, str]],
    remark: str,
    fingerprinter: Fingerprinter,
    embedder: Embedder,
    *,
    with_meaning: bool,
) -> Question:
    text = " ".join(value for _, value in asked if _PHRASE.search(value))
    fixed = [f"{path}={value}" for path, value in asked if not _PHRASE.search(value)]
    subject = fingerprinter.of("\0".join(["subject", tool, *fixed]))
    if not text:
        return Question(subject, [subject], None)
    words = _WORD.findall(_OPTION.sub("", text))
    names = [f"name\0{word}" for word in dict.fromkeys(words) if _NAME.search(word)]
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES:] = ["".join(names[_MOST_NAMES:])]
    if len(words) > _MOST_WORDS:
        words = list(dict.fromkeys(words))  # A command that grows by copying itself is still short this way.
    listed = fingerprinter.of_each(word.lower() for word in words) if len(words) <= _MOST_WORDS else []
    wording = Wording(
        subject=subject,
        words=b"".join(word[:_WORD_BYTES] for word in listed),
        meaning=fingerprinter.conceal(embedder(text)) if with_meaning else b"",
        answer_meaning=fingerprinter.conceal(embedder(remark)) if with_meaning and remark else b"",
    )
    return Question(subject, [subject, *fingerprinter.of_each(names)], wording)
