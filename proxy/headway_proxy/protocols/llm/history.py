"""A conversation's history as turns, read from its end and only as far back as is asked."""

import json
import zlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from headway_proxy.protocols.llm.base import Message, Role, ToolCall, ToolResult, UnreadableError, merged
from headway_proxy.protocols.llm.prompts import Prompt

_MOST_TURNS = 100
_LONGEST_OPENING = 16  # Messages.
_LONGEST_REPLY = 256
_TELLING_ENDS = 4096  # Characters.
# Bound once, since looking up a member of an enum is slow.
_SYSTEM, _USER, _MODEL = Role.SYSTEM, Role.USER, Role.MODEL
_SILENCE = Message(_SYSTEM)
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Turn(Struct, frozen=True):
    """What the model said, and what came back to it."""

    index: int  # Of the model's first message.
    said: Message
    heard: Message

    @property
    def is_finished(self) -> bool:
        """Whether the model left nothing for the client to run."""
        return len(self.said.calls) <= len(self.said.results) and not self.heard.results

    def exchanges(self) -> list[tuple[ToolCall, ToolResult]]:
        """Each call that has a result. Where ids are missing or shared, they pair by name and order."""
        waiting: dict[str, list[ToolResult]] = {}
        for result in reversed((*self.said.results, *self.heard.results)):
            waiting.setdefault(result.id or result.name, []).append(result)
        pairs = []
        for call in self.said.calls:
            if results := waiting.get(call.id) or waiting.get(call.name) or waiting.get(""):
                pairs.append((call, results.pop()))
        return pairs


class History:
    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self._messages: dict[int, Message] = {}
        self._turns: list[Turn] = []
        self._opening: Message | None = None
        self.last_user_index = self._find_last_user()
        # Where the turns that are still unread end. It starts past any prefilled reply.
        self._unread_end = 0 if self.last_user_index is None else self.last_user_index + 1

    def message(self, index: int) -> Message:
        message = self._messages.get(index)
        if message is None:
            try:
                message = self.prompt.message(index)
            except UnreadableError:
                message = _SILENCE  # One odd message need not hide the rest.
            self._messages[index] = message
        return message

    def turn(self, age: int) -> Turn | None:
        """Age 0 is the latest turn that has been answered."""
        turns = self._turns
        while age >= len(turns):
            if age >= _MOST_TURNS or (turn := self._read_turn()) is None:
                return None
            turns.append(turn)
        return turns[age]

    def turns(self) -> Iterator[Turn]:
        """Latest first."""
        age = 0
        while turn := self.turn(age):
            yield turn
            age += 1

    @property
    def is_chained(self) -> bool:
        """Whether the provider keeps all that came before, so that even the latest reply is not here."""
        return bool(self.prompt.continues) and self.turn(0) is None

    @property
    def takes_note(self) -> bool:
        """Whether a new note may follow the last USER message."""
        index, prompt = self.last_user_index, self.prompt
        try:
            return index is not None and not prompt.is_compaction and prompt.takes_note(index)
        except UnreadableError:
            return False

    def all_heard(self) -> Message:
        """Everything that a chained request brings."""
        return self._merged_from(_USER, range(len(self.prompt)))

    @property
    def opening(self) -> Message:
        """What the user said before the model's first reply. System prompts change, so none is in it."""
        if self._opening is None:
            self._opening = merged(_USER, self._read_opening()[1], "\n")
        return self._opening

    def first_reply(self) -> Message | None:
        """None for an opening request."""
        if self.turn(0) is None:
            return None
        start = end = self._read_opening()[0]
        while end < min(len(self.prompt), start + _LONGEST_REPLY) and self.message(end).role is not _USER:
            end += 1
        return self._merged_from(_MODEL, range(start, end))

    def _find_last_user(self) -> int | None:
        for index in reversed(range(len(self.prompt))):
            if self.message(index).role is _USER:
                return index
        return None

    def _read_opening(self) -> tuple[int, list[Message]]:
        """Where the model's first reply stands, and the user's messages before it."""
        end = min(len(self.prompt), _LONGEST_OPENING)
        parts: list[Message] = []
        for index in range(end):
            message = self.message(index)
            if message.role is _MODEL:
                return index, parts
            if message.role is _USER:
                parts.append(message)
        return end, parts

    def _read_turn(self) -> Turn | None:
        middle, heard = self._back_over(_USER, self._unread_end)
        start, said = self._back_over(_MODEL, middle)
        self._unread_end = start if said else 0
        return Turn(start, merged(_MODEL, said, "\n"), merged(_USER, heard, "\n")) if said else None

    def _back_over(self, role: Role, end: int) -> tuple[int, list[Message]]:
        """The messages of this role just before `end`, but for system messages, and where they begin."""
        start, parts = end, []
        for index in range(end - 1, -1, -1):
            message = self._messages.get(index) or self.message(index)
            if message.role is role:
                start = index
                parts.append(message)
            elif message.role is not _SYSTEM:
                break
        parts.reverse()
        return start, parts

    def _merged_from(self, role: Role, indexes: range) -> Message:
        return merged(role, [part for part in map(self.message, indexes) if part.role is role], "\n")


def identity_of(said: Message) -> str:
    """What stays the same when a client stores a reply and sends it back."""
    calls = [(call.id, call.name, call.arguments) for call in said.calls]
    return abridged(canonical(calls) if calls else said.text.strip())


def canonical(value: object) -> str:
    """Equal for equal JSON values."""
    try:
        return _encode_sorted(value).decode()
    except UnicodeEncodeError:  # Half of a surrogate pair, which only the slower encoder takes.
        return json.dumps(value, sort_keys=True)


def abridged(text: str) -> str:
    """A short text that differs wherever this one does."""
    if len(text) <= 2 * _TELLING_ENDS:
        return text
    checksum = zlib.crc32(text.encode("utf-8", "surrogatepass"))
    return f"{text[:_TELLING_ENDS]}{len(text)} {checksum}{text[-_TELLING_ENDS:]}"
