"""What OpenAI's two APIs spell alike, and others have taken over."""

import re

from msgspec import Raw

from headway_proxy.protocols.llm.base import Role, Usage
from headway_proxy.protocols.llm.dialect import API_ROOT
from headway_proxy.protocols.llm.parsing import (
    Object,
    as_count,
    as_dollars,
    as_object,
    as_text,
    attachment,
    counts,
    decoded,
    extended,
    items,
    members,
    starts_with,
    without,
    written,
)

ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.MODEL}
# These models refuse a user message directly after a result, also when others serve them.
MISTRAL_FAMILY = re.compile(r"(?:mi|code|dev|magi|mini)stral|[mp]ixtral", re.IGNORECASE)
SIDE_CALLS = (
    ("GET", rf"{API_ROOT}/models(?:/(?:gpt|chatgpt|o\d|text-embedding|ft:)[^/]*)?"),
    ("POST", rf"{API_ROOT}(?:/deployments/[^/]+)?/(?:embeddings|moderations)"),
)
_ATTACHMENTS = frozenset(
    {"image_url", "input_audio", "file", "video_url", "input_image", "input_file", "computer_screenshot"}
)
_REASONING = frozenset({"thinking", "reasoning", "reasoning_text", "redacted_thinking"})
_TICKS_PER_DOLLAR = 10**10


def content_text(content: object, separator: str = "\n") -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return separator.join(filter(None, map(_part_text, content)))
    return _part_text(content)


def requires_call(tool_choice: object) -> bool:
    if not isinstance(tool_choice, dict):
        return tool_choice in ("required", "any")
    if tool_choice.get("type") == "allowed_tools":
        return as_object(tool_choice.get("allowed_tools", tool_choice)).get("mode") == "required"
    return bool(tool_choice) and tool_choice.get("type") not in ("auto", "none")


def requires_json(answer_format: object) -> bool:
    return as_object(answer_format).get("type") not in (None, "text")


def read_usage(value: object, input_name: str, output_name: str, service_tier: object = None) -> Usage | None:
    usage = as_object(value)
    if usage.get(input_name) is None and usage.get(output_name) is None:
        return None
    inputs, outputs = (
        as_object(usage.get(f"{input_name}_details")),
        as_object(usage.get(f"{output_name}_details")),
    )
    read, output = as_count(usage.get(input_name)), as_count(usage.get(output_name))
    reasoning = as_count(outputs.get("reasoning_tokens"))
    # Some compatible servers count reasoning in the total alone.
    if as_count(usage.get("total_tokens")) == read + output + reasoning:
        output += reasoning
    return Usage(
        read,
        output,
        as_count(inputs.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
        as_count(inputs.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")),
        counts(
            input_audio_tokens=inputs.get("audio_tokens"),
            input_image_tokens=inputs.get("image_tokens"),
            output_audio_tokens=outputs.get("audio_tokens"),
            output_image_tokens=outputs.get("image_tokens"),
        ),
        as_text(service_tier),
        cost=reported_cost(usage),
    )


def reported_cost(usage: Object) -> float | None:
    """As OpenRouter, Vercel's gateway, LiteLLM, Perplexity, DeepInfra and xAI each put it."""
    if ticks := usage.get("cost_in_usd_ticks"):
        return as_count(ticks) / _TICKS_PER_DOLLAR or None
    stated = usage.get("cost", usage.get("estimated_cost"))
    if stated is None or usage.get("currency", "USD") not in ("USD", "usd"):
        return None
    cost = as_dollars(stated.get("total_cost") if isinstance(stated, dict) else stated)
    if usage.get("is_byok"):  # The caller's own key pays the provider, and `cost` is only the gateway's fee.
        provider = as_dollars(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
        return provider + (cost or 0) if provider else None
    # A gateway may say 0 for a model that it cannot price. One that tells who paid does know.
    return cost if cost or "is_byok" in usage else None


def with_user_note(item: Raw, note: str, part_type: str) -> list[object]:
    """Some servers refuse two user messages in a row, so a user's own message takes the note in."""
    message = members(item)
    if "role" not in message or decoded(message["role"]) != "user":
        return [item, {"role": "user", "content": note}]
    return [with_more_content(message, note, part_type)]


def with_more_content(message: Object, text: str, part_type: str) -> Object:
    content = message.get("content")
    if content is not None and starts_with(content, b'"'):
        return message | {"content": extended(content, f"\n\n{text}")}
    return message | {"content": [*items(content), {"type": part_type, "text": text}]}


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
