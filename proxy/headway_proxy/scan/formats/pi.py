"""pi's sessions. OpenClaw writes the same entries, to files or to SQLite."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.llm.base import Message, Role, ToolCall, ToolResult, Usage
from headway_proxy.protocols.llm.parsing import (
    Object,
    as_object,
    as_objects,
    as_text,
    attachment,
    parsed_arguments,
)
from headway_proxy.protocols.messages import Body
from headway_proxy.scan.formats.base import (
    Item,
    Session,
    Unread,
    counts_in,
    object_in,
    result_message,
    time_of,
    unknown_parts,
    usage_of,
)

AGENT, OPENCLAW = "pi", "OpenClaw"

_LARGEST_ENTRY = 4 << 20  # Bytes. OpenClaw compresses none that is larger.
# Of these, only a usage matters.
_OTHER_ENTRIES = (
    *("usage", "compaction", "model_change", "thinking_level_change"),
    *("custom", "label", "leaf", "session_info", "context_edit"),
)
_ROLES = (
    *("user", "assistant", "toolResult", "system", "bashExecution"),
    *("custom", "hookMessage", "branchSummary", "compactionSummary"),
)
_PARTS = ("text", "image", "thinking", "toolCall")


def recognises(record: Object) -> bool:
    return record.get("type") == "session" and "id" in record


def read(records: Iterable[Object], path: Path) -> Iterator[Item | Unread]:
    agent = OPENCLAW if ".openclaw" in path.absolute().parts else AGENT
    return _read_entries(records, Session(path.stem, agent))


def read_database(database: sqlite3.Connection) -> Iterator[Item | Unread]:
    rows = database.execute("SELECT * FROM transcript_events ORDER BY session_id, seq")
    for name, events in groupby(map(dict, rows), lambda row: row["session_id"]):
        yield from _read_entries(map(_entry_in, events), Session(str(name), OPENCLAW))


def _entry_in(row: Object) -> Object:
    packed = row.get("event_zstd")
    if isinstance(packed, bytes):
        return object_in(decoded(Body(packed), "zstd", _LARGEST_ENTRY).data)
    return object_in(row.get("event_json"))


def _read_entries(entries: Iterable[Object], session: Session) -> Iterator[Item | Unread]:
    model = ""
    for entry in entries:
        kind, at = entry.get("type"), time_of(entry.get("timestamp"))
        if entry.get("usage"):  # Spend that is no answer's, as on a summary or on keeping a cache warm.
            yield Item(session, at, model=as_text(entry.get("model")) or model, usage=_usage_in(entry))
        if kind == "session":
            session = Session(
                as_text(entry.get("id")) or session.id, session.agent, as_text(entry.get("cwd"))
            )
        elif kind == "custom_message":
            yield Item(session, at, Message(Role.USER, _text_of(entry.get("content"))))
        elif kind in ("reset", "branch_summary"):  # A compaction keeps the latest turns, so it is no restart.
            yield Item(session, at, restarts=True)
        elif kind == "message":
            message, name = as_object(entry.get("message")), as_text(entry.get("id"))
            role, model = message.get("role"), as_text(message.get("model")) or model
            usage = _usage_in(message) if role == "assistant" or message.get("usage") else None
            yield from unknown_parts(message.get("content"), _PARTS.__contains__)
            if role in _ROLES:
                yield Item(session, at, _read_message(message), name, model, usage, f"{name} {at}")
            else:
                yield Unread(role)
        elif kind not in _OTHER_ENTRIES:
            yield Unread(kind)


def _read_message(message: Object) -> Message:
    role, content = message.get("role"), message.get("content")
    if role == "toolResult":
        name, is_error = as_text(message.get("toolName")), bool(message.get("isError"))
        return result_message(
            ToolResult(as_text(message.get("toolCallId")), _text_of(content), name, is_error)
        )
    if role != "assistant":
        return Message(Role.USER, _text_of(content)) if role == "user" else Message(Role.SYSTEM)
    if message.get("stopReason") in ("error", "aborted"):  # It is left out of the model's history.
        return Message(Role.SYSTEM)
    calls = [
        ToolCall(as_text(part.get("id")), as_text(part.get("name")), parsed_arguments(part.get("arguments")))
        for part in as_objects(content)
        if part.get("type") == "toolCall"
    ]
    return Message(Role.MODEL, _text_of(content), calls)


def _text_of(content: object) -> str:
    texts = (
        attachment(part.get("data")) if part.get("type") == "image" else as_text(part.get("text"))
        for part in as_objects(content)
    )
    return as_text(content) or "\n".join(filter(None, texts))


def _usage_in(message: Object) -> Usage:
    usage = as_object(message.get("usage"))
    fresh, output, read, written = counts_in(usage, "input", "output", "cacheRead", "cacheWrite")
    cost = as_object(usage.get("cost")).get("total")
    return usage_of(fresh + read + written, output, read, written, cost)
