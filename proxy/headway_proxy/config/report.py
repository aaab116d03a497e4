"""Describes the settings in force, with secrets hidden."""

from collections.abc import Iterator, Mapping
from dataclasses import fields

from pydantic import SecretStr

from headway_detectors.limits import Limits, Quota
from headway_detectors.state.spend import dollars
from headway_detectors.verdict import Scope
from headway_proxy.config.addresses import hide_password, hide_path
from headway_proxy.config.fields import Section
from headway_proxy.config.model import STDIO_KEYS, Config, Mode, Profile, Tool, Upstream
from headway_proxy.config.sections import (
    BUDGET_KEYS,
    Evidence,
    LimitSettings,
    merge_budget,
    merge_limits,
    merge_quotas,
)
from headway_proxy.config.units import format_duration, format_size

_LIMIT_KEYS = [field.name for field in fields(Limits) if field.name != "budgets"]
_VALUE_COLUMN = 31
_SIZES = ("inspect_limit", "conversation_limit", "conversation_memory")
_SHOWN_APART = ("limits", "evidence", "prices", "profiles", "tools", "upstreams")
_WHEN_UNSET = {
    "admin.token": "not set: each start makes one",
    "admin.read_token": "none",
    "secret": "not set: the store makes one and keeps it",
    "outbound.proxy": "not set: HTTPS_PROXY and HTTP_PROXY apply",
    "outbound.ca_file": "none",
    "tls.key_file": "none",
    "forward.ca_folder": "in the user's state directory",
    "alerts.dashboard_url": "none",
    "review.api_key": "none",
}


def describe_config(config: Config) -> str:
    """Return every global setting, then what each profile, upstream and tool changes."""
    lines = list(_global_lines(config))
    for name, profile in config.profiles.items():
        lines += ["", f"Profile {name}", *_profile_lines(config, name, profile)]
    lines += ["", "Every upstream", *(_tool_lines(config.tools) if config.tools else [_row("tools", "none")])]
    for name, upstream in config.upstreams.items():
        lines += ["", f"Upstream {name}", *_upstream_lines(upstream)]
    if not config.upstreams:
        lines += ["", "No upstreams yet. Add one with --upstream NAME=URL, or under 'upstreams' in a file."]
    return "\n".join(lines)


def describe_caps(config: Config, profile: str | None = None) -> str:
    """The budget of one run, for the start of a command."""
    layers = [config.limits, *([config.profiles[profile].limits] if profile else [])]
    caps: list[str | float | None] = []
    for budget in merge_budget(Scope.RUN, "", *layers):
        caps = [
            budget.max_cost and dollars(budget.max_cost),
            budget.max_tokens and f"{budget.max_tokens:,} tokens",
            budget.max_steps and f"{budget.max_steps:,} steps",
            budget.max_run_time and format_duration(budget.max_run_time),
        ]
    upstreams = config.upstreams.values()
    others = [
        *(upstream.limits for upstream in upstreams),
        *(tool.limits for tool in config.tools.values()),
        *(tool.limits for upstream in upstreams for tool in upstream.tools.values()),
        *(each.limits for each in config.profiles.values() if not profile),
    ]
    has_more = any(merge_budget(Scope.RUN, "", limits) for limits in others)
    more = " Some profiles, upstreams or tools have caps of their own." if has_more else ""
    more += "".join(f" {_describe_quota(quota)}" for quota in merge_quotas(config.quotas))
    if not (stated := [str(cap) for cap in caps if cap]):
        return f"A run has no cap. Set one with --max-cost, --max-tokens or --max-steps.{more}"
    mode = (config.profiles[profile].mode if profile else None) or config.mode
    unenforced = ", which observe mode does not enforce" if mode is Mode.OBSERVE else ""
    return f"A run is capped at {' or '.join(stated)}{unenforced}.{more}"


def _describe_quota(quota: Quota) -> str:
    caps = [quota.max_cost and dollars(quota.max_cost), quota.max_tokens and f"{quota.max_tokens:,} tokens"]
    who = f"Each {quota.each}" if quota.each else "All runs together"
    return f"{who} may spend {' or '.join(str(cap) for cap in caps if cap)} in one {quota.per}."


def cautions(config: Config) -> Iterator[str]:
    """Settings that are valid, but will not do all that their writer may expect."""
    sections = {"limits": config.limits}
    sections |= {f"profiles.{name}.limits": profile.limits for name, profile in config.profiles.items()}
    for key, limits in sections.items():
        if (limits.max_time_without_progress or 0) >= config.runs.idle_expiry:
            yield (
                f"{key}.max_time_without_progress cannot report a silent run, which is forgotten after"
                f" {format_duration(config.runs.idle_expiry)}. Raise runs.idle_expiry above it."
            )
    if not config.client_keys and any(quota.each == "team" for quota in config.quotas):
        yield "A quota for each team counts all traffic together, since client_keys names no team."


