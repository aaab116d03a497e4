"""A request to a model, read lazily and edited in place. Each API fills in its own spelling."""

from abc import ABC, abstractmethod
from typing import ClassVar

import msgspec
from msgspec import Raw, Struct

from headway_proxy.protocols.llm.base import Edits, Message, Role, UnreadableError
from headway_proxy.protocols.llm.parsing import (
    Object,
    as_object,
    decoded,
    encoded,
    members,
    require_unmasked,
    scanned,
)

SILENCE = Message(Role.MODEL)


class Prompt(ABC):
    """A request for a completion. Messages are decoded one by one, so that an old history costs little."""

    history_field: ClassVar[str]  # The member of the body that holds the messages.

    model = ""
    has_tools = False
    # Plain text would not do: it asks for JSON, a call or audio, or is answered in the background.
    needs_structure = False
    hides_usage = False  # It is streamed, and usage will come only if `Edits.ask_usage` is set.
    is_streamed = False  # Set where the content type of the answer may not show it.
    resumes = False  # It brings nothing new, and asks the model to go on with its last reply.
    is_compaction = False  # It asks the provider to shorten the history, and not for the model's next turn.
    session: str | None = None  # An id in the body by which the client names its session.
    # The completion, or the stored conversation, whose history the provider puts before this one.
    continues: str | None = None
    can_be_continued = False  # The provider keeps its answer, so that a later request can go on from that.
    conversation: str | None = None  # Set if it continues a stored conversation, whose name stays the same.

    def __init__(self, body: bytes, history: list[Raw]) -> None:
        require_unmasked(body)
        self._body = body
        self._history = history

    def __len__(self) -> int:
        return len(self._history)

    def message(self, index: int) -> Message:
        """An item of an unknown kind is a message that says nothing. Raises `UnreadableError`."""
        return self._read(self._item(index))

    def takes_note(self, index: int) -> bool:
        """Whether the provider's rules allow a new note after this message, the last of the USER's."""
        return True

    def rewritten(self, edits: Edits) -> bytes:
        """The body with the edits made. Every value that they do not touch keeps its bytes."""
        switches_tools_off = edits.wrap_up and self.has_tools
        asks_usage = edits.ask_usage and self.hides_usage
        notes = self._placed_notes(edits)
        if not (notes or switches_tools_off or asks_usage):
            return self._body
        request = members(self._body)
        if notes:
            history: list[object] = list(self._history)
            for index in sorted(notes, reverse=True):
                history[index : index + 1] = self._noted(index, notes[index])
            request[self.history_field] = history
        if switches_tools_off:
            self._switch_tools_off(request)
        if asks_usage:
            self._ask_for_usage(request)
        return encoded(request)

    def _placed_notes(self, edits: Edits) -> dict[int, str]:
        """A note never parts results that belong together, and is left out unless a USER message is there."""
        placed: dict[int, str] = {}
        for index, note in sorted(edits.notes.items()):
            if note and 0 <= index < len(self) and self.message(index).role is Role.USER:
                while index + 1 < len(self) and self._holds_results(index + 1):
                    index += 1
                placed[index] = f"{placed[index]}\n\n{note}" if index in placed else note
        return placed

    def _holds_results(self, index: int) -> bool:
        message = self.message(index)
        return message.role is Role.USER and bool(message.results)

    def _item(self, index: int) -> Object:
        return as_object(decoded(self._history[index]))

    def _ask_for_usage(self, request: Object) -> None:
        """Only a prompt that `hides_usage` is asked to."""
        raise NotImplementedError

    @abstractmethod
    def _read(self, item: Object) -> Message: ...

    @abstractmethod
    def _noted(self, index: int, note: str) -> list[object]:
        """The items that take the place of this one."""

    @abstractmethod
    def _switch_tools_off(self, request: Object) -> None: ...


def require_roles(history: list[Raw]) -> None:
    """An ordinary API may have a list called `messages` too."""
    if not history:
        raise UnreadableError("the body holds no conversation")
    scanned(_decode_spoken, bytes(history[-1]))


class _Spoken(Struct, gc=False):
    role: Raw


_decode_spoken = msgspec.json.Decoder(_Spoken).decode
