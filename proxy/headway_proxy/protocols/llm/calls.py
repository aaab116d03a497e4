"""Recognise a request to an LLM API, and rewrite one."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict, istr

from headway_proxy.protocols.base import Unjudged
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.llm.apis import DIALECTS
from headway_proxy.protocols.llm.base import Edits, UnreadableError
from headway_proxy.protocols.llm.dialect import Dialect, SocketFormat
from headway_proxy.protocols.llm.history import History
from headway_proxy.protocols.messages import Body, Reply, Request

_DIGEST_HEADERS = ("Content-Digest", "Repr-Digest", "Digest", "Content-MD5", "X-Content-Sha256")
_SIGNATURE_HEADERS = tuple(map(istr, ("Signature", "Signature-Input", "X-Signature", *_DIGEST_HEADERS)))
_SIGNING_SCHEMES = ("aws4-", "signature ", "hmac", "oauth ")
_NOT_IN_A_NAME = re.compile(r"[^\w.:/@-]", re.ASCII)
_LONGEST_NAME = 64
_WRITING_METHODS = ("POST", "PUT", "PATCH")

# One search tells the many requests that are for no LLM API.
_ANY_ROUTE = re.compile("|".join(dialect.route.pattern for dialect in DIALECTS))
_COMPACTION_PATHS = tuple(dialect.compaction_path for dialect in DIALECTS if dialect.compaction_path)
RUNTIME_PATHS = tuple(dict.fromkeys(path for dialect in DIALECTS for path in dialect.runtime_paths))


def _side_calls_of(dialects: Iterable[Dialect]) -> dict[str, re.Pattern[str]]:
    routes = dict.fromkeys(route for dialect in dialects for route in dialect.side_calls)
    return {
        method: re.compile(f"(?:{'|'.join(path for each, path in routes if each == method)})/?$")
        for method, _ in routes
    }


_SIDE_CALLS = _side_calls_of(dialect for dialect in DIALECTS if not dialect.has_common_side_calls)
_COMMON_SIDE_CALLS = {each: _side_calls_of([each]) for each in DIALECTS if each.has_common_side_calls}


class ModelCall(Struct, frozen=True):
    """A request for a completion."""

    request: Request
    dialect: Dialect
    history: History | None
    tool: str
    unjudged: Unjudged | None = None  # Why there is no history.

    @property
    def model(self) -> str:
        return self.history.prompt.model if self.history else ""

    @property
    def names(self) -> list[str]:
        """What the configuration's tool patterns are matched against."""
        return [self.dialect.name, self.tool.partition(" ")[2], f"POST {self.request.path}"]

    @property
    def stored_conversation(self) -> str | None:
        """The provider's name for the conversation, if each request gives that and no answer's id."""
        return self.history.prompt.conversation if self.history else None

    @property
    def is_compaction(self) -> bool:
        return self.history is not None and self.history.prompt.is_compaction

    @property
    def is_signed(self) -> bool:
        headers = self.request.headers
        scheme = headers.get("Authorization", "").lower()
        is_bound = scheme.startswith(_SIGNING_SCHEMES) and not self.request.is_signed_again
        return is_bound or any(map(headers.__contains__, _SIGNATURE_HEADERS))

    @property
    def is_editable(self) -> bool:
        """On a WebSocket, a rejection costs the client the history that the connection held."""
        return not (self.is_signed or is_model_socket(self.request))

    def is_streamed_as(self, content_type: str) -> bool:
        is_asked_to_be = self.history is not None and self.history.prompt.is_streamed
        return is_asked_to_be or self.dialect.is_streamed(self.request.path, content_type)

    def edited(self, edits: Edits) -> Request:
        if self.history is None or not (edits.notes or edits.wrap_up or edits.ask_usage):
            return self.request
        headers = CIMultiDict(self.request.headers)
        headers.popall("Content-Encoding", None)
        return replace(self.request, headers=headers, body=Body(self.history.prompt.rewritten(edits)))


class Llm:
    """Finds the API that a request is for. `limit` is the largest body that is read."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def serves(self, path: str) -> bool:
        """Whether a request is read whole. A compaction's answer does not name its model."""
        return _dialect_at(path) is not None or path.endswith(_COMPACTION_PATHS)

    def read_request(self, request: Request, *, declared: bool) -> ModelCall | Unjudged | Reply | None:
        """None if it is not for an LLM API. `declared`: its upstream is set to be one."""
        path = request.path
        if request.method == "POST":
            if dialect := _dialect_at(path):
                call = self._read(request, dialect)
                if call.history or declared or dialect.is_meant_by(request):
                    return call
        elif (dialect := _socket_dialect(request)) and (reply := dialect.declined_socket(request)):
            return reply
        # Images, batches and realtime sessions cost money, so they are tool calls, which a halt refuses.
        is_free = declared and request.method not in _WRITING_METHODS and "Upgrade" not in request.headers
        is_aside = is_free or is_side_call(request.method, path) or _is_common_side_call(request, declared)
        return Unjudged.NOT_A_CALL if is_aside else None

    def _read(self, request: Request, dialect: Dialect) -> ModelCall:
        history, tool = self._read_history(request, dialect), f"{request.upstream} {dialect.name}"
        if not isinstance(history, History):
            return ModelCall(request, dialect, None, tool, history)
        return ModelCall(request, dialect, history, f"{tool} {readable_name(history.prompt.model)}".rstrip())

    def _read_history(self, request: Request, dialect: Dialect) -> History | Unjudged:
        if request.body.unread_checksum is not None:
            return Unjudged.TOO_LARGE
        body = decoded(request.body, request.headers.get("Content-Encoding", ""), self._limit)
        if body.unread_checksum is not None:
            return Unjudged.TOO_LARGE if len(body.data) >= self._limit else Unjudged.UNREADABLE
        try:
            return History(dialect.read_prompt(request.path, body.data))
        except UnreadableError:
            return Unjudged.UNREADABLE


def is_model_socket(request: Request) -> bool:
    """For a handshake, and for each request that is then sent on its connection."""
    return _socket_dialect(request) is not None


def socket_format(handshake: Request) -> SocketFormat:
    """For one that `is_model_socket`."""
    dialect = _socket_dialect(handshake)
    assert dialect
    assert dialect.socket
    return dialect.socket


def is_side_call(method: str, path: str) -> bool:
    routes = _SIDE_CALLS.get(method)
    return routes is not None and routes.search(path) is not None


def readable_name(name: str) -> str:
    """The name of a tool or a model is someone else's text, and appears in notes and headers."""
    return _NOT_IN_A_NAME.sub("_", name[:_LONGEST_NAME])


def _is_common_side_call(request: Request, declared: bool) -> bool:
    for dialect, routes in _COMMON_SIDE_CALLS.items():
        if request.method in routes and routes[request.method].search(request.path):
            return declared or dialect.is_meant_by(request)
    return False


def _dialect_at(path: str) -> Dialect | None:
    if _ANY_ROUTE.search(path):
        for dialect in DIALECTS:
            if dialect.serves(path):
                return dialect
    return None


def _socket_dialect(request: Request) -> Dialect | None:
    is_upgrade = request.headers.get("Upgrade", "").lower() == "websocket"
    dialect = _dialect_at(request.path) if is_upgrade else None
    return dialect if dialect and dialect.socket else None
