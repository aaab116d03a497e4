"""A model's answer as OpenAI's two APIs send it, whole or streamed."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Move:
    """What the model does in one turn: it says something, calls a tool, or both."""

    text: str = ""
    tool: str = ""
    arguments: dict = field(default_factory=dict)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def chat_completion(move, model, number):
    message = {"role": "assistant", "content": move.text or None}
    if move.tool:
        function = {"name": move.tool, "arguments": json.dumps(move.arguments)}
        message["tool_calls"] = [{"id": f"call_{number:024}", "type": "function", "function": function}]
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if move.tool else "stop"}],
        "usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
    }


def chat_stream(whole, with_usage):
    [choice] = whole["choices"]
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in halves(choice["message"]["content"]))]
    for call in choice["message"].get("tool_calls", ()):
        deltas.append({"tool_calls": [call | {"index": 0, "function": call["function"] | {"arguments": ""}}]})
        for piece in halves(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    head = whole | {"object": "chat.completion.chunk", "usage": None}
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if with_usage:
        chunks.append(head | {"choices": [], "usage": whole["usage"]})
    return [*(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]


def response(move, model, number):
    output = []
    if move.text:
        content = [{"type": "output_text", "text": move.text, "annotations": []}]
        output.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content})
    if move.tool:
        call = {"call_id": f"call_{number:024}", "name": move.tool, "arguments": json.dumps(move.arguments)}
        output.append({"type": "function_call", "id": f"fc_{number}", **call})
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "output": [item | {"status": "completed"} for item in output],
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "usage": {
            "input_tokens": 90,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 100,
        },
    }


def response_stream(whole):
    events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(whole["output"]):
        events += [(name, {"output_index": index, **fields}) for name, fields in _item_events(item)]
    events.append(("completed", {"response": whole}))
    return [
        f"event: response.{name}\n"
        f"data: {json.dumps({'type': f'response.{name}', 'sequence_number': number, **fields})}\n\n"
        for number, (name, fields) in enumerate(events)
    ]


def _item_events(item):
    if item["type"] == "message":
        [part], at = item["content"], {"item_id": item["id"], "content_index": 0}
        yield "output_item.added", {"item": item | {"status": "in_progress", "content": []}}
        yield "content_part.added", at | {"part": part | {"text": ""}}
        for piece in halves(part["text"]):
            yield "output_text.delta", at | {"delta": piece, "logprobs": []}
        yield "output_text.done", at | {"text": part["text"], "logprobs": []}
        yield "content_part.done", at | {"part": part}
    else:
        at = {"item_id": item["id"]}
        yield "output_item.added", {"item": item | {"status": "in_progress", "arguments": ""}}
        for piece in halves(item["arguments"]):
            yield "function_call_arguments.delta", at | {"delta": piece}
        yield "function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}
    yield "output_item.done", {"item": item}
