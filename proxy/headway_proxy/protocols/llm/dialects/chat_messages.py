"""Messages, usage and finish reasons of OpenAI Chat Completions."""

from headway_proxy.protocols.llm.base import Ending, Message, Role, ToolCall, ToolResult, Usage
from headway_proxy.protocols.llm.dialects.openai_parts import ROLES, content_text, read_usage
from headway_proxy.protocols.llm.dialects.prompts import SILENCE
from headway_proxy.protocols.llm.dialects.values import (
    Object,
    as_object,
    as_objects,
    as_text,
    parsed_arguments,
)

CALL_FIELDS = ("tool_calls", "function_call")
_ENDINGS = {
    "length": Ending.CUT_OFF,
    "model_length": Ending.CUT_OFF,
    "content_filter": Ending.REFUSED,
    "error": Ending.FAILED,
}


def read_message(item: Object) -> Message:
    role = as_text(item.get("role"))
    if role in ("tool", "function"):
        text = content_text(item.get("content"))
        result = ToolResult(as_text(item.get("tool_call_id")), text, as_text(item.get("name")))
        return Message(Role.USER, results=(result,))
    if role == "assistant":
        return read_reply(item)
    return Message(ROLES[role], content_text(item.get("content"))) if role in ROLES else SILENCE


def read_reply(item: Object) -> Message:
    calls = [_read_call(call) for call in as_objects(item.get("tool_calls"))]
    if not calls and as_object(item.get("function_call")):
        calls.append(_read_call({"function": item["function_call"]}))
    text = content_text(item.get("content"), "") + as_text(item.get("refusal"))
    return Message(Role.MODEL, text or as_text(as_object(item.get("audio")).get("transcript")), tuple(calls))


def _read_call(call: Object) -> ToolCall:
    tool = as_object(call.get("function") or call.get("custom"))
    arguments = parsed_arguments(tool.get("arguments", tool.get("input")))
    return ToolCall(as_text(call.get("id")), as_text(tool.get("name")), arguments)


def stated_ending(finish_reason: object, *, refused: bool) -> Ending:
    return Ending.REFUSED if refused else _ENDINGS.get(as_text(finish_reason), Ending.FINISHED)


def chat_usage(answer: Object) -> Usage | None:
    usage = answer.get("usage") or as_object(answer.get("x_groq")).get("usage")
    return read_usage(usage, "prompt_tokens", "completion_tokens")


def reported_error(answer: Object) -> object:
    return answer.get("error") or (answer if answer.get("object") == "error" else None)


def choice_error(choice: Object) -> object:
    return choice.get("error") or {"finish_reason": choice.get("finish_reason")}
