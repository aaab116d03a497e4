"""One scripted answer as each API sends it, whole and streamed, and a reader's run over it."""

import json
from dataclasses import dataclass

from headway_proxy.protocols.llm.apis import DIALECTS
from headway_proxy.protocols.llm.base import Edits, ToolCall, Usage

_NAMED = {dialect.name: dialect for dialect in DIALECTS}
CHAT, RESPONSES, ANTHROPIC = _NAMED["openai-chat"], _NAMED["openai-responses"], _NAMED["anthropic-messages"]
GEMINI, INTERACTIONS, OLLAMA = _NAMED["gemini"], _NAMED["gemini-interactions"], _NAMED["ollama-chat"]
SSE = "text/event-stream; charset=utf-8"
ARGUMENTS = {"city": "Zürich"}
CALL = ToolCall("call_1", "weather", ARGUMENTS)
USAGE = Usage(input_tokens=100, output_tokens=30, cache_read_tokens=60)
NO_EDITS = Edits()


@dataclass
class Script:
    text: tuple = ()
    thoughts: tuple = ()
    arguments: tuple = ()  # The pieces of one call's arguments.
    stop: str = "stop"  # Or "length" or "filter".


def pieces(text, size=7):
    return tuple(text[start : start + size] for start in range(0, len(text), size))


CALLING = Script(("Let me ", "look."), ("Hm", "m."), pieces(json.dumps(ARGUMENTS)))


def dumps(value):
    return json.dumps(value).encode()


def sse(events, *, named=False):
    return [
        (f"event: {e['type']}\n".encode() if named else b"") + b"data: " + dumps(e) + b"\n\n" for e in events
    ]


def chat(script):
    head = {"id": "chatcmpl-1", "created": 1, "model": "m-1"}
    usage = {"prompt_tokens": 100, "completion_tokens": 30, "prompt_tokens_details": {"cached_tokens": 60}}
    plain = "tool_calls" if script.arguments else "stop"
    reason = {"stop": plain, "length": "length", "filter": "content_filter"}[script.stop]
    message = {"role": "assistant", "content": "".join(script.text) or None}
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in script.thoughts]
    deltas += [{"content": piece} for piece in script.text]
    if script.arguments:
        call = {"id": CALL.id, "type": "function", "function": {"name": CALL.name, "arguments": ""}}
        message["tool_calls"] = [
            call | {"function": {"name": CALL.name, "arguments": "".join(script.arguments)}}
        ]
        deltas.append({"tool_calls": [{"index": 0, **call}]})
        deltas += [
            {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in script.arguments
        ]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason})
    head["object"] = "chat.completion.chunk"
    chunks = [head | {"choices": [choice]} for choice in choices] + [head | {"choices": [], "usage": usage}]
    choice = {"index": 0, "message": message, "finish_reason": reason}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [*sse(chunks), b"data: [DONE]\n\n"]


def responses(script):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m-1", "error": None}
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    output = []

    def add(item, empty, inner):
        place = {"output_index": len(output)}
        events.append({"type": "response.output_item.added", "item": item | empty} | place)
        events.extend(event | place | {"item_id": item["id"]} for event in inner)
        events.append({"type": "response.output_item.done", "item": item} | place)
        output.append(item)

    def deltas(kind, texts, **fields):
        return [{"type": f"response.{kind}.delta", "delta": text, **fields} for text in texts]

    if script.thoughts:
        item = {"id": "rs_1", "type": "reasoning", "summary": [], "encrypted_content": "sealed"}
        add(item, {}, deltas("reasoning_summary_text", script.thoughts, summary_index=0))
    if script.text:
        part = {"type": "output_text", "text": "".join(script.text), "annotations": []}
        inner = [
            {"type": "response.content_part.added", "part": part | {"text": ""}},
            *deltas("output_text", script.text, logprobs=[]),
            {"type": "response.output_text.done", "text": part["text"], "logprobs": []},
            {"type": "response.content_part.done", "part": part},
        ]
        item = {"id": "msg_1", "type": "message", "role": "assistant", "content": [part]}
        add(item, {"content": []}, [event | {"content_index": 0} for event in inner])
    if script.arguments:
        item = {"id": "fc_1", "type": "function_call", "call_id": CALL.id, "name": CALL.name}
        item["arguments"] = "".join(script.arguments)
        add(item, {"arguments": ""}, deltas("function_call_arguments", script.arguments))
    usage = {"input_tokens": 100, "output_tokens": 30, "input_tokens_details": {"cached_tokens": 60}}
    whole = head | {"status": "completed", "output": output, "usage": usage}
    if reason := {"length": "max_output_tokens", "filter": "content_filter"}.get(script.stop):
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    events.append({"type": f"response.{whole['status']}", "response": whole})
    return whole, sse([event | {"sequence_number": n} for n, event in enumerate(events)], named=True)


def anthropic(script):
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m-1", "usage": usage}
    events, content = [{"type": "message_start", "message": head | {"content": []}}, {"type": "ping"}], []

    def add(block, empty, deltas):
        index = len(content)
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events.extend({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": index})
        content.append(block)

    if script.thoughts:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in script.thoughts]
        block = {"type": "thinking", "thinking": "".join(script.thoughts), "signature": "sealed"}
        add(
            block,
            {"thinking": "", "signature": ""},
            [*deltas, {"type": "signature_delta", "signature": "sealed"}],
        )
    if script.arguments:  # Before the text, so that a wrap-up has to number the blocks anew.
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in script.arguments]
        add({"type": "tool_use", "id": CALL.id, "name": CALL.name, "input": ARGUMENTS}, {"input": {}}, deltas)
    if script.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in script.text]
        add({"type": "text", "text": "".join(script.text)}, {"text": ""}, deltas)
    plain = "tool_use" if script.arguments else "end_turn"
    stop = {"stop_reason": {"stop": plain, "length": "max_tokens", "filter": "refusal"}[script.stop]}
    events += [
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 30}},
        {"type": "message_stop"},
    ]
    return head | stop | {"content": content, "usage": usage | {"output_tokens": 30}}, sse(events, named=True)


