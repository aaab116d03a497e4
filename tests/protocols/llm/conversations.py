"""One short conversation as a request to each API. The history is each body's last member."""

import json

from tests.protocols.llm.wire import ANTHROPIC, ARGUMENTS, CALL, CHAT, GEMINI, INTERACTIONS, OLLAMA, RESPONSES

PATH = "/v1beta/models/m:generateContent"
_FUNCTION = {"name": CALL.name, "arguments": json.dumps(ARGUMENTS)}
_ASKED = {"role": "user", "content": "Weather?"}
_AFTER = [{"role": "assistant", "content": "It rains."}, {"role": "user", "content": "Sure?"}]
_NAMED = {"id": CALL.id, "name": CALL.name}
_CACHED = {"cache_control": {"type": "ephemeral"}}

CONVERSATIONS = {
    CHAT: {
        "model": "m",
        "tools": [{"type": "function", "function": {"name": CALL.name}}],
        "messages": [
            _ASKED,
            {"role": "assistant", "content": None, "tool_calls": [{"id": CALL.id, "function": _FUNCTION}]},
            {"role": "tool", "tool_call_id": CALL.id, "content": [{"type": "text", "text": "Rain"}]},
            *_AFTER,
        ],
    },
    RESPONSES: {
        "model": "m",
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": CALL.name}],
        "input": [
            _ASKED,
            {"type": "function_call", "id": "fc_1", "call_id": CALL.id, **_FUNCTION},
            {"type": "function_call_output", "call_id": CALL.id, "output": "Rain"},
            *_AFTER,
        ],
    },
    ANTHROPIC: {
        "model": "m",
        "system": [{"type": "text", "text": "Be brief.", **_CACHED}],
        "tools": [{"name": CALL.name}],
        "messages": [
            _ASKED,
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "sealed"},
                    {"type": "tool_use", **_NAMED, "input": ARGUMENTS},
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": CALL.id, "content": "Rain", **_CACHED}],
            },
            *_AFTER,
        ],
    },
    GEMINI: {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "tools": [{"functionDeclarations": [{"name": CALL.name}]}],
        "contents": [
            {"parts": [{"text": "Weather?"}]},
            {
                "role": "model",
                "parts": [{"function_call": _NAMED | {"args": ARGUMENTS}, "thoughtSignature": "c2Vh"}],
            },
            {"role": "user", "parts": [{"functionResponse": _NAMED | {"response": {"result": "Rain"}}}]},
            {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "It rains."}]},
            {"role": "user", "parts": [{"text": "Sure?"}]},
        ],
    },
    INTERACTIONS: {
        "model": "m",
        "tools": [{"type": "function", "name": CALL.name}],
        "input": [
            {"type": "user_input", "content": [{"type": "text", "text": "Weather?"}]},
            {"type": "function_call", **_NAMED, "arguments": ARGUMENTS},
            {"type": "function_result", "call_id": CALL.id, "result": [{"type": "text", "text": "Rain"}]},
            {"type": "model_output", "content": [{"type": "text", "text": "It rains."}]},
            {"type": "user_input", "content": [{"type": "text", "text": "Sure?"}]},
        ],
    },
    OLLAMA: {
        "model": "m",
        "tools": [{"type": "function", "function": {"name": CALL.name}}],
        "messages": [
            _ASKED,
            {"role": "assistant", "tool_calls": [{"function": {"name": CALL.name, "arguments": ARGUMENTS}}]},
            {"role": "tool", "tool_name": CALL.name, "content": "Rain"},
            *_AFTER,
        ],
    },
}


def history_field(dialect):
    return list(CONVERSATIONS[dialect])[-1]
