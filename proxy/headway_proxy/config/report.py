"""Describes the settings in force, with secrets hidden."""

from collections.abc import Iterator
from dataclasses import fields

from pydantic import SecretStr

from headway_detectors.limits import Limits
from headway_proxy.config.addresses import hide_password
from headway_proxy.config.limit_settings import BUDGET_KEYS, LimitSettings, merge_limits
from headway_proxy.config.model import Config, Profile, Tool, Upstream
from headway_proxy.config.units import format_duration, format_size

_LIMIT_KEYS = [field.name for field in fields(Limits) if field.name != "budgets"]
_VALUE_COLUMN = 31


def describe_config(config: Config) -> str:
    """Return every global setting, then what each profile, upstream and tool changes."""
    lines = list(_global_lines(config))
    for name, profile in config.profiles.items():
        lines += ["", f"Profile {name}", *_profile_lines(config, name, profile)]
    for name, upstream in config.upstreams.items():
        lines += ["", f"Upstream {name}", *_upstream_lines(upstream)]
    if not config.upstreams:
        lines += ["", "No upstreams yet. Add one with --upstream NAME=URL, or under 'upstreams' in a file."]
    return "\n".join(lines)


def _global_lines(config: Config) -> Iterator[str]:
    yield "Proxy"
    yield _row("listen", config.listen)
    yield _row("admin.listen", config.admin.listen)
    yield _row("admin.token", _presence(config.admin.token))
    yield _row("store", hide_password(config.store))
    yield _row("secret", _presence(config.secret))
    for key in ("mode", "on_error", "summaries", "log_format", "tracing"):
        yield _row(key, getattr(config, key))
    yield _row("inspect_limit", format_size(config.inspect_limit))
    yield _row("conversation_limit", format_size(config.conversation_limit))
    for key, value in config.runs:
        yield _row(f"runs.{key}", value)
    yield "\nLimits"
    limits = merge_limits([config.limits])
    derived = {"repeat_threshold": "by the kind of answer", "failure_cap": limits.most_failures}
    for key in _LIMIT_KEYS:
        value = getattr(limits, key)
        yield _row(key, derived.get(key) if value is None else value)
    for key in BUDGET_KEYS:
        yield _row(key, getattr(config.limits, key))
    if config.prices:
        yield "\nPrices, in US dollars for a million tokens"
    for model, price in config.prices.items():
        yield _row(model, ", ".join(f"{kind} {amount:g}" for kind, amount in price if amount is not None))


def _profile_lines(config: Config, name: str, profile: Profile) -> Iterator[str]:
    yield _row("runs", ", ".join(profile.runs) or f"those that send Headway-Profile: {name}")
    yield _row("mode", profile.mode or config.mode)
    yield from _changed_limits(profile.limits, depth=1)


def _upstream_lines(upstream: Upstream) -> Iterator[str]:
    for key in ("url", "protocol", "timeout", "connect_timeout", "trusted", "exempt"):
        yield _row(key, getattr(upstream, key))
    yield from _changed_limits(upstream.limits, depth=1)
    for pattern, tool in upstream.tools.items():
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


def _presence(secret: SecretStr | None) -> str:
    return "set (hidden)" if secret else "not set"


def _row(key: str, value: object, depth: int = 1) -> str:
    if value is None:
        value = "off"
    elif isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, float):
        value = f"${value:g}" if key == "max_cost" else format_duration(value)
    return f"{'  ' * depth + key:<{_VALUE_COLUMN - 1}} {value}"
