"""Claude Code's transcripts: a line for each content block, in the shapes of the Messages API."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from headway_proxy.protocols.llm.apis.anthropic import anthropic_usage, read_blocks
from headway_proxy.protocols.llm.base import Role, Usage
from headway_proxy.protocols.llm.parsing import Object, as_object, as_text
from headway_proxy.scan.formats.base import (
    UNCOUNTED,
    Item,
    Session,
    Unread,
    counts_in,
    time_of,
    unknown_parts,
)

AGENT = "Claude Code"

_ROLES = {"user": Role.USER, "assistant": Role.MODEL}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# These hold no call, or only a copy of one.
_OTHER_LINES = (
    *("system", "attachment", "progress", "summary", "queue-operation", "api-request-blob"),
    *("file-history-snapshot", "file-history-delta", "attribution-snapshot"),
    *("result", "stream_event", "rate_limit_event", "tool_progress", "call-started"),
)
# Most releases add a kind of line about the session, such as its title. Those have none of these fields.
_OF_A_TURN = {"uuid", "message", "content", "usage", "input", "arguments", "payload", "data"}
_BLOCKS = ("text", "thinking", "image", "document", "search_result", "tool_use", "tool_result", "fallback")


def recognises(record: Object) -> bool:
    is_a_message = as_text(record.get("type")) in _ROLES and isinstance(record.get("message"), dict)
    return is_a_message or ("type" in record and ("sessionId" in record or "leafUuid" in record))


def read(records: Iterable[Object], path: Path) -> Iterator[Item | Unread]:
    seen: set[int] = set()
    chains: dict[str, str] = {}  # By a line's uuid: the sub-agent that it belongs to.
    for record in records:
        uuid, stamp = as_text(record.get("uuid")), as_text(record.get("timestamp"))
        helper = as_text(record.get("agentId") or record.get("parent_tool_use_id"))
        if record.get("isSidechain") and not helper:
            # Older versions mix sub-agents into their parent's file, and tell them apart only by ancestry.
            parent = record.get("parentUuid") or record.get("logicalParentUuid")
            helper = chains[uuid] = chains.get(as_text(parent)) or uuid
        role, message = _ROLES.get(as_text(record.get("type"))), as_object(record.get("message"))
        if not (role and message):
            is_about_the_session = "sessionId" in record and _OF_A_TURN.isdisjoint(record)
            if not (is_about_the_session or record.get("type") in _OTHER_LINES):
                yield Unread(record.get("type"))
            continue
        if record.get("isApiErrorMessage"):
            continue
        if uuid and hash((uuid, stamp)) in seen:  # A resumed session may write its history again.
            continue
        seen.add(hash((uuid, stamp)))
        name = as_text(record.get("sessionId") or record.get("session_id")) or path.stem
        project = as_text(record.get("cwd"))
        yield from unknown_parts(message.get("content"), lambda kind: kind.endswith(_BLOCKS))
        yield Item(
            Session(f"{name}/{helper}", AGENT, project, name) if helper else Session(name, AGENT, project),
            time_of(stamp),
            read_blocks(role, message.get("content")),
            as_text(message.get("id")) + as_text(record.get("requestId") or record.get("requestRef")),
            as_text(message.get("model")),
            _usage_in(message) if role is Role.MODEL else None,
            origin=stamp,
            restarts=bool(record.get("isCompactSummary")),
        )


def _usage_in(message: Object) -> Usage | None:
    usage = as_object(message.get("usage"))
    counts = counts_in(usage, *_COUNTS)
    if any(map(math.isnan, counts)):
        return UNCOUNTED
    return anthropic_usage(usage | dict(zip(_COUNTS, counts, strict=True)))
