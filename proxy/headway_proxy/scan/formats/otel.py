"""OpenTelemetry GenAI spans, as OTLP's JSON or as the Python SDK's console exporter prints them.

Spans are written as they end, children first and traces mixed. A temporary database puts them in order, so
that a large file is not held in memory.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from hashlib import blake2b
from itertools import groupby
from pathlib import Path

import msgspec
from msgspec import Struct

from headway_proxy.protocols.llm.base import Message, Role, ToolCall, ToolResult
from headway_proxy.protocols.llm.history import identity_of
from headway_proxy.protocols.llm.parsing import (
    Object,
    as_object,
    as_objects,
    as_text,
    attachment,
    parsed_arguments,
    written,
)
from headway_proxy.scan.formats.base import (
    Item,
    Session,
    Unread,
    UnusableLogError,
    counts_in,
    result_message,
    time_of,
    usage_of,
)

_AGENT, _TOOL = "invoke_agent", "execute_tool"
_CHATS = ("chat", "generate_content", "text_completion")
_OTHER_OPERATIONS = ("create_agent", "invoke_workflow", "retrieval")  # They hold no call of their own.
_ROLES = {"assistant": Role.MODEL, "user": Role.USER, "tool": Role.USER}
_COUNTS = ("input_tokens", "output_tokens", "cache_read.input_tokens", "cache_creation.input_tokens")
_DEEPEST = 256  # Ancestors of a span.
_NO_CONTENT = (
    "its spans hold no GenAI messages or tool results; record them with"
    " OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
)


class _Span(Struct, frozen=True):
    trace: str
    id: str
    parent: str
    started: float | None
    ended: float | None
    has_failed: bool
    attributes: Object  # With its resource's.

    def get(self, name: str) -> object:
        return self.attributes.get(f"gen_ai.{name}")

    @property
    def has_content(self) -> bool:
        return bool(self.get("input.messages")) or self.get("tool.call.result") is not None


class _Node(Struct, frozen=True):
    parent: str
    operation: str
    conversation: str


def recognises(record: Object) -> bool:
    return "resourceSpans" in record or "trace_id" in as_object(record.get("context"))


def read(records: Iterable[Object], path: Path) -> Iterator[Item | Unread]:
    with closing(sqlite3.connect("")) as database:
        database.execute(
            "CREATE TABLE spans (trace, id, parent, operation, conversation, started, tells, content)"
        )
        database.execute("CREATE UNIQUE INDEX once ON spans (trace, id)")  # An exporter may send one twice.
        database.execute("CREATE TABLE places (span, session, parent)")
        spans = (span for record in records for span in _spans_in(record))
        database.executemany(
            "INSERT OR IGNORE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?)", map(_row_of, spans)
        )
        if not database.execute("SELECT 1 FROM spans WHERE tells").fetchone():
            raise UnusableLogError(_NO_CONTENT)
        others = database.execute("SELECT operation FROM spans WHERE content IS NULL AND operation != ''")
        yield from (Unread(operation) for (operation,) in others if operation not in _OTHER_OPERATIONS)
        nodes = database.execute(
            "SELECT trace, rowid, id, parent, operation, conversation FROM spans ORDER BY 1"
        )
        for trace, rows in groupby(nodes, lambda row: row[0]):
            database.executemany("INSERT INTO places VALUES (?, ?, ?)", _places(trace, list(rows)))
        ordered = database.execute(
            "SELECT session, places.parent, span FROM places JOIN spans ON spans.rowid = span"
            " ORDER BY min(started) OVER (PARTITION BY session), session, started, span"
        )
        for (name, parent), rows in groupby(ordered, lambda row: row[:2]):
            contents = (
                database.execute("SELECT content FROM spans WHERE rowid = ?", row[2:]) for row in rows
            )
            spans = (msgspec.json.decode(content.fetchone()[0], type=_Span) for content in contents)
            yield from _read_session(spans, name, parent)


def _spans_in(record: Object) -> Iterator[_Span]:
    if context := as_object(record.get("context")):
        yield _Span(
            as_text(context.get("trace_id")),
            as_text(context.get("span_id")),
            as_text(record.get("parent_id")),
            time_of(record.get("start_time")),
            time_of(record.get("end_time")),
            as_object(record.get("status")).get("status_code") == "ERROR",
            as_object(as_object(record.get("resource")).get("attributes"))
            | as_object(record.get("attributes")),
        )
    for batch in as_objects(record.get("resourceSpans")):
        resource = _attributes(as_object(batch.get("resource")).get("attributes"))
        for scope in as_objects(batch.get("scopeSpans")):
            for span in as_objects(scope.get("spans")):
                yield _Span(
                    as_text(span.get("traceId")),
                    as_text(span.get("spanId")),
                    as_text(span.get("parentSpanId")),
                    time_of(span.get("startTimeUnixNano")),
                    time_of(span.get("endTimeUnixNano")),
                    as_object(span.get("status")).get("code") in (2, "STATUS_CODE_ERROR"),
                    resource | _attributes(span.get("attributes")),
                )


def _attributes(pairs: object) -> Object:
    return {as_text(pair.get("key")): _value(pair.get("value")) for pair in as_objects(pairs)}


def _value(typed: object) -> object:
    kind, value = next(iter(as_object(typed).items()), ("", None))
    if kind == "arrayValue":
        return [_value(each) for each in as_objects(as_object(value).get("values"))]
    if kind == "kvlistValue":
        return _attributes(as_object(value).get("values"))
    return value


def _row_of(span: _Span) -> tuple[object, ...]:
    operation = as_text(span.get("operation.name")) or (_TOOL if span.get("tool.name") else "")
    conversation = as_text(span.get("conversation.id"))
    if not operation and span.get("request.model"):
        operation = "unnamed"
    if operation in _CHATS and not (conversation or span.parent):
        # Each request is a trace of its own, so only its history ties it to the others.
        history = _messages(span, "input") + _messages(span, "output")
        reply = next((index for index, each in enumerate(history) if each.role is Role.MODEL), -1)
        opening = [identity_of(each) for each in history[: reply + 1] if each.role is not Role.SYSTEM]
        conversation = blake2b(repr(opening).encode(), digest_size=16).hexdigest() if opening else ""
    content = msgspec.json.encode(span) if operation in (*_CHATS, _AGENT, _TOOL) else None
    return (
        span.trace,
        span.id or None,
        span.parent,
        operation,
        conversation,
        span.started,
        span.has_content,
        content,
    )


def _places(trace: str, rows: list[tuple[str, int, str, str, str, str]]) -> Iterator[tuple[int, str, str]]:
    """Each GenAI span's row, session and parent session. What an agent or a tool starts is a sub-agent."""
    tree = {
        name: _Node(parent, operation, conversation) for _, _, name, parent, operation, conversation in rows
    }

    def ancestors(name: str) -> Iterator[str]:
        for _ in range(_DEEPEST):
            if (name := tree[name].parent) not in tree:
                return
            yield name

    def owners(name: str) -> list[str]:
        return [each for each in ancestors(name) if tree[each].operation in (_AGENT, _TOOL)]

    agents = [name for name, node in tree.items() if node.operation == _AGENT and not owners(name)]
    for _, row, name, _, operation, _ in rows:
        if operation in (*_CHATS, _AGENT, _TOOL):
            stated = (tree[each].conversation for each in (name, *ancestors(name)))
            whole = next(filter(None, stated), trace)
            above = [name] * (operation == _AGENT) + owners(name)
            is_own = not above or agents == above[:1]
            yield (row, whole, "") if is_own else (row, f"{whole}/{above[0]}", whole)


