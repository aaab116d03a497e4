"""What the engine asks of a protocol in which each response is one step, such as REST or MCP."""

from collections.abc import Sequence
from enum import StrEnum
from hashlib import blake2s
from typing import Protocol as Interface
from typing import TypeVar

from msgspec import Struct
from multidict import MultiMapping

from headway_detectors.calls import Call, Classification, Outcome, Result, Transport
from headway_detectors.verdict import Decision, Verdict
from headway_proxy.protocols.messages import (
    Annotation,
    HeaderList,
    Reply,
    Request,
    Response,
    classification_headers,
    verdict_headers,
)

Answer_co = TypeVar("Answer_co", covariant=True)

_NOT_SENT = classification_headers(Classification(Transport.NOT_SENT, Outcome.REJECTED))

# Hexadecimal would be masked as a fresh id, and then every image would look the same.
_AS_LETTERS = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")


class Reading(Struct, frozen=True):
    """The call that a protocol found in a request."""

    request: Request
    call: Call
    names: Sequence[str]  # What the configuration's tool patterns are matched against.
    run_id: str | None = None  # Stated in the body. One in the address or the headers outranks it.
    session: str | None = None  # An id that the client sent in the body for its own ends.
    parsed: object = None  # For the protocol's own use.
    # The calls of a batch, with the ids that their answers will have. It is sent only if each of them may be.
    parts: "Sequence[tuple[str | int | float | None, Reading]]" = ()


class InputRequest(Result, frozen=True):
    """An answer that asks the client to make the call again, with more input. It is no step."""


class Unjudged(StrEnum):
    """Why a request passes untouched. The values are public: they appear in `Headway-Unjudged`."""

    NOT_A_CALL = "not-a-call"  # A handshake, a listing, a notification.
    UNREADABLE = "unreadable"
    TOO_LARGE = "too-large"


class Refusal(Struct, frozen=True):
    run_id: str
    verdict: Verdict
    seconds_left: float | None  # Of a timed pause.
    headers: HeaderList  # The decision headers.
    team: str = ""

    @classmethod
    def of(cls, run_id: str, verdict: Verdict, labels: HeaderList, now: float, team: str = "") -> "Refusal":
        is_timed = verdict.decision is Decision.PAUSE and verdict.until is not None
        seconds_left = (verdict.until or now) - now if is_timed else None
        return cls(run_id, verdict, seconds_left, [*verdict_headers(verdict), *_NOT_SENT, *labels], team)


class Advice(Struct, frozen=True):
    """What the model should hear along with a result. Neither text ever quotes a call or a result."""

    note: str = ""  # What repeated, and what to do instead.
    doubt: str = ""  # Why this result is not evidence.

    @property
    def text(self) -> str:
        return f"[Headway] {' '.join(filter(None, (self.doubt, self.note)))}"


class StreamReader(Interface[Answer_co]):
    """Reads a streamed answer as it passes. It is fed plain bytes, whatever the content encoding.

    The engine feeds it until it has `answered` or the stream ends, then calls `answer` and `release` once
    each, and passes the rest of the stream on unread. What it gives for a compressed stream is used only if
    it `rewrites`; otherwise the client gets the compressed bytes as they came.
    """

    @property
    def rewrites(self) -> bool:
        """It is known from the start that the client must get other bytes than the upstream sends."""

    @property
    def answered(self) -> bool:
        """The last of the answer has been read, and is held back until there is a verdict on it."""

    @property
    def ends_early(self) -> bool:
        """What `release` gives ends the stream, and the upstream's work is to be cancelled."""

    def feed(self, chunk: bytes) -> bytes:
        """The bytes that may go to the client now."""

    def answer(self, fault: Transport | None) -> Answer_co:
        """`fault` is set if the stream broke or the client left."""

    def release(self, advice: Advice | None) -> bytes:
        """All that was held back, with the advice written in."""


class Protocol(Interface):
    name: str

    def is_announced(self, headers: MultiMapping[str], query: str) -> bool:
        """Whether a request looks like one of this protocol's, before its body is read."""

    def read_request(self, request: Request, *, declared: bool) -> Reading | Unjudged | None:
        """None if the request is not in this protocol. `declared`: its upstream is set to this protocol."""

    def read_response(self, reading: Reading, response: Response) -> Result | None:
        """None if the response is no step, as a sign-in challenge or a request for more input is not."""

    def read_stream(self, reading: Reading, head: Response) -> StreamReader[Result | None] | None:
        """For a body that is not held back. With None, `read_response` gets a bounded copy at its end."""

    def advise(self, reading: Reading, response: Response, advice: Advice) -> Annotation:
        """What to add to a response that was read whole."""

    def refuse(self, reading: Reading, refusal: Refusal) -> Reply: ...


def stand_in(data: str) -> str:
    """What stands for an image or a file in the text that is judged. It is equal for equal data."""
    letters = blake2s(data.encode(), digest_size=8).hexdigest().translate(_AS_LETTERS)
    return f"[attachment {' '.join(letters[start : start + 4] for start in range(0, len(letters), 4))}]"
