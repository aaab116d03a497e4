"""Which halt a false alarm is about, and its remedy as lines for the configuration file."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from headway_detectors.judging.false_alarms import Remedy
from headway_detectors.state.halts import Halt
from headway_detectors.state.interventions import HaltRecord, Rule
from headway_detectors.state.run import RunState
from headway_detectors.verdict import Reason
from headway_proxy.config import Config, format_duration
from headway_proxy.config.patterns import ToolPattern

_DURATIONS = ("watch", "max_wait")
_HIDDEN_WORD = re.compile(r"(?<=/)\{[0-9a-f]{2}\}")  # A segment of a path that a tool's name does not show.


def objection(state: RunState) -> str:
    """Why the run has no alarm that could be false. Empty if it has one."""
    if any(halt.verdict.reason == Reason.OPERATOR for halt in state.halts):
        return "A person halted this run, and only a resume lifts that."
    if _loops(state) or (not state.halts and disputed(state)):
        return ""
    if state.halts:
        return "This run was halted for a budget or a quota, not for a loop. Let it go on by adding to that."
    return "This run has not been halted for a loop."


def disputed(state: RunState) -> HaltRecord | None:
    """That of the latest loop's halt that stands, or else of the latest there was."""
    standing = [halt.verdict for halt in _loops(state)]
    records = (one for one in reversed(state.operator.halt_records) if one.grounds)
    return next((one for one in records if one.verdict in standing or not standing), None)


def _loops(state: RunState) -> list[Halt]:
    return [one for one in (*state.halts, *state.observed_halts) if not (one.is_budget or one.is_binding)]


def written(remedy: Remedy, record: HaltRecord, config: Config) -> tuple[str, list[str]]:
    """The YAML, and what to say about it."""
    rule, remarks = remedy.rule, [*_effects(remedy)]
    limits = _settings(rule)
    document: dict[str, Any] = {} if rule.tools else {"limits": limits}
    halting = next(one.step for one in record.steps if one.step.number == record.number)
    for upstream, tool in rule.tools:
        name = _HIDDEN_WORD.sub("*", tool.removeprefix(f"{upstream} "))
        own = config.upstreams[upstream].tools if upstream in config.upstreams else {}
        matched = next((one for one in (*own, *config.tools) if ToolPattern(one).matches([name])), "")
        if record.grounds and (upstream, tool) == (halting.upstream, halting.tool):
            matched = record.grounds.pattern
        if "*" in matched and matched != name and ToolPattern(matched).matches([name]):
            remarks.append(f'The first match wins, so put it above "{matched}" and copy its settings.')
        elif matched:  # Which may have given the tool its name.
            name = matched
            remarks.append(f'Add it to the entry "{matched}" that you have.')
        if name != matched and _HIDDEN_WORD.search(tool):
            remarks.append(
                f'A * in "{name}" stands for a word that is not stored. Put it in, to spare no more.'
            )
        has_siblings = upstream in config.upstreams and len(config.upstreams) > 1
        section = document
        if matched in own or (has_siblings and name not in config.tools):
            section = document.setdefault("upstreams", {}).setdefault(upstream, {})
        section.setdefault("tools", {})[name] = {"exempt": True} if rule.exempt else {"limits": dict(limits)}
    return yaml.safe_dump(document, sort_keys=False, width=1000), remarks


def in_words(rule: Rule) -> str:
    settings = " and ".join(f"{name} {value}" for name, value in _settings(rule).items())
    return f"{settings or 'exempt'} for {' and '.join(tool for _, tool in rule.tools) or 'every tool'}"


def _settings(rule: Rule) -> dict[str, str | int]:
    return {name: format_duration(value) if name in _DURATIONS else value for name, value in rule.limits}


def _effects(remedy: Remedy) -> Iterator[str]:
    rule = remedy.rule
    yield f"In replay it spares the {remedy.stored} stored steps and {remedy.further:,} more like them."
    if not rule.tools:
        yield "The calls were to too many tools for a rule of their own, so it covers every tool."
    yield _cost(rule)


def _cost(rule: Rule) -> str:
    limits, who = dict(rule.limits), "this tool" if len(rule.tools) == 1 else "these tools"
    if rule.exempt:
        return f"No limit left enough room. Only a budget would now end a real loop on {who}."
    if seconds := limits.get("watch") or limits.get("max_wait"):
        return f"A real loop on {who} could now last {format_duration(seconds)}, unless a budget ends it."
    return f"A real loop on {who} is still halted, but later."
