"""A conversation, written as a request to each API."""

import json
from dataclasses import dataclass, field
from uuid import uuid4

from headway_proxy.protocols.llm.base import STOPPED_LINE

APIS = ("chat", "responses", "anthropic", "gemini", "interactions", "ollama")
WITHOUT_CALL_IDS = ("gemini", "ollama")
MODEL = "m-1"
TASK = "Find the stock of every part."

_SCHEMA = {"type": "object", "properties": {}}
_TOOLS = {
    "chat": {"type": "function", "function": {"name": "look", "parameters": _SCHEMA}},
    "responses": {"type": "function", "name": "look", "parameters": _SCHEMA},
    "anthropic": {"name": "look", "input_schema": _SCHEMA},
    "gemini": {"functionDeclarations": [{"name": "look"}]},
    "interactions": {"type": "function", "name": "look", "parameters": _SCHEMA},
    "ollama": {"type": "function", "function": {"name": "look", "parameters": _SCHEMA}},
}
_PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
_PATHS |= {"interactions": "/v1/interactions", "ollama": "/api/chat"}
HISTORY_FIELDS = {"chat": "messages", "responses": "input", "anthropic": "messages", "gemini": "contents"}
HISTORY_FIELDS |= {"interactions": "input", "ollama": "messages"}


@dataclass(frozen=True)
class Use:
    """A call with its result."""

    name: str = "look"
    args: dict = field(default_factory=lambda: {"part": "bolt"})
    result: str = "Bolts are kept in aisle 4.\nThere are 12 boxes left."
    is_error: bool = False
    id: str = field(default_factory=lambda: f"call_{uuid4().hex}")


@dataclass(frozen=True)
class Said:
    """A turn of the model. In a history, a plain string is the user's."""

    text: str = ""
    uses: tuple[Use, ...] = ()


WRAPPED_UP = Said(f"{STOPPED_LINE}\n\nNoted.")


def used(**fields) -> Said:
    return Said(uses=(Use(**fields),))


def news(number: int, **fields) -> Said:
    """A turn that learns something."""
    name = "".join(chr(ord("g") + int(digit)) for digit in f"{number:04}")
    return used(
        args={"part": name}, result=f"It is in stock.\nAsk the clerk q{name[::-1]}q for it.", **fields
    )


def loop(turns: int, **fields) -> list:
    return [TASK, *(used(**fields) for _ in range(turns))]


def path_of(api: str, *, streamed: bool = False) -> str:
    method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    return _PATHS.get(api) or f"/v1beta/models/{MODEL}:{method}"


def body_of(api: str, history: list, *, streamed: bool = False) -> dict:
    body = {"tools": [_TOOLS[api]], HISTORY_FIELDS[api]: items_of(api, history)}
    if api == "gemini":
        return body
    return {"model": MODEL, "stream": streamed, **({"max_tokens": 99} if api == "anthropic" else {}), **body}


def items_of(api: str, history: list) -> list[dict]:
    items = []
    for entry in history:
        if isinstance(entry, Said):
            items += _WRITERS[api](entry)
        elif api == "interactions":
            items.append({"type": "user_input", "content": [{"type": "text", "text": entry}]})
        else:
            items.append(
                {"role": "user", **({"parts": [{"text": entry}]} if api == "gemini" else {"content": entry})}
            )
    return items


def _chat(said):
    calls = [
        {"id": use.id, "type": "function", "function": {"name": use.name, "arguments": json.dumps(use.args)}}
        for use in said.uses
    ]
    yield {"role": "assistant", "content": said.text or None, **({"tool_calls": calls} if calls else {})}
    yield from ({"role": "tool", "tool_call_id": use.id, "content": use.result} for use in said.uses)


def _responses(said):
    if said.text or not said.uses:
        yield {"role": "assistant", "content": said.text}
    for use in said.uses:
        yield {
            "type": "function_call",
            "call_id": use.id,
            "name": use.name,
            "arguments": json.dumps(use.args),
        }
    yield from (
        {"type": "function_call_output", "call_id": use.id, "output": use.result} for use in said.uses
    )


def _anthropic(said):
    calls = [{"type": "tool_use", "id": use.id, "name": use.name, "input": use.args} for use in said.uses]
    text = [{"type": "text", "text": said.text}] if said.text else []
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "sealed"}
    yield {"role": "assistant", "content": [thought, *text, *calls]}
    results = [
        {"type": "tool_result", "tool_use_id": use.id, "content": use.result, "is_error": use.is_error}
        for use in said.uses
    ]
    if results:
        yield {"role": "user", "content": results}


def _gemini(said):
    calls = [
        {"functionCall": {"name": use.name, "args": use.args}, "thoughtSignature": "c2VhbGVk"}
        for use in said.uses
    ]
    yield {"role": "model", "parts": [*([{"text": said.text}] if said.text or not calls else []), *calls]}
    results = [
        {
            "functionResponse": {
                "name": use.name,
                "response": {"error" if use.is_error else "output": use.result},
            }
        }
        for use in said.uses
    ]
    if results:
        yield {"role": "user", "parts": results}


def _interactions(said):
    yield {"type": "thought", "signature": "c2VhbGVk"}
    if said.text or not said.uses:
        yield {"type": "model_output", "content": [{"type": "text", "text": said.text}]}
    for use in said.uses:
        yield {"type": "function_call", "id": use.id, "name": use.name, "arguments": use.args}
    for use in said.uses:
        named = {"type": "function_result", "call_id": use.id, "name": use.name}
        yield named | {"result": use.result, "is_error": use.is_error}


def _ollama(said):
    calls = [{"function": {"name": use.name, "arguments": use.args}} for use in said.uses]
    yield {"role": "assistant", "content": said.text, **({"tool_calls": calls} if calls else {})}
    yield from ({"role": "tool", "tool_name": use.name, "content": use.result} for use in said.uses)


_WRITERS = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
_WRITERS |= {"interactions": _interactions, "ollama": _ollama}
