"""opencode's messages and their parts: in SQLite, in an export, or a file each in an older storage folder."""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from headway_proxy.protocols.llm.base import Message, Role, ToolCall, ToolResult, Usage
from headway_proxy.protocols.llm.parsing import Object, as_object, as_objects, as_text, attachment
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

AGENT = "opencode"

_PARTS = (
    *("text", "tool", "step-start", "step-finish", "reasoning", "file"),
    *("snapshot", "patch", "agent", "retry", "compaction", "subtask"),
)


def recognises(record: Object) -> bool:
    is_stored = "id" in record and ("sessionID" in record or ("projectID" in record and "time" in record))
    return is_stored or ("messages" in record and "id" in as_object(record.get("info")))


def read(records: Iterable[Object], path: Path) -> Iterator[Item | Unread]:
    for record in records:
        if "messages" in record:
            session = _session_of(as_object(record.get("info")))
            for message in as_objects(record["messages"]):
                yield from _items(session, as_object(message.get("info")), as_objects(message.get("parts")))
        elif "sessionID" not in record:  # A stored message or part is read with its session.
            storage = path.absolute().parent.parent.parent
            for name, info in _stored(storage / "message" / path.stem):
                parts = [part for _, part in _stored(storage / "part" / name)]
                yield from _items(_session_of(record), info, parts)


def read_database(database: sqlite3.Connection) -> Iterator[Item | Unread]:
    sessions = "SELECT id, parent_id AS parentID, directory FROM session ORDER BY time_created"
    messages = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
    for session in map(_session_of, map(dict, database.execute(sessions))):
        for name, info in database.execute(messages, [session.id]):
            parts = database.execute("SELECT data FROM part WHERE message_id = ? ORDER BY id", [name])
            yield from _items(session, object_in(info), [object_in(data) for (data,) in parts])


def _stored(folder: Path) -> Iterator[tuple[str, Object]]:
    """Ids sort by time."""
    return (
        (file.stem, object_in(file.read_bytes())) for file in sorted(folder.glob("*.json")) if file.is_file()
    )


def _session_of(info: Object) -> Session:
    return Session(
        as_text(info.get("id")), AGENT, as_text(info.get("directory")), as_text(info.get("parentID"))
    )


def _items(session: Session, info: Object, parts: list[Object]) -> Iterator[Item | Unread]:
    yield from unknown_parts(parts, _PARTS.__contains__)
    if info.get("role") not in ("user", "assistant"):
        yield Unread(info.get("role"))
        return
    times = as_object(info.get("time"))
    created = time_of(times.get("created"))
    if info.get("role") == "user":
        yield Item(session, created, Message(Role.USER, _text_of(parts)))
        return
    # Older versions keep all of a task's requests in one message.
    steps: list[list[Object]] = [[]]
    for part in parts:
        if part.get("type") == "step-start" and steps[-1]:
            steps.append([])
        steps[-1].append(part)
    model, origin = as_text(info.get("modelID")), str(created or "")
    for number, step in enumerate(steps):
        tools = [(part, as_object(part.get("state"))) for part in step if part.get("type") == "tool"]
        calls = [
            ToolCall(as_text(part.get("callID")), as_text(part.get("tool")), state.get("input") or {})
            for part, state in tools
        ]
        starts = (time_of(as_object(state.get("time")).get("start")) for _, state in tools)
        at = min(filter(None, starts), default=time_of(times.get("completed")) or created)
        finish = next((part for part in step if part.get("type") == "step-finish"), None)
        usage = _usage_in(finish or (info if len(steps) == 1 else {}))
        said = Message(Role.MODEL, _text_of(step), calls)
        is_answer = finish or calls or said.text or len(steps) == 1
        yield Item(session, at, said, f"{created} {at} {number}", model, usage if is_answer else None, origin)
        for call, (_, state) in zip(calls, tools, strict=True):
            if state.get("status") in ("completed", "error"):
                ended = time_of(as_object(state.get("time")).get("end"))
                yield Item(session, ended, result_message(_result_of(call, state)))
    if info.get("summary"):
        yield Item(session, created, restarts=True)


def _result_of(call: ToolCall, state: Object) -> ToolResult:
    files = (attachment(file.get("url")) for file in as_objects(state.get("attachments")))
    text = "\n".join([as_text(state.get("output") or state.get("error")), *files])
    return ToolResult(call.id, text, call.name, state["status"] == "error" or None)


def _text_of(parts: list[Object]) -> str:
    texts = (part.get("text") for part in parts if part.get("type") == "text" and not part.get("ignored"))
    return "\n".join(map(as_text, texts))


def _usage_in(holder: Object) -> Usage:
    tokens = as_object(holder.get("tokens"))
    fresh, output, reasoning, total = counts_in(tokens, "input", "output", "reasoning", "total")
    read, written = counts_in(tokens.get("cache"), "read", "write", needed=0)
    prompt = fresh + read + written
    # Versions differ on whether `output` includes the reasoning.
    output += 0 if total == prompt + output else reasoning
    return usage_of(prompt, output, read, written, holder.get("cost"))
