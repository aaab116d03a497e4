"""What OpenAI's two APIs spell alike."""

from headway_proxy.protocols.llm.base import Role, Usage
from headway_proxy.protocols.llm.parsing import as_count, as_object, as_text, attachment, without, written

ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.MODEL}
_ATTACHMENTS = frozenset(
    {"image_url", "input_audio", "file", "video_url", "input_image", "input_file", "computer_screenshot"}
)
_REASONING = frozenset({"thinking", "reasoning", "reasoning_text", "redacted_thinking"})


def content_text(content: object, separator: str = "\n") -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return separator.join(filter(None, map(_part_text, content)))
    return _part_text(content)


def _part_text(part: object) -> str:
    if not isinstance(part, dict):
        return written(part)
    kind = as_text(part.get("type"))
    if kind in _ATTACHMENTS:
        return attachment(without(part, "cache_control", "prompt_cache_breakpoint"))
    if kind in _REASONING:
        return ""
    if kind in ("text", "input_text", "output_text", "refusal"):
        return as_text(part.get("refusal" if kind == "refusal" else "text"))
    return written(part)


def requires_call(tool_choice: object) -> bool:
    if not isinstance(tool_choice, dict):
        return tool_choice in ("required", "any")
    if tool_choice.get("type") == "allowed_tools":
        return as_object(tool_choice.get("allowed_tools", tool_choice)).get("mode") == "required"
    return bool(tool_choice) and tool_choice.get("type") not in ("auto", "none")


def requires_json(answer_format: object) -> bool:
    return as_object(answer_format).get("type") not in (None, "text")


def read_usage(value: object, input_name: str, output_name: str) -> Usage | None:
    usage = as_object(value)
    if usage.get(input_name) is None and usage.get(output_name) is None:
        return None
    details = as_object(usage.get(f"{input_name}_details"))
    read, output = as_count(usage.get(input_name)), as_count(usage.get(output_name))
    reasoning = as_count(as_object(usage.get(f"{output_name}_details")).get("reasoning_tokens"))
    # Some compatible servers count reasoning in the total alone.
    if as_count(usage.get("total_tokens")) == read + output + reasoning:
        output += reasoning
    return Usage(
        read,
        output,
        as_count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
        as_count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")),
    )
