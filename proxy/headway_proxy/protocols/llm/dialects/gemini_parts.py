"""Parts, candidates and usage of the Gemini API, whose field names have two spellings."""

import re
from functools import cache
from typing import Any

from headway_proxy.protocols.llm.base import Ending, Message, Role, ToolCall, ToolResult, Usage
from headway_proxy.protocols.llm.dialects.answers import opened
from headway_proxy.protocols.llm.dialects.values import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    attachment,
    without,
    written,
)

_CODE_TOOL = "code_execution"
_TOOL_PARTS = ("functionCall", "executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_WRAPPERS = frozenset({"result", "output", "content", "return_value", "error"})
_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_FAILURES = ("OTHER", "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL")
_ENDINGS = {
    "MAX_TOKENS": Ending.CUT_OFF,
    **dict.fromkeys(_REFUSALS, Ending.REFUSED),
    **dict.fromkeys((*_FAILURES, "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE"), Ending.FAILED),
}


@cache
def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def spelling(holder: Object, name: str) -> str:
    return snake_case(name) if name not in holder and snake_case(name) in holder else name


def member(holder: Object, name: str) -> Any:
    return holder[name] if name in holder else holder.get(snake_case(name))


def repeated(value: object) -> list[Object]:
    """The API takes one object where it documents a list."""
    return [value] if isinstance(value, dict) else as_objects(value)


def parts_of(candidate: Object) -> list[Object]:
    return repeated(as_object(candidate.get("content")).get("parts"))


def read_parts(role: Role, parts: list[Object]) -> Message:
    texts, calls, results = [], [], []
    for part in parts:
        if part.get("thought"):
            continue
        if call := _read_call(part):
            calls.append(call)
        elif result := _read_result(part):
            results.append(result)
        else:
            texts.append(_part_text(part))
    text = ("" if role is Role.MODEL else "\n").join(filter(None, texts))
    return Message(role, text, tuple(calls), tuple(results))


def _part_text(part: Object) -> str:
    if data := as_object(member(part, "inlineData") or member(part, "fileData")):
        # The SDK sends back in URL-safe base64 what it got in the standard alphabet.
        content = as_text(data.get("data") or member(data, "fileUri"))
        return attachment(content.replace("-", "+").replace("_", "/"))
    return as_text(part.get("text"))


def _read_call(part: Object) -> ToolCall | None:
    if code := as_object(member(part, "executableCode")):
        return ToolCall(as_text(code.get("id")), _CODE_TOOL, {"code": code.get("code")})
    call = as_object(member(part, "functionCall") or member(part, "toolCall"))
    name = as_text(call.get("name") or member(call, "toolType"))
    return ToolCall(as_text(call.get("id")), name, call.get("args") or {}) if name else None


def _read_result(part: Object) -> ToolResult | None:
    if run := as_object(member(part, "codeExecutionResult")):
        failed = run.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
        return ToolResult(as_text(run.get("id")), as_text(run.get("output")), _CODE_TOOL, failed or None)
    result = as_object(member(part, "functionResponse") or member(part, "toolResponse"))
    if not result:
        return None
    value = result.get("response")
    fields = as_object(value)
    if len(fields) == 1 and fields.keys() <= _WRAPPERS:
        (value,) = fields.values()
    text = "\n".join(filter(None, [written(value), *map(_part_text, as_objects(result.get("parts")))]))
    name = as_text(result.get("name") or member(result, "toolType"))
    return ToolResult(as_text(result.get("id")), text, name, bool(fields.get("error")) or None)


def finish_reason(candidate: Object) -> str:
    reason = as_text(member(candidate, "finishReason"))
    return "" if reason == "FINISH_REASON_UNSPECIFIED" else reason


def is_blocked(answer: Object) -> bool:
    return bool(member(as_object(member(answer, "promptFeedback")), "blockReason"))


def stated_ending(candidate: Object) -> Ending:
    return _ENDINGS.get(finish_reason(candidate).removeprefix("IMAGE_"), Ending.FINISHED)


def candidate_error(candidate: Object) -> Object:
    return {"status": finish_reason(candidate), "message": as_text(member(candidate, "finishMessage"))}


def gemini_usage(answer: Object) -> Usage | None:
    usage = as_object(member(answer, "usageMetadata"))

    def count(name: str) -> int:
        return as_count(member(usage, name))

    read = count("promptTokenCount") + count("toolUsePromptTokenCount")
    output = count("candidatesTokenCount") + count("thoughtsTokenCount")
    return Usage(read, output, count("cachedContentTokenCount")) if read or output else None


def wrap_up(candidate: Object, *, owes_line: bool, is_last: bool) -> bool:
    """Drop the candidate's calls and open its text, in place. Says whether the line is still owed."""
    parts = [part for part in parts_of(candidate) if not any(member(part, name) for name in _TOOL_PARTS)]
    first = next((part for part in parts if as_text(part.get("text")) and not part.get("thought")), None)
    if owes_line and first is None and is_last:
        parts.append(first := {"text": ""})
    if owes_line and first is not None:
        first["text"] = opened(first["text"])
    candidate["content"] = {"role": "model", "parts": parts or [{"text": ""}]}
    if is_last:
        candidate[spelling(candidate, "finishReason")] = "STOP"
        candidate.pop(spelling(candidate, "finishMessage"), None)
    return owes_line and first is None


def unblocked(answer: Object) -> Object:
    """A wrap-up whose prompt was blocked still says that the task was stopped."""
    if not is_blocked(answer):
        return answer
    return without(answer, spelling(answer, "promptFeedback")) | {"candidates": [{"finishReason": "STOP"}]}
