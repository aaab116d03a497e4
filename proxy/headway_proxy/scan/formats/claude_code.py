"""Claude Code's transcripts: a line for each content block, in the shapes of the Messages API."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from headway_proxy.protocols.llm.apis.anthropic import anthropic_usage, read_blocks
from headway_proxy.protocols.llm.base import Role
from headway_proxy.protocols.llm.parsing import Object, as_object, as_text
from headway_proxy.scan.formats.base import Item, Session, time_of

AGENT = "Claude Code"

_ROLES = {"user": Role.USER, "assistant": Role.MODEL}


def recognises(record: Object) -> bool:
    is_a_message = as_text(record.get("type")) in _ROLES and isinstance(record.get("message"), dict)
    return is_a_message or ("type" in record and ("sessionId" in record or "leafUuid" in record))


def read(records: Iterable[Object], path: Path) -> Iterator[Item]:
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
        if role is None or record.get("isApiErrorMessage"):
            continue
        if uuid and hash((uuid, stamp)) in seen:  # A resumed session may write its history again.
            continue
        seen.add(hash((uuid, stamp)))
        name = as_text(record.get("sessionId") or record.get("session_id")) or path.stem
        project = as_text(record.get("cwd"))
        yield Item(
            Session(f"{name}/{helper}", AGENT, project, name) if helper else Session(name, AGENT, project),
            time_of(stamp),
            read_blocks(role, message.get("content")),
            as_text(message.get("id")) + as_text(record.get("requestId") or record.get("requestRef")),
            as_text(message.get("model")),
            anthropic_usage(as_object(message.get("usage"))),
            origin=stamp,
            restarts=bool(record.get("isCompactSummary")),
        )
