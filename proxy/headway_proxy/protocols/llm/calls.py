"""Recognise a request to an LLM API, and rewrite one."""

import re

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict, istr

from headway_proxy.protocols.base import Unjudged
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.llm.apis import DIALECTS
from headway_proxy.protocols.llm.base import Dialect, Edits, UnreadableError
from headway_proxy.protocols.llm.history import History
from headway_proxy.protocols.llm.streams import is_event_stream
from headway_proxy.protocols.messages import Body, Reply, Request
from headway_proxy.protocols.refusals import problem_reply

_DIGEST_HEADERS = ("Content-Digest", "Repr-Digest", "Digest", "Content-MD5", "X-Content-Sha256")
_SIGNATURE_HEADERS = tuple(map(istr, ("Signature", "Signature-Input", "X-Signature", *_DIGEST_HEADERS)))
_SIGNING_SCHEMES = ("aws4-", "signature ", "hmac", "oauth ")
# Routes that an ordinary API may have too. There, only the body can show that it is an LLM's.
_COMMON_ENDINGS = ("/messages", "/responses")
_CLIENT_HEADERS = ("anthropic-version", "x-stainless-lang")
_NOT_IN_A_NAME = re.compile(r"[^\w.:/@-]", re.ASCII)
_LONGEST_NAME = 64
_TELLING_START = 4096  # Bytes of a body that could not be read.
_WRITING_METHODS = ("POST", "PUT", "PATCH")


def readable_name(name: str) -> str:
    """The name of a tool or a model is someone else's text, and appears in notes and headers."""
    return _NOT_IN_A_NAME.sub("_", name[:_LONGEST_NAME])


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
        return scheme.startswith(_SIGNING_SCHEMES) or any(map(headers.__contains__, _SIGNATURE_HEADERS))

    @property
    def is_editable(self) -> bool:
        """On a WebSocket, a rejection costs the client the history that the connection held."""
        return not (self.is_signed or is_model_socket(self.request))

    def is_streamed_as(self, content_type: str) -> bool:
        """Gemini alone streams plain JSON, and only on a route of its own."""
        return is_event_stream(content_type) or self.request.path.endswith("streamGenerateContent")

    def edited(self, edits: Edits) -> Request:
        if self.history is None or not (edits.notes or edits.wrap_up or edits.ask_usage):
            return self.request
        headers = CIMultiDict(self.request.headers)
        headers.popall("Content-Encoding", None)
        return replace(self.request, headers=headers, body=Body(self.history.prompt.rewritten(edits)))


class Llm:
    def __init__(self, limit: int) -> None:
        self._limit = limit

    def serves(self, path: str) -> bool:
        return _dialect_at(path) is not None

    def read_request(self, request: Request, *, declared: bool) -> ModelCall | Unjudged | Reply | None:
        """None if it is not for an LLM API. `declared`: its upstream is set to be one."""
        path = request.path
        if request.method == "POST":
            if dialect := _dialect_at(path):
                call = self._read(request, dialect)
                if call.history or declared or _is_surely_an_llm(request):
                    return call
        elif is_model_socket(request) and _is_codex(request):
            return _declined_upgrade()
        # Images, batches and realtime sessions cost money, so they are tool calls, which a halt refuses.
        is_free = declared and request.method not in _WRITING_METHODS and "Upgrade" not in request.headers
        return Unjudged.NOT_A_CALL if is_free or is_side_call(request.method, path) else None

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
    return request.headers.get("Upgrade", "").lower() == "websocket" and request.path.endswith("/responses")


def _dialect_at(path: str) -> Dialect | None:
    for dialect in DIALECTS:
        if dialect.serves(path):
            return dialect
    return None


def _is_surely_an_llm(request: Request) -> bool:
    has_an_sdk_header = any(name in request.headers for name in _CLIENT_HEADERS)
    if has_an_sdk_header or not request.path.rstrip("/").endswith(_COMMON_ENDINGS):
        return True
    start = request.body.data[:_TELLING_START]
    return b'"model"' in start and (b'"messages"' in start or b'"input"' in start)


def _is_codex(request: Request) -> bool:
    return any("codex" in request.headers.get(name, "").lower() for name in ("Originator", "User-Agent"))


def _declined_upgrade() -> Reply:
    """Codex falls back to HTTP on this status, where it can be given notes. The SDKs would raise."""
    detail = "Headway cannot add notes to a conversation over WebSocket. Send it as plain HTTP requests."
    return problem_reply(426, "websocket-declined", detail, proxy_error="http_request_denied")


# The providers' routes that an agent calls again and again, and that are no tool calls.

# An ordinary API may have `/models` or `/responses/7` too, so a plain word counts only directly below a
# provider's kind of root, and an id only in the provider's spelling.
_ROOT = r"(?:/v1(?:alpha|beta)?\d?|/openai)"
_GOOGLE_ROOT = r"(?:/v1(?:alpha|beta)?\d?(?:/projects/[^/]+/locations/[^/]+)?)"
_MODEL = r"(?:gpt|chatgpt|o\d|claude|gemini|gemma|text-embedding|ft:)[^/]*"
_STORED_RESPONSE = r"/responses/resp_[^/]+"
_CACHE = rf"{_GOOGLE_ROOT}/cachedContents(?:/[^/]+)?"


def _ending_in(*routes: str) -> re.Pattern[str]:
    return re.compile(f"(?:{'|'.join(routes)})/?$")


_ROUTES = {
    "GET": _ending_in(
        rf"{_ROOT}/models(?:/{_MODEL})?",
        r"/codex/models",
        r"/publishers/[^/]+/models(?:/[^/]+)?",
        rf"{_STORED_RESPONSE}(?:/input_items)?",
        r"/conversations/conv_[0-9a-f]{32,}(?:/items(?:/[^/]+)?)?",
        r"/chat/completions(?:/[^/]+(?:/messages)?)?",
        _CACHE,
    ),
    "POST": _ending_in(
        rf"{_ROOT}(?:/deployments/[^/]+)?/(?:embeddings|moderations)",
        r"/messages/count_tokens",
        r"/responses/(?:compact|input_tokens)",
        rf"{_STORED_RESPONSE}/cancel",
        r"/models/[^/]+:(?:countTokens|computeTokens|embedContent|batchEmbedContents)",
        r"/publishers/[^/]+/models/(?:[^/]*embedding[^/]*:predict|count-tokens:rawPredict)",
        _CACHE,
    ),
    "PATCH": _ending_in(_CACHE),
    "DELETE": _ending_in(_STORED_RESPONSE, _CACHE),
}


def is_side_call(method: str, path: str) -> bool:
    routes = _ROUTES.get(method)
    return routes is not None and routes.search(path) is not None
