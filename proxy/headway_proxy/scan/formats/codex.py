"""Codex's rollouts: the items of the Responses API, among events of Codex's own."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from headway_proxy.protocols.llm.apis.responses.items import SETTINGS, read_item
from headway_proxy.protocols.llm.base import Usage
from headway_proxy.protocols.llm.parsing import Object, as_count, as_object, as_text
from headway_proxy.scan.formats.base import Item, Session, Unread, counts_in, time_of, usage_of

AGENT = "Codex"

_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_INSTRUCTIONS = "# AGENTS.md instructions"  # Sent as a user's message, before the task.
# These hold no call, or only a copy of one.
_OTHER_LINES = (
    *("event_msg", "world_state", "retained_context", "security_risk_score", "realtime_item"),
    *("inter_agent_communication", "inter_agent_communication_metadata"),
)
_OTHER_ITEMS = (
    *("message", "agent_message", "reasoning", "ghost_snapshot", "other"),
    *("compaction", "compaction_summary", "context_compaction", *SETTINGS),
)


def recognises(record: Object) -> bool:
    return record.get("type") in ("session_meta", "response_item", "turn_context") and "payload" in record


def read(records: Iterable[Object], path: Path) -> Iterator[Item | Unread]:
    session, meta = Session(path.stem, AGENT), Object()
    family = model = ""
    meter = _Meter()
    for record in records:
        kind, payload = record.get("type"), as_object(record.get("payload"))
        at, usage = time_of(record.get("timestamp")), meter.usage_in(kind, payload)
        if kind == "session_meta":
            # A fork copies its ancestors' lines with new times, these too. So the last names the oldest.
            family = as_text(payload.get("forked_from_id") or payload.get("id"))
            if not meta:
                session, meta = _session_of(payload, path), payload
        elif kind == "turn_context":
            model = as_text(payload.get("model")) or model
        elif as_count(record.get("ordinal")) < as_count(meta.get("subagent_history_start_ordinal")):
            continue  # It is the parent's.
        elif kind == "response_item":
            yield from _items(payload, Item(session, at, origin=family))
        elif kind == "compacted":
            yield Item(session, at, restarts=True)
        elif usage:
            yield Item(session, at, model=as_text(payload.get("model")) or model, usage=usage)
        elif kind not in _OTHER_LINES:
            yield Unread(kind)


def _items(payload: Object, empty: Item) -> Iterator[Item | Unread]:
    message = read_item(payload)
    if message.calls or message.results or (message.text and not message.text.startswith(_INSTRUCTIONS)):
        yield replace(empty, message=message)
    elif payload.get("type") not in _OTHER_ITEMS:
        yield Unread(payload.get("type"))


def _session_of(meta: Object, path: Path) -> Session:
    spawn = as_object(as_object(as_object(meta.get("source")).get("subagent")).get("thread_spawn"))
    parent = as_text(meta.get("parent_thread_id") or spawn.get("parent_thread_id"))
    return Session(as_text(meta.get("id")) or path.stem, AGENT, as_text(meta.get("cwd")), parent)


class _Meter:
    """Each request's usage once. Newer versions record it; older ones only repeat it in an event."""

    def __init__(self) -> None:
        self._has_records, self._info = False, Object()

    def usage_in(self, kind: object, payload: Object) -> Usage | None:
        if kind == "token_usage_record":
            self._has_records = True
            return usage_of(*counts_in(payload.get("usage"), *_COUNTS))
        info = as_object(payload.get("info"))
        if self._has_records or payload.get("type") != "token_count" or not info:
            return None
        earlier, self._info = self._info, info
        before = counts_in(earlier.get("total_token_usage"), *_COUNTS, needed=2 * bool(earlier))
        total = counts_in(info.get("total_token_usage"), *_COUNTS)
        if info == earlier or (sum(total) > 0 and before == total):
            return None
        added = [max(now - then, 0) for now, then in zip(total, before, strict=True)]
        last = info.get("last_token_usage")
        return usage_of(*(counts_in(last, *_COUNTS) if last else added))
