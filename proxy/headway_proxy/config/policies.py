"""The settings that apply to one call, worked out ahead of time for every case the configuration allows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from headway_detectors.classify import ToolRules
from headway_detectors.limits import Limits
from headway_detectors.verdict import Scope
from headway_proxy.config.limit_settings import merge_budget, merge_limits
from headway_proxy.config.model import Config, Mode, Profile
from headway_proxy.config.patterns import ToolPattern


@dataclass(frozen=True, slots=True)
class CallPolicy:
    mode: Mode
    limits: Limits
    rules: ToolRules
    exempt: bool  # Forwarded and labelled, never judged for loops. Budgets still count.
    tool_name: str | None  # Replaces the name that the protocol gave the call.
    trusted: bool


class Policies:
    def __init__(self, config: Config) -> None:
        self._default = _ProfilePolicies(config, Profile())
        self._by_profile: dict[str | None, _ProfilePolicies] = {
            name: _ProfilePolicies(config, profile) for name, profile in config.profiles.items()
        }

    def for_call(self, profile: str | None, upstream: str, names: Sequence[str]) -> CallPolicy:
        """Return a shared, immutable policy. A profile or upstream that is not configured adds nothing."""
        policies = self._by_profile.get(profile, self._default)
        for pattern, policy in policies.tools.get(upstream, ()):
            if pattern.matches(names):
                return policy
        return policies.upstreams.get(upstream, policies.run)


class _ProfilePolicies:
    def __init__(self, config: Config, profile: Profile) -> None:
        layers = (config.limits, profile.limits)
        run_budgets = merge_budget(Scope.RUN, "run", *layers)
        self.run = CallPolicy(
            mode=profile.mode or config.mode,
            limits=replace(merge_limits(layers), budgets=run_budgets),
            rules=ToolRules(),
            exempt=False,
            tool_name=None,
            trusted=False,
        )
        self.upstreams: dict[str, CallPolicy] = {}
        self.tools: dict[str, list[tuple[ToolPattern, CallPolicy]]] = {}
        for name, upstream in config.upstreams.items():
            budgets = run_budgets + merge_budget(Scope.UPSTREAM, f"upstream:{name}", upstream.limits)
            limits = replace(merge_limits((*layers, upstream.limits)), budgets=budgets)
            self.upstreams[name] = replace(
                self.run, limits=limits, exempt=upstream.exempt, trusted=upstream.trusted
            )
            for pattern, tool in upstream.tools.items():
                tool_budgets = budgets + merge_budget(Scope.CALLS, f"tool:{name}:{pattern}", tool.limits)
                policy = replace(
                    self.upstreams[name],
                    limits=replace(
                        merge_limits((*layers, upstream.limits, tool.limits)), budgets=tool_budgets
                    ),
                    rules=tool.rules(),
                    exempt=upstream.exempt if tool.exempt is None else tool.exempt,
                    tool_name=tool.name,
                )
                self.tools.setdefault(name, []).append((ToolPattern(pattern), policy))
