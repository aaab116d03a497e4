"""Read a turn in which no tool was called: a chat, two agents talking, or an agent that acts in text."""

import re

import msgspec

from headway_detectors.observing.fingerprints import Fingerprinter
from headway_detectors.observing.masking import mask_text

REPLY_TOOL = "reply"

_ENOUGH_TO_TELL = 2000  # Characters.
_ACTION = re.compile(r"^[ \t*]*+(?:```|Action\b|<(?!think|thought|reason)[a-z][\w-]*+[ =>])", re.MULTILINE)
# What harnesses wrap their own additions in, such as <system-reminder> or <environment_context>.
_INSERTION = re.compile(r"\s*+<([a-z]++[_-][\w-]++)>")
_SPOKEN = ("user_message", "user_query", "user_input", "user_request", "user_feedback")


def action_in(said: str) -> object | None:
    """The part of a reply that a text protocol would run, without the reasoning before it."""
    if said.lstrip().startswith("{"):
        try:
            return msgspec.json.decode(said)  # type: ignore[no-any-return]
        except (ValueError, RecursionError):
            pass
    start = _ACTION.search(said)
    return said[start.start() :].strip() if start else None


def heard_print(heard: str, prints: Fingerprinter) -> bytes:
    """Empty if the message holds nothing that a person could have said."""
    spoken = _without_insertions(heard).strip()
    if len(spoken) > _ENOUGH_TO_TELL:
        spoken = f"{spoken[: _ENOUGH_TO_TELL // 2]} {spoken[-_ENOUGH_TO_TELL // 2 :]}"
    return prints.of(" ".join(mask_text(spoken).lower().split())) if spoken else b""


def _without_insertions(text: str) -> str:
    start = 0
    while (tag := _INSERTION.match(text, start)) and tag[1] not in _SPOKEN:
        end = text.find(f"</{tag[1]}>", tag.end())
        if end < 0:
            break
        start = end + len(tag[1]) + 3
    return text[start:]
