"""Sketch a question, so that a new one can be told from an old one in new words."""

import re
from functools import cached_property

from msgspec import Struct

from headway_detectors.observing.embedding import Embedder
from headway_detectors.observing.fingerprints import Fingerprinter
from headway_detectors.observing.masking import without_copied_steps
from headway_detectors.observing.outlines import Outline, Outliner
from headway_detectors.observing.remarks import Remark, without_speaker

_MOST_WORDS = 48
_MOST_NAMES = 64
_WORD_BYTES = 4
_WORD_PRINT = re.compile(b".{1,%d}" % _WORD_BYTES, re.DOTALL)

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
    answer_is_partial: bool = False  # The remark is one field of many, and the others may be what matters.

    def word_list(self) -> list[bytes]:
        return _WORD_PRINT.findall(self.words)


class Question:
    """Sketches of what a call asks. They are costly, so each is worked out only if the judge wants it."""

    def __init__(
        self,
        tool: str,
        asked: list[tuple[str, str]],
        remark: Remark,
        outliner: Outliner,
        fingerprinter: Fingerprinter,
        embedder: Embedder,
    ) -> None:
        self._tool, self._asked = tool, asked
        self._remark, self._is_partial = remark
        self._fingerprinter, self._embedder, self._outliner = fingerprinter, embedder, outliner

    @property
    def got_a_remark(self) -> bool:
        return bool(self._remark)

    @property
    def size(self) -> int:
        """In characters."""
        return sum(len(value) for _, value in self._asked)

    @cached_property
    def subject(self) -> bytes:
        phrases = set(self._phrases)
        fixed = [f"{path}={value}" for path, value in self._asked if value not in phrases]
        return self._fingerprinter.of("\0".join(["subject", self._tool, *fixed]))

    @cached_property
    def names(self) -> list[bytes]:
        """Fingerprints of the subject, and of the numbers and identifiers in the free text."""
        names = [f"name\0{word}" for word in filter(_NAME.search, dict.fromkeys(self._words))]
        if len(names) > _MOST_NAMES:
            names[_MOST_NAMES:] = ["".join(names[_MOST_NAMES:])]
        return [self.subject, *self._fingerprinter.of_each(names)]

    def said(self) -> list[bytes]:
        """A fingerprint of the remark, to be found among what a later call has `heard`."""
        return [self._as_said(" ".join(self._remark.split()))] if self._remark else []

    def heard(self) -> list[bytes]:
        return list(map(self._as_said, self._phrases))

    def outline(self) -> Outline | None:
        """Of its answer."""
        return self._outliner.outline()

    def wording(self, *, with_meaning: bool) -> Wording | None:
        if not self._phrases:
            return None
        # A command that grows by copying itself stays short if each word is taken once.
        words = self._words if len(self._words) <= _MOST_WORDS else list(dict.fromkeys(self._words))
        listed = self._fingerprinter.of_each(map(str.lower, words)) if len(words) <= _MOST_WORDS else []
        return Wording(
            subject=self.subject,
            words=b"".join(word[:_WORD_BYTES] for word in listed),
            meaning=self._meaning(" ".join(self._phrases)) if with_meaning else b"",
            answer_meaning=self._meaning(self._remark) if with_meaning and self._remark else b"",
            answer_is_partial=with_meaning and self._is_partial,
        )

    def _as_said(self, text: str) -> bytes:
        return self._fingerprinter.of(f"said\0{without_speaker(text)}")

    def _meaning(self, text: str) -> bytes:
        return self._fingerprinter.conceal(self._embedder(text))

    @cached_property
    def _phrases(self) -> list[str]:
        return [value for _, value in self._asked if _PHRASE.search(value)]

    @cached_property
    def _words(self) -> list[str]:
        text = " ".join(self._phrases)
        words = _WORD.findall(_OPTION.sub("", text) if "-" in text else text)
        return list(map(without_copied_steps, words)) if "/" in text else words
