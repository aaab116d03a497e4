"""Gemini CLI's chats: one document, or a line for each message, which is written again as it changes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path

from headway_proxy.protocols.llm.apis.gemini import read_parts
from headway_proxy.protocols.llm.base import Message, Role, ToolCall
from headway_proxy.protocols.llm.parsing import Object, as_objects, as_text
from headway_proxy.scan.formats.base import Item, Session, Unread, counts_in, time_of, usage_of

AGENT = "Gemini CLI"

_TOGETHER = 0.1  # Seconds. The calls of one answer are stamped together, once all have ended.


def recognises(record: Object) -> bool:
    return "sessionId" in record and ("projectHash" in record or "startTime" in record)


def read(records: Iterable[Object], path: Path) -> Iterator[Item | Unread]:
    records = iter(records)
    head = next(records)
    parent = path.parent.name if head.get("kind") == "subagent" else ""
    session = Session(as_text(head.get("sessionId")) or path.stem, AGENT, _project_of(path), parent)
    seen: set[str] = set()
    messages = (
        record
        for record in chain(as_objects(head.get("messages")), records)
        if record.get("type") not in ("info", "warning", "error")  # The model never sees those.
        if record.keys() & {"type", "id", "messages"}  # Other lines change the chat's settings.
    )
    for name, versions in groupby(enumerate(messages), lambda pair: as_text(pair[1].get("id")) or pair[0]):
        message = Object()
        for _, version in versions:
            message |= version
        if message.get("type") not in ("user", "gemini"):
            yield Unread(message.get("type"))
        elif str(name) not in seen:
            seen.add(str(name))
            yield from _items(session, str(name), message)


def _items(session: Session, name: str, message: Object) -> Iterator[Item]:
    at, content = time_of(message.get("timestamp")), _parts(message.get("content"))
    if message["type"] == "user":
        yield Item(session, at, read_parts(Role.USER, content))
        return
    prompt, output, for_tools, thoughts, cached = counts_in(
        message.get("tokens"), "input", "output", "tool", "thoughts", "cached"
    )
    usage, model = usage_of(prompt + for_tools, output + thoughts, cached), as_text(message.get("model"))
    origin = as_text(message.get("timestamp"))
    yield Item(
        session, at, Message(Role.MODEL, read_parts(Role.MODEL, content).text), name, model, usage, origin
    )
    for number, batch in enumerate(_batches(as_objects(message.get("toolCalls")))):
        ended = time_of(batch[-1].get("timestamp"))
        calls = [ToolCall(as_text(c.get("id")), as_text(c.get("name")), c.get("args") or {}) for c in batch]
        answer = f"{name} {number}" if number else name
        yield Item(session, ended if number else at, Message(Role.MODEL, calls=calls), answer, origin=origin)
        results = read_parts(
            Role.USER, [part for call in batch for part in _parts(call.get("result"))]
        ).results
        yield Item(session, ended, Message(Role.USER, results=results))


def _batches(calls: list[Object]) -> list[list[Object]]:
    """Older versions add an answer's calls to the message before, if it has no text of its own."""
    batches: list[list[Object]] = []
    latest = 0.0
    for call in calls:
        at = time_of(call.get("timestamp")) or latest
        if not batches or at - latest > _TOGETHER:
            batches.append([])
        batches[-1].append(call)
        latest = at
    return batches


def _parts(content: object) -> list[Object]:
    listed = content if isinstance(content, list) else [content]
    return as_objects([{"text": part} if isinstance(part, str) else part for part in listed])


def _project_of(path: Path) -> str:
    """Chats lie below a folder that is named after the project, or after a hash of its path."""
    folder = next((each.parent for each in path.absolute().parents if each.name == "chats"), None)
    with suppress(OSError):
        if folder and (marker := folder / ".project_root").is_file():
            return marker.read_text("utf-8", "replace").strip()
    return ""
