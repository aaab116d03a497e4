"""What every LLM API is reduced to, and what a dialect must do to get there."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Protocol as Interface

from msgspec import Struct

from headway_detectors.calls import Transport
from headway_proxy.protocols.base import StreamReader

STOPPED_LINE = "Stopped by Headway: this task was not finished."


class UnreadableError(ValueError):
    """The body is not what this API documents. The message never quotes it."""


class Role(Enum):
    SYSTEM = auto()  # Developer messages too.
    USER = auto()  # Tool results too, whatever role the API gives them.
    MODEL = auto()  # Reasoning and call items too.


class ToolCall(Struct, frozen=True):
    id: str  # Empty if the API gave none.
    name: str
    arguments: object  # A JSON value, or the text if it is not JSON.


class ToolResult(Struct, frozen=True):
    id: str  # The call's. Empty if the API gave none.
    text: str  # An image or a file stands in it as a short digest of its bytes.
    name: str = ""  # Where the API repeats the tool's name.
    is_error: bool | None = None


class Message(Struct, frozen=True):
    """One item of a history, or a whole reply. A reply reads the same when a client sends it back."""

    role: Role
    text: str = ""  # Without reasoning, and without the text of results.
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()  # In a MODEL message, those of tools that the provider ran itself.


class Usage(Struct, frozen=True):
    input_tokens: int = 0  # All of them: those read from or written to a cache too.
    output_tokens: int = 0  # Reasoning too.
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # Counts with rates of their own, by genai-prices' names: `cache_write_1h_tokens`, `input_audio_tokens`,
    # `output_image_tokens`, `web_searches` and so on. Tokens here are in the counts above too.
    details: Mapping[str, int] = {}
    service_tier: str = ""  # As the answer states it, such as "flex" or "priority".
    speed: str = ""  # Likewise: "fast".
    cost: float | None = None  # US dollars for the whole call, if the server says.
    extra: "Sequence[Usage]" = ()  # Work that is billed besides these counts, such as a compaction.
    model: str = ""  # Of such work, if another model did it.


class Ending(Enum):
    FINISHED = auto()  # With text, calls or both.
    EMPTY = auto()
    CUT_OFF = auto()  # By the token limit.
    REFUSED = auto()  # By the model or a content filter.
    FAILED = auto()  # The body or an event of a 200 holds an error.
    BROKEN = auto()  # The stream stopped before its last event.
    DEGENERATE = auto()  # One phrase, over and over, until Headway or the token limit ended it.


class Completion(Struct, frozen=True):
    """What a model answered with a 2xx status."""

    ending: Ending
    message: Message = Message(Role.MODEL)
    id: str = ""  # Set only where a later request can go on from it, in place of sending the history.
    model: str = ""
    usage: Usage | None = None
    error: bytes = b""  # The provider's error, as JSON, when the ending is FAILED.
    fault: Transport | None = None
    is_usage_partial: bool = False  # The stream ended before the provider's count, so `usage` is a floor.
    streamed_characters: int = 0  # Of such a stream, reasoning too, for an estimate.
    is_pending: bool = False  # It is being made in the background, and is fetched later by its `id`.


class Edits(Struct, frozen=True):
    """All that may be changed in a request and its answer."""

    # By the index of the USER message that each follows. The same notes always give the same bytes.
    notes: Mapping[int, str] = {}
    # Tools are off. The answer opens with STOPPED_LINE, and calls that the model makes anyway are dropped.
    wrap_up: bool = False
    ask_usage: bool = False  # And hide it from the client, which did not ask.
    end_degenerate: bool = False  # End such a stream cleanly, as cut off.


class Prompt(Interface):
    """A request for a completion. Messages are decoded one by one, so that an old history costs little."""

    @property
    def model(self) -> str: ...

    @property
    def has_tools(self) -> bool: ...

    @property
    def needs_structure(self) -> bool:
        """Plain text would not do: it asks for JSON, a call or audio, or is answered in the background."""

    @property
    def hides_usage(self) -> bool:
        """It is streamed, and usage will come only if `Edits.ask_usage` is set."""

    @property
    def is_compaction(self) -> bool:
        """It asks the provider to shorten the history, and not for the model's next turn."""

    @property
    def session(self) -> str | None:
        """An id in the body by which the client names its session."""

    @property
    def continues(self) -> str | None:
        """The completion, or the stored conversation, whose history the provider puts before this one."""

    @property
    def conversation(self) -> str | None:
        """Set if what it continues is a stored conversation, whose name stays the same."""

    def __len__(self) -> int: ...

    def message(self, index: int) -> Message:
        """An item of a kind that is not known is a message that says nothing."""

    def takes_note(self, index: int) -> bool:
        """Whether the provider's rules allow a new note after this message, the last of the USER's."""

    def rewritten(self, edits: Edits) -> bytes:
        """The body with the edits made. Every value that they do not touch keeps its bytes."""


class Dialect(Interface):
    name: str  # Such as "openai-chat". It is public: it appears in `Headway-Tool`.

    def serves(self, path: str) -> bool:
        """Whether a POST to this path, below any prefix, asks for a completion."""

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        """Raises `UnreadableError`, as may `Prompt.message`."""

    def read_completion(self, body: bytes) -> Completion:
        """Raises `UnreadableError`."""

    def wrapped_up(self, body: bytes) -> bytes:
        """The whole answer to a wrap-up turn, as the client must get it."""

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        """None if the type is not this API's stream. It holds at most about `limit` bytes."""
