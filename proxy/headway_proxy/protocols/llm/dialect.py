"""What Headway must know of an LLM API.

To add one, write a file in `apis/` with a `Dialect`, a `Prompt` and a `CompletionStream`, and list the
dialect in `apis.DIALECTS`. Only `name`, `route` and the abstract methods are required.

Start from `apis/ollama.py`, the shortest. A stream of numbered blocks can subclass `BlockStream`. Matching
conversations, notes, the wrap-up and prices need no code. For `headway run` to redirect the API's SDK, add
its base URL's variable to `launch/providers.py`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from msgspec import Struct

from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.llm.base import Completion, Edits, UnreadableError, Usage
from headway_proxy.protocols.llm.completions import media_type
from headway_proxy.protocols.llm.parsing import Object, as_object, decoded, encoded
from headway_proxy.protocols.llm.prompts import Prompt
from headway_proxy.protocols.messages import Reply, Request

# An ordinary API may have `/models` or `/responses/7` too. So in a side call, a plain word counts only
# directly below a provider's kind of root, and an id only in the provider's spelling.
API_ROOT = r"(?:/v1(?:alpha|beta)?\d?|/openai)"

_TELLING_START = 4096  # Bytes of a body that could not be read.


class Envelope(Struct, gc=False):
    """What a message on a WebSocket is."""

    stream_id: str | None = None  # Requests that share one are answered in order.
    is_request: bool = False
    begins_answer: bool = False
    ends_answer: bool = False
    status: int = 400  # Of an answer that ends without having begun.


class SocketFormat(ABC):
    """Lets a request on a WebSocket be judged as a POST, and its answer as a stream."""

    @abstractmethod
    def envelope_of(self, message: bytes) -> Envelope: ...

    @abstractmethod
    def as_stream_event(self, message: bytes) -> bytes: ...

    @abstractmethod
    def error_message(self, reply: Reply, stream_id: str | None) -> bytes: ...


class Dialect(ABC):
    """It does no I/O and keeps no state. Whatever reads a body raises `UnreadableError`."""

    name: ClassVar[str]  # Such as "openai-chat". It is public: it appears in `Headway-Tool`.
    route: ClassVar[re.Pattern[str]]  # The end of a path at which a POST asks for a completion.
    # Requests that an agent makes again and again, and are no tool calls: a method and the end of a path.
    side_calls: ClassVar[Sequence[tuple[str, str]]] = ()
    has_common_side_calls: ClassVar[bool] = False  # Ordinary APIs have them too, so `is_meant_by` decides.
    # The side calls that are billed, each by the end of its path.
    embeddings_route: ClassVar[str] = ""
    compaction_path: ClassVar[str] = ""
    fetch_route: ClassVar[str] = ""  # Of an answer that may have been made in the background.
    usage_members: ClassVar[Sequence[str]] = ()  # Those of an answer that `usage_in` is given.
    runtime_paths: ClassVar[Sequence[str]] = ()  # Ends of paths that show a server which runs models itself.
    socket: ClassVar[SocketFormat | None] = None  # Set if its route also takes requests over WebSocket.

    def serves(self, path: str) -> bool:
        return self.route.search(path) is not None

    def is_meant_by(self, request: Request) -> bool:
        """Where no body shows it. On a route that an ordinary API may have too, it takes another sign."""
        return True

    def model_at(self, path: str) -> str:
        """A name in the path that tells the price better than the answer's does."""
        return ""

    def usage_in(self, answer: Object) -> Usage | None:
        """For an answer that is no completion, such as embeddings. Each API is asked in turn."""
        return None

    def usage_in_headers(self, headers: Mapping[str, str]) -> Usage | None:
        """Likewise, for an answer whose body states none."""
        return None

    def declined_socket(self, handshake: Request) -> Reply | None:
        """An answer that makes the client fall back to HTTP, if it is known to."""
        return None

    def refusal(self, problem: Reply) -> Reply:
        """Headway's problem details, in a form that the API's clients raise as a readable error."""
        return problem

    def sleeps_through_pauses(self, request: Request) -> bool:
        """Whether its client obeys any `Retry-After`, however long, in place of reporting the refusal."""
        return False

    def ask_for_history(self) -> Reply | None:
        """Where the provider keeps a history only briefly: the error on which a client sends it whole."""
        return None

    @abstractmethod
    def read_prompt(self, path: str, body: bytes) -> Prompt: ...

    def is_streamed(self, path: str, content_type: str) -> bool:
        """Whether the answer is offered to `read_stream`."""
        return media_type(content_type) != "application/json"

    @abstractmethod
    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        """None if the type is not this API's stream. It holds at most about `limit` bytes."""

    def read_completion(self, body: bytes) -> Completion:
        return self._completion(self._answer(body))

    def wrapped_up(self, body: bytes) -> bytes:
        """The whole answer to a wrap-up turn, as the client must get it."""
        answer = self._answer(body)
        return body if self._error(answer) else encoded(self._wrapped_up(answer))

    def _answer(self, body: bytes) -> Object:
        answer = as_object(decoded(body))
        if not (self._is_answer(answer) or self._error(answer)):
            raise UnreadableError("the body is neither an answer of this API nor an error")
        return answer

    def _error(self, answer: Object) -> object:
        return answer.get("error")

    @abstractmethod
    def _is_answer(self, answer: Object) -> bool: ...

    @abstractmethod
    def _completion(self, answer: Object) -> Completion: ...

    @abstractmethod
    def _wrapped_up(self, answer: Object) -> Object:
        """Without its calls, with its text `opened`, and with a plain stop."""


def looks_like_a_prompt(request: Request, history_field: str) -> bool:
    """It comes from a provider's SDK, or its start names a model and a history."""
    start = request.body.data[:_TELLING_START]
    return "x-stainless-lang" in request.headers or (
        b'"model"' in start and f'"{history_field}"'.encode() in start
    )
