"""What every LLM API is reduced to: messages, completions, and the edits that Headway may make."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct

from headway_detectors.calls import Transport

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
    id: str = ""  # Set only in an API where a later request may go on from it, without the history.
    model: str = ""
    usage: Usage | None = None
    error: bytes = b""  # The provider's error, as JSON, when the ending is FAILED.
    fault: Transport | None = None
    is_usage_partial: bool = False  # The stream ended before the provider's count, so `usage` is a floor.
    streamed_characters: int = 0  # Of such a stream, reasoning too, for an estimate.
    awaits_provider: bool = False  # A tool of the provider's is still to run, so only results may follow.
    is_pending: bool = False  # It is being made in the background, and is fetched later by its `id`.


class Edits(Struct, frozen=True):
    """All that may be changed in a request and its answer."""

    # By the index of the USER message that each follows. The same notes always give the same bytes.
    notes: Mapping[int, str] = {}
    # Tools are off. The answer opens with STOPPED_LINE, and calls that the model makes anyway are dropped.
    wrap_up: bool = False
    ask_usage: bool = False  # And hide it from the client, which did not ask.
    end_degenerate: bool = False  # End such a stream cleanly, as cut off.


def merged(role: Role, parts: Sequence[Message], separator: str) -> Message:
    if len(parts) == 1 and parts[0].role is role:
        return parts[0]
    return Message(
        role,
        separator.join(part.text for part in parts if part.text),
        tuple(call for part in parts for call in part.calls),
        tuple(result for part in parts for result in part.results),
    )
