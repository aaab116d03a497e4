"""Read a turn in which no tool was called: a chat, two agents talking, or an agent that acts in text."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from headway_detectors.features.masking import mask_text
from headway_detectors.features.sketches import Fingerprinter, terms_in
from headway_proxy.protocols.llm.base import ToolCall
from headway_proxy.protocols.llm.history import Turn

_ENOUGH_TO_TELL = 2000  # Characters.
_LONG_PROSE = 300
_START = 1000  # Of a text: the part that is compared with others.
_PHRASE = 4  # Words.
_LEAST_NEW_WORDS, _LEAST_NEW_PHRASES = 0.05, 0.8
_ACTION = re.compile(r"^[ \t*]*+(?:```|Action\b|<(?!think|thought|reason)[a-z][\w-]*+[ =>])", re.MULTILINE)
_LONGEST_LIST = 65_536
# What harnesses wrap their own additions in, such as <system-reminder> or <environment_context>.
_INSERTION = re.compile(r"\s*+<([a-z]++[_-][\w-]++)>")
_REMINDER_END = re.compile(r"</(system[-_][\w-]++)>\s*+\Z")
_LONGEST_TAG = 64
_SPOKEN = ("user_message", "user_query", "user_input", "user_request", "user_feedback")


class _Function(msgspec.Struct):
    name: str
    arguments: object = None


class _WrittenCall(msgspec.Struct):
    id: str
    function: _Function


def action_in(said: str) -> object | None:
    """The part of a reply that a text protocol would run, without the reasoning before it."""
    if said.lstrip().startswith("{"):
        try:
            return msgspec.json.decode(said)  # type: ignore[no-any-return]
        except (ValueError, RecursionError):
            pass
    start = _ACTION.search(said)
    return said[start.start() :].strip() if start else None


def progress_of_talk(said: str, heard: str, earlier: Iterable[Turn]) -> bool | None:
    """Whether a reply is progress, where its form decides that. None leaves it to the judge."""
    texts = {message.text for turn in earlier for message in (turn.said, turn.heard)}
    words = terms_in(said[:_START].lower())
    if len(words) >= _PHRASE and said in texts and heard in texts:
        return False  # Old lines in a new order, as when two agents thank each other.
    if len(said) < _LONG_PROSE:
        return None
    # The writing is the work, whatever is said to it, until it is made of old words and phrases.
    old = terms_in("\n".join(text[:_START] for text in sorted(texts)).lower())
    if len(set(words).difference(old)) >= _LEAST_NEW_WORDS * len(set(words)):
        return True
    phrases = _phrases_in(words)
    return True if len(phrases - _phrases_in(old)) >= _LEAST_NEW_PHRASES * len(phrases) else None


def _phrases_in(words: list[str]) -> set[tuple[str, ...]]:
    return set(zip(*(words[start:] for start in range(_PHRASE)), strict=False))


def calls_written_in(said: str) -> list[ToolCall]:
    """smolagents and others keep a reply's calls as its last line: the API's list, as JSON or Python."""
    line = said.rstrip().rpartition("\n")[2]
    if not (line.startswith("[{") and "function" in line and len(line) <= _LONGEST_LIST):
        return []
    for read in (msgspec.json.decode, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # Through JSON, since Python's syntax has values that no call can hold.
            calls = msgspec.json.decode(msgspec.json.encode(read(line)), type=list[_WrittenCall])
            return [ToolCall(call.id, call.function.name, call.function.arguments) for call in calls]
    return []


def without_reminders(result: str) -> str:
    """What a harness appends to a tool's result in a tag of its own is no news from the tool."""
    end = len(result)
    while tag := _REMINDER_END.search(result, max(end - _LONGEST_TAG, 0), end):
        if (start := result.rfind(f"<{tag[1]}>", 0, tag.start())) <= 0:
            break
        end = start
    return (result[:end].rstrip() or result) if end < len(result) else result


def heard_print(heard: str, prints: Fingerprinter) -> bytes:
    """Empty if the message holds nothing that a person could have said."""
    spoken = without_insertions(heard).strip()
    if len(spoken) > _ENOUGH_TO_TELL:
        spoken = f"{spoken[: _ENOUGH_TO_TELL // 2]} {spoken[-_ENOUGH_TO_TELL // 2 :]}"
    return prints.of(" ".join(mask_text(spoken).lower().split())) if spoken else b""


def without_insertions(text: str) -> str:
    start = 0
    while (tag := _INSERTION.match(text, start)) and tag[1] not in _SPOKEN:
        end = text.find(f"</{tag[1]}>", tag.end())
        if end < 0:
            break
        start = end + len(tag[1]) + 3
    return text[start:]
