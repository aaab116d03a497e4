"""Requests that a provider bills and that hold no conversation, such as embeddings, and their usage."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from headway_proxy.protocols.llm.apis import DIALECTS
from headway_proxy.protocols.llm.base import Completion, Ending, UnreadableError, Usage
from headway_proxy.protocols.llm.calls import is_model_socket, readable_name
from headway_proxy.protocols.llm.dialect import API_ROOT
from headway_proxy.protocols.llm.estimates import BYTES_PER_TOKEN
from headway_proxy.protocols.llm.parsing import Object, as_count, as_object, as_text, decoded, members
from headway_proxy.protocols.messages import Request


class Kind(Enum):
    EMBEDDINGS = auto()
    COMPACTION = auto()
    FETCH = auto()  # Of a stored response, which is charged if it was made in the background.
    COMPLETIONS = auto()  # The legacy API.
    MEDIA = auto()  # Images and audio. Only some of their models are billed by the token.
    SOCKET = auto()  # A realtime session, whose messages are not read.
    UNKNOWN = auto()  # Any other work on a provider's upstream.
    POSSIBLE = auto()  # It names a model, as a car dealer's API may. Only usage in its answer makes it sure.


def _any_of(routes: Iterable[str]) -> str:
    return "|".join(dict.fromkeys(filter(None, routes)))


_SIDE_CALLS = {
    Kind.EMBEDDINGS: _any_of(dialect.embeddings_route for dialect in DIALECTS),
    Kind.COMPACTION: _any_of(re.escape(dialect.compaction_path) for dialect in DIALECTS),
    Kind.FETCH: _any_of(dialect.fetch_route for dialect in DIALECTS),
}
# From here on, the routes are those of APIs that hold no conversation, and so have no dialect.
_TOOL_CALLS = {
    Kind.COMPLETIONS: rf"{API_ROOT}(?:/deployments/[^/]+|/fim)?/completions",
    Kind.MEDIA: rf"{API_ROOT}(?:/deployments/[^/]+)?"
    r"/(?:images/(?:generations|edits|variations)|audio/(?:speech|transcriptions|translations))",
}
_SIDE_CALL, _TOOL_CALL = (
    re.compile("(?:{})/?$".format("|".join(f"(?P<{kind.name}>{route})" for kind, route in routes.items())))
    for routes in (_SIDE_CALLS, _TOOL_CALLS)
)
_REALTIME = re.compile(rf"{API_ROOT}/realtime|BidiGenerate")
# Work whose model is named in a file, or was named earlier.
_JOBS = re.compile(r"/(?:batches|runs|fine_tuning/jobs|videos|realtime/calls)/?$")
_FREE = re.compile(
    r"(?:tokenize|count[-_]?tokens|/api/(?:show|pull|push|create)|/assistants|/client_secrets)/?$"
)
_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/([^/:]+)[/:]")
_MODEL_IN_BODY = re.compile(rb'"model"(?:\s*:\s*"|\r\n\r\n)([^"\r\\]{1,256})')  # JSON, or a form's field.
_READ = frozenset({"id", "model", "modelVersion", "status", "error", "usage"}).union(
    *(dialect.usage_members for dialect in DIALECTS)
)
_MOST_EVENTS_READ = 4  # From the end of a stream.
_LONGEST_GUESS = 4096  # Tokens. A longer answer of an unknown shape is more likely data than writing.


class OtherCall(Struct, frozen=True):
    request: Request
    kind: Kind
    model: str = ""

    @property
    def name(self) -> str:
        """For one that is no tool call, as in "embeddings text-embedding-3-small"."""
        return f"{self.kind.name.lower()} {readable_name(self.model)}".rstrip()


def read_side_call(request: Request) -> OtherCall | None:
    """For a request that passes unjudged."""
    route = _SIDE_CALL.search(request.path)
    if route is None or request.method == "DELETE":
        return None
    kind = Kind[route.lastgroup or ""]
    return (
        OtherCall(request, kind, model_of(request))
        if kind is Kind.FETCH or request.method == "POST"
        else None
    )


def read_tool_call(request: Request, *, is_to_a_provider: bool) -> OtherCall | None:
    """For a request that is judged as plain HTTP. Nearly all are no model's, and must cost little here."""
    path = request.path
    if request.method != "POST":
        is_realtime = "Upgrade" in request.headers and (is_to_a_provider or _REALTIME.search(path))
        is_socket = is_realtime and request.headers["Upgrade"].lower() == "websocket"
        return OtherCall(request, Kind.SOCKET) if is_socket and not is_model_socket(request) else None
    if route := _TOOL_CALL.search(path):
        kind, model = Kind[route.lastgroup or ""], model_of(request)
        # A list of tasks has completions too. Only images and audio have a default model.
        return OtherCall(request, kind, model) if model or kind is Kind.MEDIA else None
    if not (is_to_a_provider or b'"model"' in request.body.data) or _FREE.search(path):
        return None
    model = model_of(request)
    if is_to_a_provider:
        return OtherCall(request, Kind.UNKNOWN, model) if model or _JOBS.search(path) else None
    return OtherCall(request, Kind.POSSIBLE, model) if model else None


