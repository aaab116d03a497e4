"""Find what an answer says, if that is only a sentence or two of plain words, as when two agents talk."""

import re
from collections.abc import Iterator

from headway_detectors.classify import Payload

Remark = tuple[str, bool]  # Its words, and whether it is one field of many.
NO_REMARK: Remark = ("", False)

_FEW_FIELDS = 3
_DEEPEST = 4  # As in `choices[0].message.content`.
_PLAIN_WORDS = re.compile(r"[^\d\n{}\[\]<>=_/|]{12,240}")
_SPEAKER = re.compile(r"[^\W\d]{2,24}+: (?=[A-Z])")


def remark_in(payload: Payload, asked: list[tuple[str, str]]) -> Remark:
    said = payload.data if payload.is_json else payload.text
    if isinstance(said, str):
        return (said, False) if _is_plain(said) else NO_REMARK
    if not isinstance(said, dict):
        return NO_REMARK
    if len(said) <= _FEW_FIELDS:
        longest = max((value for value in said.values() if isinstance(value, str)), key=len, default="")
        if _is_plain(longest):
            return longest, False
    # In a wider or deeper answer it matters only as a reply, so the call must have said something too.
    if not any(" " in value for _, value in asked):
        return NO_REMARK
    phrases = list(_phrases_in(said, 0))
    is_a_sentence = len(phrases) == 1 and phrases[0].endswith((".", "!", "?")) and _is_plain(phrases[0])
    return (phrases[0], True) if is_a_sentence else NO_REMARK


def without_speaker(remark: str) -> str:
    """A relay may put `Name: ` in front of a remark, or take it off."""
    speaker = _SPEAKER.match(remark)
    return remark[speaker.end() :] if speaker else remark


def _is_plain(text: str) -> bool:
    return " " in text and _PLAIN_WORDS.fullmatch(text.strip()) is not None


def _phrases_in(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        if " " in value:
            yield value
    elif depth < _DEEPEST and isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _phrases_in(member, depth + 1)