def _global_lines(config: Config) -> Iterator[str]:
    yield "Proxy"
    for key, value in config:
        if key not in _SHOWN_APART:
            yield from _setting_lines(key, value)
    yield "\nLimits"
    limits = merge_limits([config.limits])
    derived = {"repeat_threshold": limits.patience + 1, "failure_cap": limits.most_like_failures}
    for key in _LIMIT_KEYS:
        value = getattr(limits, key)
        yield _row(key, derived.get(key) if value is None else value)
    for key in BUDGET_KEYS:
        yield _row(key, getattr(config.limits, key))
    yield from _evidence_lines(config.evidence)
    if config.prices:
        yield "\nPrices, in US dollars for a million tokens"
    for model, price in config.prices.items():
        yield _row(model, ", ".join(f"{kind} {amount:g}" for kind, amount in price if amount is not None))


def _setting_lines(key: str, value: object) -> Iterator[str]:
    """It walks the model, so that a new setting cannot be left out."""
    match value:
        case Section():
            for name, inner in value:
                yield from _setting_lines(f"{key}.{name}", inner)
        case (Section(), *_):
            for index, item in enumerate(value):
                yield from _setting_lines(f"{key}[{index}]", item)
        case dict() if value:
            for name, inner in value.items():
                yield from _setting_lines(f"{key}.{name}", inner)
        case _:
            yield _row(key, _shown(key, value))


def _shown(key: str, value: object) -> object:
    match value:
        case (SecretStr(), *others):
            return f"{len(others) + 1} set (hidden)" if others else "set (hidden)"
        case tuple() | dict():
            return ", ".join(value) or "none"
        case SecretStr():
            return hide_password(value.get_secret_value()) if key == "outbound.proxy" else "set (hidden)"
        case str() if key == "store":
            return hide_password(value)
        case str() if key == "review.url":
            return hide_path(value)
        case int() if key in _SIZES:
            return format_size(value)
    return _WHEN_UNSET.get(key) if value is None else value


def _evidence_lines(evidence: tuple[Evidence, ...]) -> Iterator[str]:
    for item in evidence:
        arguments = "".join(f", {name}={glob}" for name, glob in item.arguments.items())
        yield _row("evidence", f"{item.tool}{arguments}: {' or '.join(item.outcomes)}")


def _profile_lines(config: Config, name: str, profile: Profile) -> Iterator[str]:
    yield _row("runs", ", ".join(profile.runs) or f"those that send Headway-Profile: {name}")
    yield _row("mode", profile.mode or config.mode)
    yield from _changed_limits(profile.limits, depth=1)
    yield from _evidence_lines(profile.evidence)


def _upstream_lines(upstream: Upstream) -> Iterator[str]:
    yield _row("url", hide_path(upstream.url) or "none: for `headway mcp` only, and not relayed")
    for key in ("protocol", "timeout", "connect_timeout", "trusted", "exempt"):
        if upstream.url or key in STDIO_KEYS:
            yield _row(key, getattr(upstream, key))
    if upstream.mode == "observe":
        yield _row("mode", upstream.mode)
    yield from _changed_limits(upstream.limits, depth=1)
    yield from _tool_lines(upstream.tools)


def _tool_lines(tools: Mapping[str, Tool]) -> Iterator[str]:
    for pattern, tool in tools.items():
        yield f"  Tool {pattern}"
        yield from _rule_lines(tool)
        yield from _changed_limits(tool.limits, depth=2)


def _rule_lines(tool: Tool) -> Iterator[str]:
    for key in ("name", "exempt", "failed_when", "pending_when", "empty_when"):
        if getattr(tool, key) is not None:
            yield _row(key, getattr(tool, key), depth=2)
    if tool.ignore_fields:
        yield _row("ignore_fields", ", ".join(tool.ignore_fields), depth=2)


def _changed_limits(own: LimitSettings, depth: int) -> Iterator[str]:
    for key in (*_LIMIT_KEYS, *BUDGET_KEYS):
        if key in own.model_fields_set:
            yield _row(key, getattr(own, key), depth)


def _row(key: str, value: object, depth: int = 1) -> str:
    if value is None:
        value = "off"
    elif isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, float):
        value = dollars(value) if key.endswith("max_cost") else format_duration(value)
    return f"{'  ' * depth + key:<{_VALUE_COLUMN - 1}} {value}"