def model_of(request: Request) -> str:
    data = request.body.data
    try:
        fields = members(data)
        named = as_text(decoded(fields["model"])) if "model" in fields else ""
    except UnreadableError:
        fields, named = {}, ""
    if not fields and (found := _MODEL_IN_BODY.search(data)):  # A form, or a body that was cut short.
        named = found[1].decode(errors="replace")
    return named or (unquote(in_path[1]) if (in_path := _MODEL_IN_PATH.search(request.path)) else "")


def read_answer(body: bytes, kind: Kind = Kind.UNKNOWN) -> Completion:
    """The usage in an answer of any shape: JSON, or a stream of it. The message is not read."""
    is_stream = body.startswith((b"data:", b"event:", b":")) or b"}\n{" in body[:_LONGEST_GUESS]
    lines = [line for line in body.splitlines() if line.endswith(b"}")] if is_stream else [body]
    answers = [_fields(line.removeprefix(b"data:")) for line in reversed(lines[-_MOST_EVENTS_READ:])] or [{}]
    answer, usage = next(((one, found) for one in answers if (found := _usage(one))), (answers[0], None))
    if usage and kind is Kind.MEDIA and b'"b64_json"' in body:  # Older image models do not itemise.
        usage = replace(usage, details={"output_image_tokens": usage.output_tokens, **usage.details})
    # An event holds at least one token.
    tokens = len(lines) if is_stream else min(len(body) // BYTES_PER_TOKEN, _LONGEST_GUESS) * bool(answer)
    is_pending = bool(answer.get("id")) and answer.get("status") in ("queued", "in_progress")
    return Completion(
        Ending.FAILED if answer.get("error") else Ending.FINISHED,
        id=as_text(answer.get("id")),
        model=as_text(answer.get("model") or answer.get("modelVersion")),
        usage=usage,
        streamed_characters=0 if answer.get("error") else tokens * BYTES_PER_TOKEN,
        is_pending=is_pending and (kind is Kind.FETCH or not is_stream),
    )


def usage_in_headers(headers: Mapping[str, str]) -> Usage | None:
    return next(filter(None, (dialect.usage_in_headers(headers) for dialect in DIALECTS)), None)


def _fields(data: bytes) -> Object:
    """Only those that are wanted are decoded, since vectors and images are large."""
    try:
        fields = members(data)
        fields = members(fields.get("response") or fields.get("interaction")) or fields  # An event.
        return {name: decoded(value) if name in _READ else None for name, value in fields.items()}
    except UnreadableError:
        return {}


def _usage(answer: Object) -> Usage | None:
    for dialect in DIALECTS:
        if usage := dialect.usage_in(answer):
            return usage
    # As the embedding and reranking APIs of others count.
    total = as_count(as_object(answer.get("usage")).get("total_tokens"))
    return Usage(total) if total else None
