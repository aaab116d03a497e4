"""The providers' documented rules that an edit could break. A function yields those that are broken."""

import json
from hashlib import sha256
from itertools import pairwise


def seal(messages: list[dict]) -> str:
    """The signature of a thinking block that Anthropic has bound to these messages."""
    return "bound:" + sha256(json.dumps(messages, sort_keys=True).encode()).hexdigest()


def _tool_choice(body):
    if "tool_choice" in body and not body.get("tools"):
        yield "tool_choice needs tools"


def _anthropic(body):
    yield from _tool_choice(body)
    running, called = set(), set()
    for index, message in enumerate(body["messages"]):
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        is_result = [block["type"] == "tool_result" for block in blocks]
        if message["role"] == "user":
            if is_result != sorted(is_result, reverse=True):
                yield "tool_result blocks must come first"
            if running and not all(is_result):
                yield "only tool_result blocks may follow while a server tool is pending"
        for block in blocks:
            signature = block.get("signature", "")
            if signature.startswith("bound:") and signature != seal(body["messages"][:index]):
                yield "the thinking block is bound to a different conversation"
            if block["type"] == "text" and not block["text"].strip():
                yield "text blocks must not be empty"
            if block["type"].endswith("tool_use"):
                (called if block["type"] == "tool_use" else running).add(block["id"])
            running.discard(block.get("tool_use_id"))
            called.discard(block.get("tool_use_id"))
        if called and message["role"] == "user":
            yield "each tool_use needs its tool_result in the next message"


def _chat(body):
    yield from _tool_choice(body)
    if "stream_options" in body and not body.get("stream"):
        yield "stream_options needs stream"
    for before, message in pairwise(body["messages"]):
        if before.get("tool_calls") and message["role"] != "tool":
            yield "tool_calls must be followed by their results"
        if (before["role"], message["role"]) == ("user", "tool"):
            yield "a tool message must follow its call"
        if (before["role"], message["role"]) == ("tool", "user") and "mistral" in body["model"]:
            yield "a user message may not follow a tool message"


def _responses(body):
    for before, item in pairwise(body["input"]):
        if before.get("type") == "compaction_trigger":
            yield "compaction_trigger must be the last item"
        if before.get("type") == "reasoning" and item.get("role") == "user":
            yield "a reasoning item needs the item that followed it"
        if before.get("role") == "user" and item.get("type") == "function_call_output":
            yield "a message may not part a call from its output"


def _gemini(body):
    declares = any("functionDeclarations" in tool for tool in body.get("tools", ()))
    if "functionCallingConfig" in body.get("toolConfig", {}) and not declares:
        yield "a calling mode needs function declarations"
    for before, content in pairwise(body["contents"]):
        calls = [part for part in before["parts"] if "functionCall" in part]
        if calls and ["functionResponse" in part for part in content["parts"]] != [True] * len(calls):
            yield "a turn of calls must be followed by as many responses, and nothing else"
        if calls and "thoughtSignature" not in calls[0]:
            yield "a call must keep its thought signature"


def _interactions(body):
    if "tool_choice" in body.get("generation_config", {}) and not body.get("tools"):
        yield "tool_choice needs tools"
    for before, step in pairwise(body["input"]):
        if "user_input" in (before["type"], step["type"]) and "function_result" in (
            before["type"],
            step["type"],
        ):
            yield "a turn of results must hold nothing else"


def _ollama(body):
    if any(not isinstance(message.get("content", ""), str) for message in body["messages"]):
        yield "content must be a string"


RULES = {"anthropic": _anthropic, "chat": _chat, "responses": _responses, "gemini": _gemini}
RULES |= {"interactions": _interactions, "ollama": _ollama}
