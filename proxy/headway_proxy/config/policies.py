"""The settings that apply to one call, worked out ahead of time for every case the configuration allows."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from headway_detectors.judging.commands import CallPolicy, Halting
from headway_detectors.limits import Budget, Limits
from headway_detectors.plugins.hooks import Hooks, Runner, UnknownPluginError, load_hooks
from headway_detectors.verdict import Scope
from headway_proxy.config.errors import ConfigError, KeyPath, format_path
from headway_proxy.config.model import Config, Mode, Profile, Upstream
from headway_proxy.config.patterns import ToolPattern
from headway_proxy.config.sections import LimitSettings, merge_budget, merge_limits, merge_quotas

_ANY = ""  # Stands for every upstream that is not configured.


class Policies:
    def __init__(self, config: Config, runner: Runner | None = None) -> None:
        try:
            hooks = load_hooks(config.plugins, runner)
        except UnknownPluginError as error:
            raise ConfigError(f"plugins: {error}") from error
        self._config, self._matched = config, set[tuple[str, str]]()
        self._default = _ProfilePolicies(config, Profile(), hooks)
        self._by_profile: dict[str | None, _ProfilePolicies] = {
            name: _ProfilePolicies(config, profile, hooks) for name, profile in config.profiles.items()
        }

    def for_call(self, profile: str | None, upstream: str, names: Sequence[str]) -> CallPolicy:
        """Return a shared, immutable policy. A profile or upstream that is not configured adds nothing."""
        policies = self._by_profile.get(profile, self._default)
        upstream = upstream if upstream in policies.upstreams else _ANY
        for text, pattern, policy in policies.tools[upstream]:
            if pattern.matches(names):
                self._matched.add((upstream, text))
                return policy
        return policies.upstreams[upstream]

    def without_a_stated_id(self, policy: CallPolicy, *, is_shared: bool, is_plain_http: bool) -> CallPolicy:
        """`is_shared`: the id stands for every agent of one caller. Any program may speak plain HTTP."""
        limits, setting, halting = policy.limits, self._config.without_run_id, Halting.ANYTHING
        if limits.budgets and is_shared:  # It has no start or end. A bill must still be bounded.
            budgets = (dataclasses.replace(one, max_steps=None, max_run_time=None) for one in limits.budgets)
            limits = dataclasses.replace(limits, budgets=tuple(budgets))
        if setting != "enforce" and (is_shared or is_plain_http):
            # Nothing tells a health check from a loop, unless a setting says how many repeats are too many.
            may_be_a_check = is_shared and is_plain_http and not limits.repeat_threshold
            halting = Halting.NOTHING if may_be_a_check else Halting.REPEATED_CALLS
        if setting == "observe":
            policy = replace(policy, enforce=False, observes_upstream=False)
        return replace(policy, limits=limits, inferred=True, halting=halting)

    def unmatched(self, upstreams: Sequence[str]) -> list[str]:
        """The keys of the top-level tool patterns, and of these upstreams', that no call has matched."""
        anywhere = {text for _, text in self._matched}
        idle: list[KeyPath] = [("tools", text) for text in self._config.tools if text not in anywhere]
        for name in upstreams:
            own = self._config.upstreams[name].tools
            idle += [("upstreams", name, "tools", text) for text in own if (name, text) not in self._matched]
        return [format_path(path) for path in idle]

    def for_recorded_call(self, profile: str | None, upstream: str, tool: str, matched: str) -> CallPolicy:
        """A recording keeps one of a call's names. The pattern that it `matched` stands for the rest."""
        by_upstream = self._by_profile.get(profile, self._default).tools
        tools = by_upstream.get(upstream, by_upstream[_ANY])
        is_renamed = any(text == matched and policy.tool_name == tool for text, _, policy in tools)
        names = [] if is_renamed else [tool.removeprefix(f"{upstream} ")]
        for text, pattern, policy in tools:
            if text == matched or pattern.matches(names):
                return policy
        return self.for_call(profile, upstream, ())


class _ProfilePolicies:
    def __init__(self, config: Config, profile: Profile, hooks: Hooks | None) -> None:
        layers = (config.limits, profile.limits)

        def limits_of(budgets: tuple[Budget, ...], *below: LimitSettings) -> Limits:
            return dataclasses.replace(merge_limits((*layers, *below)), budgets=budgets)

        run_budgets = merge_budget(Scope.RUN, "run", *layers)
        enforce = (profile.mode or config.mode) is Mode.ENFORCE
        run = CallPolicy(
            limits=limits_of(run_budgets),
            quotas=merge_quotas(config.quotas),
            hooks=hooks,
            enforce=enforce,
            max_questions=config.review.max_questions if config.review else 0,
        )
        self.upstreams: dict[str, CallPolicy] = {}
        self.tools: dict[str, list[tuple[str, ToolPattern, CallPolicy]]] = {}
        for name, upstream in {_ANY: Upstream.model_construct(), **config.upstreams}.items():
            budgets = run_budgets + merge_budget(Scope.UPSTREAM, f"upstream:{name}", upstream.limits)
            limits = limits_of(budgets, upstream.limits)
            section = None if name == _ANY else (name, "")
            self.upstreams[name] = replace(
                run, limits=limits, exempt=upstream.exempt, trusted=upstream.trusted, section=section
            )
            if enforce and upstream.mode is Mode.OBSERVE:
                self.upstreams[name] = replace(self.upstreams[name], enforce=False, observes_upstream=True)
            self.tools[name] = []
            for pattern, tool in (*upstream.tools.items(), *config.tools.items()):
                tool_budgets = budgets + merge_budget(Scope.CALLS, f"tool:{name}:{pattern}", tool.limits)
                policy = replace(
                    self.upstreams[name],
                    limits=limits_of(tool_budgets, upstream.limits, tool.limits),
                    rules=tool.rules(),
                    exempt=upstream.exempt if tool.exempt is None else tool.exempt,
                    tool_name=tool.name,
                    section=(name, pattern),
                )
                self.tools[name].append((pattern, ToolPattern(pattern), policy))
