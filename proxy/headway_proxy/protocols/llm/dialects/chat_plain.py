"""The short way to read a message of Chat Completions, for the shapes that nearly all have."""

import msgspec
from msgspec import Raw, Struct

from headway_proxy.protocols.llm.base import Message, Role, ToolCall, ToolResult
from headway_proxy.protocols.llm.dialects.openai_parts import ROLES
from headway_proxy.protocols.llm.dialects.values import parsed_arguments

_USER, _MODEL = Role.USER, Role.MODEL  # Bound once, since looking up a member of an enum is slow.


class _Function(Struct, gc=False):
    name: str
    arguments: str


class _Call(Struct, gc=False):
    id: str
    function: _Function


class _Plain(Struct, gc=False):
    role: str
    content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str = ""
    name: str = ""
    function_call: None = None
    refusal: None = None
    audio: None = None


_decode = msgspec.json.Decoder(_Plain).decode


def read_plain(raw: Raw) -> Message | None:
    """What `read_message` would give. None for any other shape."""
    try:
        item = _decode(raw)
    except (ValueError, RecursionError):
        return None
    role, text = item.role, item.content or ""
    if role == "tool":
        return Message(_USER, results=(ToolResult(item.tool_call_id, text, item.name),))
    if role == "assistant":
        calls = [
            ToolCall(call.id, call.function.name, parsed_arguments(call.function.arguments))
            for call in item.tool_calls or ()
        ]
        return Message(_MODEL, text, tuple(calls))
    return Message(ROLES[role], text) if role in ROLES else None