def _read_session(spans: Iterable[_Span], name: str, parent: str) -> Iterator[Item | Unread]:
    """Tool spans may repeat what the messages hold, or be all that there is."""
    session, asked = None, set[str]()
    answer, has_content = "", False
    answered: float | None = None  # When its first tool ended. Those that start sooner were called with it.
    for span in spans:
        agent = as_text(span.get("agent.name") or span.attributes.get("service.name")) or "OpenTelemetry"
        session = session or Session(name, agent, parent=parent)
        operation, has_content = span.get("operation.name"), has_content or span.has_content
        if operation == _AGENT:  # Its usage is the sum of its children's.
            texts = (each.text for each in _messages(span, "input") if each.role is Role.USER)
            yield Item(session, span.started, Message(Role.USER, next(texts, "")), restarts=True)
        elif operation in _CHATS:
            history, said = (
                _messages(span, "input"),
                next(iter(_messages(span, "output")), Message(Role.MODEL)),
            )
            known = max(
                (index + 1 for index, each in enumerate(history) if each.role is Role.MODEL), default=0
            )
            yield Item(session, span.started, restarts=bool(history) and not known)
            yield from (Item(session, span.started, each) for each in history[known:])
            answer, answered, asked = span.id, None, {call.name for call in said.calls}
            model = as_text(span.get("response.model") or span.get("request.model"))
            names = (f"gen_ai.usage.{count}" for count in _COUNTS)
            usage = usage_of(*counts_in(span.attributes, *names, needed=0 if span.has_failed else 2))
            yield Item(
                session, span.ended, Message(Role.SYSTEM) if span.has_failed else said, answer, model, usage
            )
        else:
            arguments = parsed_arguments(span.get("tool.call.arguments"))
            call = ToolCall(as_text(span.get("tool.call.id")), as_text(span.get("tool.name")), arguments)
            if call.name not in asked:
                if answered is None or (span.started or answered) >= answered:
                    answer = answer if answer and answered is None else span.id
                    answered = span.ended or 0.0
                yield Item(session, span.started, Message(Role.MODEL, calls=[call]), answer)
            yield from (Item(session, span.ended, result_message(each)) for each in _results_of(call, span))
    if answer and not has_content:
        yield Unread("trace_without_content")


def _results_of(call: ToolCall, span: _Span) -> list[ToolResult]:
    """Nothing unless content was recorded, since calls that are known only by name all look alike."""
    result, error = span.get("tool.call.result"), as_text(span.attributes.get("error.type"))
    has_failed = span.has_failed or bool(error)
    if result is None and not (has_failed and span.get("tool.call.arguments") is not None):
        return []
    return [ToolResult(call.id, written(result) or error, call.name, has_failed or None)]


def _messages(span: _Span, side: str) -> list[Message]:
    return [_read_message(each) for each in as_objects(parsed_arguments(span.get(f"{side}.messages")))]


def _read_message(message: Object) -> Message:
    texts, calls, results = [], [], []
    for part in as_objects(message.get("parts")):
        kind, name = part.get("type"), as_text(part.get("id"))
        if kind == "tool_call":
            calls.append(ToolCall(name, as_text(part.get("name")), parsed_arguments(part.get("arguments"))))
        elif kind == "tool_call_response":
            results.append(ToolResult(name, written(part.get("response", part.get("result")))))
        elif kind in ("text", "blob", "file", "uri"):
            texts.append(as_text(part.get("content")) if kind == "text" else attachment(part))
    return Message(_ROLES.get(as_text(message.get("role")), Role.SYSTEM), "\n".join(texts), calls, results)
