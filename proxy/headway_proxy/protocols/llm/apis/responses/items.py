"""Read the items of a history or of an answer, and how the answer ended."""

from collections.abc import Iterable

from msgspec.structs import replace

from headway_proxy.protocols.llm.apis.openai import ROLES, content_text, read_usage
from headway_proxy.protocols.llm.base import Ending, Message, Role, ToolCall, ToolResult, Usage, merged
from headway_proxy.protocols.llm.parsing import (
    Object,
    as_object,
    as_objects,
    as_text,
    attachment,
    counts,
    parsed_arguments,
    pruned,
    written,
)
from headway_proxy.protocols.llm.prompts import SILENCE

# Tools that the provider runs, whose one item is both call and result: the field that holds the result.
_HOSTED = {
    "web_search_call": "results",
    "file_search_call": "results",
    "code_interpreter_call": "outputs",
    "image_generation_call": "result",
    "mcp_call": "output",
}
_CLIENT_OUTPUTS = frozenset(
    f"{tool}_call_output"
    for tool in ("function", "custom_tool", "computer", "shell", "local_shell", "apply_patch")
)
_OTHER_CALLS = ("program", "mcp_approval_request")
# The client writes these, so they are no reply.
SETTINGS = ("additional_tools", "compaction_trigger", "configuration_update")
_BOOKKEEPING = frozenset(
    {"type", "id", "call_id", "status", "caller", "created_by", "execution", "fingerprint", "container_id"}
    | {
        "environment",
        "pending_safety_checks",
        "sources",
        "error",
        "results",
        "outputs",
        "result",
        "svg_usage",
    }
)


def read_item(item: Object) -> Message:
    kind = as_text(item.get("type")) or "message"
    if kind == "message":
        role = ROLES.get(as_text(item.get("role")))
        separator = "" if role is Role.MODEL else "\n"
        return Message(role, content_text(item.get("content"), separator)) if role else SILENCE
    if kind in SETTINGS:
        return Message(Role.SYSTEM)
    if kind in _HOSTED:
        call = _read_call(kind, item)
        return Message(Role.MODEL, calls=(call,), results=_hosted_results(kind, item, call))
    if kind.endswith("_call") or kind in _OTHER_CALLS:
        return Message(Role.MODEL, calls=(_read_call(kind, item),))
    if kind.endswith("_output"):
        from_client = kind in _CLIENT_OUTPUTS or item.get("execution") == "client"
        return Message(Role.USER if from_client else Role.MODEL, results=(_read_result(kind, item),))
    if kind == "mcp_approval_response":
        reason = as_text(item.get("reason")) or "The call was not approved."
        denial = ToolResult(as_text(item.get("approval_request_id")), reason, is_error=True)
        return Message(Role.USER, results=() if item.get("approve") else (denial,))
    return SILENCE


def read_output(output: Iterable[Object]) -> Message:
    return merged(Role.MODEL, [read_item({"role": "assistant"} | item) for item in output], "")


def _call_id(item: Object) -> str:
    return as_text(item.get("call_id") or item.get("id"))


def _read_call(kind: str, item: Object) -> ToolCall:
    scope = as_text(item.get("namespace") or item.get("server_label"))
    name = as_text(item.get("name")) or kind.removesuffix("_call")
    if "arguments" in item or "input" in item:
        arguments = parsed_arguments(item.get("arguments", item.get("input")))
    else:
        rest = as_object(pruned(item, _BOOKKEEPING, depth=1))
        inner = rest.get("action") or rest.get("operation")
        arguments = pruned(inner, frozenset({"sources"})) if inner else pruned(rest)
    return ToolCall(_call_id(item), f"{scope}.{name}" if scope else name, arguments)


def _hosted_results(kind: str, item: Object, call: ToolCall) -> tuple[ToolResult, ...]:
    status, error = item.get("status"), item.get("error")
    if error or status == "failed":
        return (ToolResult(call.id, written(pruned(error)) or "failed", call.name, True),)
    if status not in (None, "completed"):
        return ()
    result = item.get(_HOSTED[kind])
    if result is None:
        result = as_object(item.get("action")).get("sources")
    if kind == "mcp_call":
        text = written(result)
    elif result is None:
        # The provider shows this result to the model alone. All that is known is what was asked.
        text = attachment(call.arguments)
    elif kind == "image_generation_call":
        text = attachment(result)
    elif kind == "code_interpreter_call":
        text = "\n".join(as_text(part.get("logs")) or attachment(part) for part in as_objects(result))
    else:
        text = written(pruned(result))
    return (ToolResult(call.id, text, call.name),)


def _read_result(kind: str, item: Object) -> ToolResult:
    output = item.get("output", item.get("result", item.get("tools")))
    text = _shell_text(output) if kind == "shell_call_output" else content_text(output)
    failed = item.get("status") == "failed"
    return ToolResult(_call_id(item), text, as_text(item.get("name")), failed or None)


def _shell_text(output: object) -> str:
    lines = []
    for command in as_objects(output):
        lines += [as_text(command.get("stdout")), as_text(command.get("stderr"))]
        outcome = as_object(command.get("outcome"))
        if outcome.get("type") == "timeout":
            lines.append("Command timed out")
        elif outcome.get("exit_code"):
            lines.append(f"Exit code: {written(outcome['exit_code'])}")
    return "\n".join(filter(None, lines)) or as_text(output)


def reported_error(response: Object) -> object:
    status = response.get("status")
    return response.get("error") or ({"status": status} if status in ("failed", "cancelled") else None)


def stated_ending(response: Object, output: list[Object]) -> Ending:
    reason = as_object(response.get("incomplete_details")).get("reason")
    parts = (part for item in output for part in as_objects(item.get("content")))
    if reason == "content_filter" or any(part.get("type") == "refusal" for part in parts):
        return Ending.REFUSED
    return (
        Ending.CUT_OFF if response.get("status") == "incomplete" and reason != "steered" else Ending.FINISHED
    )


def responses_usage(response: Object) -> Usage | None:
    usage = read_usage(response.get("usage"), "input_tokens", "output_tokens", response.get("service_tier"))
    # Hosted tools have a fee for each call, which the usage leaves out. Opening a page is no search.
    calls = [
        item.get("type")
        for item in as_objects(response.get("output"))
        if as_object(item.get("action")).get("type") in (None, "search")
    ]
    fees = counts(
        web_searches=calls.count("web_search_call"), storage_searches=calls.count("file_search_call")
    )
    return replace(usage, details={**usage.details, **fees}) if usage and fees else usage
