"""One conversation, as each agent would log it. A script holds a user's texts and a model's answers."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime

START = 1_800_000_000
MODEL = "claude-sonnet-4-5"
FRESH, CACHED, OUTPUT = 1000, 9000, 200  # Tokens of each answer, which cost
PRICE = (FRESH * 3 + CACHED * 0.3 + OUTPUT * 15) / 1e6
TASK = "Tidy up the shop's tree"
PROJECT = "/home/me/shop"


@dataclass
class Answer:
    runs: list = field(default_factory=list)  # Pairs of a shell command and its output.
    text: str = ""
    takes: float = 0.05  # Seconds, for the commands.
    call_id: str = ""  # For a server that gives every call the same.


STATUS = Answer([("git status", "nothing to commit, working tree clean")])
DONE = Answer(text="That is all.")
WORK = [
    Answer([("cat cart.py", "def total(items): return sum(items)"), ("ls docs", "guide.md")], "Two at once."),
    Answer([("pytest", "3 passed")]),
]


def loop(calls):
    return [TASK, *[STATUS] * calls, DONE]


def text_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def iso(at):
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def timed(script, start):
    """Each entry with a name, its time, and its calls as an id, arguments and a result."""
    at = start
    for number, entry in enumerate(script):
        at, name = at + 0.5, f"{start}-{number}"
        runs = () if isinstance(entry, str) else entry.runs
        yield (
            entry,
            name,
            at,
            [(entry.call_id or f"call-{name}-{n}", {"command": c}, r) for n, (c, r) in enumerate(runs)],
        )
        at += entry.takes if runs else 0


def claude_code(script, session="one", start=START, **extra):
    records = [{"type": "queue-operation", "operation": "enqueue", "sessionId": session}]

    def add(role, at, message):
        head = {"type": role, "uuid": f"{start}-{len(records)}", "parentUuid": records[-1].get("uuid")}
        common = {"sessionId": session, "cwd": PROJECT, "timestamp": iso(at), **extra}
        records.append(head | common | {"message": {"role": role} | message})

    for entry, name, at, calls in timed(script, start):
        if isinstance(entry, str):
            add("user", at, {"content": entry})
            continue
        usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}
        head = {"id": f"msg-{name}", "model": MODEL, "usage": usage}
        thinking = {
            "content": [{"type": "thinking", "thinking": "Hm."}],
            "usage": usage | {"output_tokens": 1},
        }
        add("assistant", at, head | thinking)
        if entry.text:
            add("assistant", at, head | {"content": [{"type": "text", "text": entry.text}]})
        for call, arguments, result in calls:  # A quick tool ends before the next call is streamed.
            add(
                "assistant",
                at,
                head | {"content": [{"type": "tool_use", "id": call, "name": "shell", "input": arguments}]},
            )
            add(
                "user",
                at + entry.takes,
                {"content": [{"type": "tool_result", "tool_use_id": call, "content": result}]},
            )
    return records


def codex_usage(times):
    counts = {"input_tokens": FRESH + CACHED, "cached_input_tokens": CACHED, "output_tokens": OUTPUT}
    return {name: count * times for name, count in counts.items()}


def codex(script, session="one", start=START, *, usage_records=False, **meta):
    records, answers = [], 0

    def add(kind, at, payload):
        records.append({"timestamp": iso(at), "ordinal": len(records), "type": kind, "payload": payload})

    def say(role, at, text):
        add(
            "response_item",
            at,
            {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]},
        )

    add("session_meta", start, {"id": session, "cwd": PROJECT, **meta})
    say("user", start, "# AGENTS.md instructions for the shop\n\nBe brief.")
    say("user", start, "<environment_context>bash</environment_context>")
    add("turn_context", start, {"model": MODEL})
    for entry, _, at, calls in timed(script, start):
        if isinstance(entry, str):
            say("user", at, entry)
            continue
        add("response_item", at, {"type": "reasoning", "summary": []})
        if entry.text:
            say("assistant", at, entry.text)
        for call, arguments, _ in calls:
            add(
                "response_item",
                at,
                {
                    "type": "function_call",
                    "call_id": call,
                    "name": "shell",
                    "arguments": json.dumps(arguments),
                },
            )
        if usage_records:
            add("token_usage_record", at, {"model": MODEL, "usage": codex_usage(1)})
        for call, _, result in calls:
            add(
                "response_item",
                at + entry.takes,
                {"type": "function_call_output", "call_id": call, "output": result},
            )
        answers += 1
        info = {"total_token_usage": codex_usage(answers), "last_token_usage": codex_usage(1)}
        for _ in range(2):  # It is sent again with each change of the rate limits.
            add("event_msg", at + entry.takes, {"type": "token_count", "info": info})
    return records


def codex_with_usage_records(script, **options):
    return codex(script, usage_records=True, **options)


def gemini_cli(script, session="one", start=START):
    records = [{"sessionId": session, "projectHash": "0", "startTime": iso(start)}]
    for entry, name, at, calls in timed(script, start):
        head = {"id": name, "timestamp": iso(at)}
        if isinstance(entry, str):
            records.append(head | {"type": "user", "content": [{"text": entry}]})
            continue
        tokens = {"input": FRESH + CACHED, "cached": CACHED, "output": OUTPUT - 50, "thoughts": 50}
        said = head | {"type": "gemini", "content": entry.text, "model": MODEL, "tokens": tokens}
        parts = [
            {"functionResponse": {"id": c, "name": "shell", "response": {"output": r}}} for c, _, r in calls
        ]
        ended = iso(at + entry.takes)
        tools = [
            {"id": call, "name": "shell", "args": arguments, "timestamp": ended, "result": [part]}
            for (call, arguments, _), part in zip(calls, parts, strict=True)
        ]
        records += [said, {"$set": {"lastUpdated": ended}}, said | {"toolCalls": tools}]
        records += [{"id": f"{name}r", "timestamp": ended, "type": "user", "content": parts}] * bool(parts)
    return records


def gemini_document(script, **options):
    head, *lines = gemini_cli(script, **options)
    messages = {line["id"]: line for line in lines if "id" in line and not line["id"].endswith("r")}
    return [head | {"messages": list(messages.values())}]


def pi(script, session="one", start=START):
    records = [{"type": "session", "version": 3, "id": session, "timestamp": iso(start), "cwd": PROJECT}]

    def add(at, message):
        records.append(
            {"type": "message", "id": f"{len(records):08x}", "timestamp": iso(at), "message": message}
        )

    for entry, _, at, calls in timed(script, start):
        if isinstance(entry, str):
            add(at, {"role": "user", "content": [{"type": "text", "text": entry}]})
            continue
        content = [{"type": "text", "text": entry.text}]
        content += [{"type": "toolCall", "id": c, "name": "shell", "arguments": a} for c, a, _ in calls]
        usage = {"input": FRESH, "output": OUTPUT, "cacheRead": CACHED, "cacheWrite": 0, "cost": {"total": 0}}
        add(at, {"role": "assistant", "content": content, "model": MODEL, "usage": usage})
        for call, _, result in calls:
            content = [{"type": "text", "text": result}]
            add(
                at + entry.takes,
                {"role": "toolResult", "toolCallId": call, "toolName": "shell", "content": content},
            )
    return records


def opencode(script, session="one", start=START):
    messages = []
    for entry, _, at, calls in timed(script, start):
        info = {
            "id": f"msg_{session}_{len(messages):06}",
            "sessionID": session,
            "time": {"created": int(at * 1000)},
        }
        if isinstance(entry, str):
            messages.append({"info": info | {"role": "user"}, "parts": [{"type": "text", "text": entry}]})
            continue
        time = {"start": int(at * 1000), "end": int((at + entry.takes) * 1000)}
        tokens = {
            "input": FRESH,
            "output": OUTPUT - 50,
            "reasoning": 50,
            "cache": {"read": CACHED, "write": 0},
        }
        parts = [{"type": "step-start"}, {"type": "text", "text": entry.text}]
        for call, arguments, result in calls:
            state = {"status": "completed", "input": arguments, "output": result, "time": time}
            parts.append({"type": "tool", "tool": "shell", "callID": call, "state": state})
        parts.append({"type": "step-finish", "tokens": tokens, "cost": 0})
        messages.append(
            {"info": info | {"role": "assistant", "modelID": MODEL, "tokens": tokens}, "parts": parts}
        )
    return [
        {"info": {"id": session, "projectID": "0", "directory": PROJECT, "time": {}}, "messages": messages}
    ]


def atif(script, session="one", start=START):
    steps = []
    for entry, _, at, calls in timed(script, start):
        step = {"step_id": len(steps) + 1, "timestamp": iso(at)}
        if isinstance(entry, str):
            steps.append(step | {"source": "user", "message": entry})
            continue
        step["metrics"] = {
            "prompt_tokens": FRESH + CACHED,
            "cached_tokens": CACHED,
            "completion_tokens": OUTPUT,
        }
        step["tool_calls"] = [
            {"tool_call_id": c, "function_name": "shell", "arguments": a} for c, a, _ in calls
        ]
        step["observation"] = {"results": [{"source_call_id": c, "content": r} for c, _, r in calls]}
        steps.append(step | {"source": "agent", "message": entry.text})
    agent = {"name": "shopper", "version": "1", "model_name": MODEL}
    return [{"schema_version": "ATIF-v1.7", "session_id": session, "agent": agent, "steps": steps}]


def spans(script, session="one", start=START, *, messages=True, tools=True, root="root", parent=""):
    """As they end, so the agent's own span comes last. Without a root, each span is a trace of its own."""
    found, history = [], []

    def add(name, started, ended, above, attributes):
        pairs = [
            {
                "key": f"gen_ai.{key}",
                "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)},
            }
            for key, value in attributes.items()
        ]
        times = {"startTimeUnixNano": f"{started * 1e9:.0f}", "endTimeUnixNano": f"{ended * 1e9:.0f}"}
        ids = {"traceId": session if root else name, "spanId": name, "parentSpanId": above}
        found.append(ids | times | {"attributes": pairs})

    for entry, name, at, calls in timed(script, start):
        if isinstance(entry, str):
            history.append({"role": "user", "parts": [{"type": "text", "content": entry}]})
            continue
        parts = [{"type": "tool_call", "id": c, "name": "shell", "arguments": a} for c, a, _ in calls]
        said = {"role": "assistant", "parts": [{"type": "text", "content": entry.text}, *parts]}
        chat = {"operation.name": "chat", "request.model": MODEL, "usage.output_tokens": OUTPUT}
        chat |= {"usage.input_tokens": FRESH + CACHED, "usage.cache_read.input_tokens": CACHED}
        content = {"input.messages": json.dumps(history), "output.messages": json.dumps([said])}
        add(name, at - 0.4, at, root, chat | (content if messages else {}))
        history.append(said)
        for number, (call, arguments, result) in enumerate(calls):
            history.append(
                {"role": "tool", "parts": [{"type": "tool_call_response", "id": call, "response": result}]}
            )
            tool = {"operation.name": "execute_tool", "tool.name": "shell", "tool.call.id": call}
            content = {"tool.call.arguments": json.dumps(arguments), "tool.call.result": result}
            if root:
                add(f"{name}-{number}", at, at + entry.takes, root, tool | (content if tools else {}))
    if root:
        add(root, start, start + 1e5, parent, {"operation.name": "invoke_agent", "agent.name": "shopper"})
    return found


def otlp(found):
    return [
        {"resourceSpans": [{"scopeSpans": [{"spans": found[at : at + 5]}]}]} for at in range(0, len(found), 5)
    ]


def otel(script, **options):
    return otlp(spans(script, **options))


WRITERS = (
    claude_code,
    codex,
    codex_with_usage_records,
    gemini_cli,
    gemini_document,
    pi,
    opencode,
    atif,
    otel,
)