def _gemini_chunks(script):
    parts = [{"text": piece, "thought": True} for piece in script.thoughts]
    parts += [{"text": piece} for piece in script.text]
    if script.arguments:
        call = {"id": CALL.id, "name": CALL.name, "args": ARGUMENTS}
        parts.append({"functionCall": call, "thoughtSignature": "c2VhbGVk"})
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60}
    usage |= {"candidatesTokenCount": 20, "thoughtsTokenCount": 10}
    reason = {"stop": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"}[script.stop]

    def chunk(parts, **ending):
        answer = {
            "candidates": [{"content": {"role": "model", "parts": parts}, **ending}],
            "modelVersion": "m-1",
        }
        return answer | ({"usageMetadata": usage} if ending else {})

    last = chunk([{"text": ""}], finishReason=reason)
    return chunk(parts, finishReason=reason), [*(chunk([part]) for part in parts), last]


def gemini(script):
    whole, chunks = _gemini_chunks(script)
    return whole, sse(chunks)


def gemini_array(script):
    whole, chunks = _gemini_chunks(script)
    elements = [(b",\r\n" if n else b"[") + json.dumps(c, indent=1).encode() for n, c in enumerate(chunks)]
    return whole, [*elements[:-1], elements[-1] + b"\n]"]


def interactions(script):
    head = {"id": "v1_1", "object": "interaction", "model": "m-1"}
    events, steps = [("interaction.created", {"interaction": head | {"status": "in_progress"}})], []

    def add(step, empty, deltas):
        place = {"index": len(steps)}
        events.append(("step.start", place | {"step": empty | {"type": step["type"]}}))
        events.extend(("step.delta", place | {"delta": delta}) for delta in deltas)
        events.append(("step.stop", place))
        steps.append(step)

    def text(piece):
        return {"type": "text", "text": piece}

    if script.thoughts:
        deltas = [{"type": "thought_summary", "content": text(piece)} for piece in script.thoughts]
        step = {"type": "thought", "signature": "sealed", "summary": [text("".join(script.thoughts))]}
        add(step, {}, [*deltas, {"type": "thought_signature", "signature": "sealed"}])
    if script.arguments:  # Before the text, so that a wrap-up has to number the steps anew.
        call = {"type": "function_call", "id": CALL.id, "name": CALL.name}
        deltas = [{"type": "arguments_delta", "arguments": piece} for piece in script.arguments]
        add(call | {"arguments": ARGUMENTS}, call | {"arguments": {}}, deltas)
    if script.text:
        add({"type": "model_output", "content": [text("".join(script.text))]}, {}, map(text, script.text))
    usage = {"total_input_tokens": 100, "total_cached_tokens": 60}
    usage |= {"total_output_tokens": 20, "total_thought_tokens": 10}
    plain = "requires_action" if script.arguments else "completed"
    last = head | {"status": plain if script.stop == "stop" else "incomplete", "usage": usage}
    events.append(("interaction.completed", {"interaction": last}))
    lines = [
        b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps(e | {"event_type": kind})) for kind, e in events
    ]
    return last | {"steps": steps}, [*lines[:-1], lines[-1] + b"event: done\ndata: [DONE]\n\n"]


def ollama(script):
    def line(done=False, **message):
        head = {"model": "m-1", "created_at": "2026-01-01T00:00:00Z"}
        return head | {"message": {"role": "assistant", "content": "", **message}, "done": done}

    call = {"id": CALL.id, "function": {"index": 0, "name": CALL.name, "arguments": ARGUMENTS}}
    calls = {"tool_calls": [call]} if script.arguments else {}
    ending = {"done_reason": script.stop, "prompt_eval_count": 100, "eval_count": 30}
    ending["prompt_eval_cached_count"] = 60
    lines = [
        *(line(thinking=piece) for piece in script.thoughts),
        *(line(content=piece) for piece in script.text),
    ]
    lines += [line(**calls)] * len(calls) + [line(done=True) | ending]
    whole = line(True, content="".join(script.text), thinking="".join(script.thoughts), **calls) | ending
    return whole, [dumps(each) + b"\n" for each in lines]


FORMS = {
    "chat": (CHAT, chat, SSE),
    "responses": (RESPONSES, responses, SSE),
    "anthropic": (ANTHROPIC, anthropic, SSE),
    "gemini": (GEMINI, gemini, SSE),
    "interactions": (INTERACTIONS, interactions, SSE),
    "ollama": (OLLAMA, ollama, "application/x-ndjson"),
    "gemini-array": (GEMINI, gemini_array, "application/json"),
}


def rendered(form, script):
    return FORMS[form][1](script)


def relay(form, chunks, edits=NO_EDITS, *, fault=None, limit=1 << 20):
    """Drive a reader as the engine does. Gives the completion and all that the client gets."""
    dialect, _, content_type = FORMS[form]
    reader = dialect.read_stream(content_type, edits, limit)
    chunks, sent = iter(chunks), []
    for chunk in chunks:
        sent.append(reader.feed(chunk))
        if reader.answered:
            break
    completion = reader.answer(None if reader.answered else fault)
    sent.append(reader.release(None))
    return completion, b"".join(sent) + (b"" if reader.ends_early else b"".join(chunks))
