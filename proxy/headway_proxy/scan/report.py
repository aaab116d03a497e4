"""A scan in one screen, however many sessions it read. A log's text is shown only through `plain`."""

import heapq
import os
import shlex
from collections import Counter
from datetime import datetime
from itertools import count
from pathlib import Path, PureWindowsPath

import click

from headway_detectors.classify.redaction import Redactor
from headway_detectors.state.spend import dollars
from headway_proxy.scan.findings import Finding, Problem
from headway_proxy.scan.formats import claude_code, codex, gemini_cli, opencode
from headway_proxy.system.terminal import plain

_COMMANDS = {
    claude_code.AGENT: "claude",
    codex.AGENT: "codex",
    gemini_cli.AGENT: "gemini",
    opencode.AGENT: "opencode",
}
_MOST_SESSIONS, _MOST_PROBLEMS, _MOST_NAMES = 8, 3, 6
_LINES_A_SESSION, _OTHER_LINES = 4, 12
_LONGEST_NAME = 24
_USUAL_CAP = 5  # Dollars, where the logs show no cost.


class Report:
    def __init__(self) -> None:
        self._agents, self._totals = Counter[str](), Counter[str]()
        self._cost = self._loop_cost = self._cost_past_halt = 0.0
        self._honest_costs: dict[tuple[str, str], float] = {}  # By agent and session, with its sub-agents.
        self._unpriced: set[str] = set()
        self._worst: list[Finding] = []

    @property
    def sessions(self) -> int:
        return self._agents.total()

    def add(self, found: Finding) -> None:
        session, is_halted = found.session, found.summary.halt_after is not None
        self._agents[session.agent] += 1
        self._totals.update(calls=found.calls, helpers=int(bool(session.parent)), uncounted=found.uncounted)
        self._cost += found.cost
        self._loop_cost += found.loop_cost
        self._cost_past_halt += found.cost_past_halt
        self._unpriced |= found.unpriced
        run = session.agent, session.parent or session.id
        self._honest_costs[run] = self._honest_costs.get(run, 0) + found.cost - found.loop_cost
        if found.gravest:
            self._totals["halted" if is_halted else "told"] += 1
            self._worst = heapq.nlargest(_MOST_SESSIONS, [*self._worst, found], key=_gravity)

    def screen(self, width: int, height: int) -> str:
        lines = [*self._read(), *self._verdicts()]
        if self._unpriced:
            lines.append(f"Costs leave out {_some(sorted(self._unpriced))}: add a price under `prices`.")
        if uncounted := self._totals["uncounted"]:
            lines.append(f"Costs leave out {_count(uncounted, 'answer')} with no readable token counts.")
        if shown := self._worst[: max((height - _OTHER_LINES) // _LINES_A_SESSION, 2)]:
            lines += ["", *(line for found in shown for line in _entry(found, width))]
            others = self._totals["halted"] + self._totals["told"] - len(shown)
            rest = f"And {others:,} more, which --json lists. " if others else ""
            lines += ["", f"{rest}For the calls: headway replay --flagged FILE"]
        return "\n".join([*lines, "", *self._next_step()])

    def _read(self) -> list[str]:
        agents = _some([f"{_name(agent)} {number:,}" for agent, number in self._agents.most_common()])
        helpers = f" ({self._totals['helpers']:,} by sub-agents)" if self._totals["helpers"] else ""
        cost = f", which cost about {_money(self._cost)} at API prices" if self._cost else ""
        return [
            f"Read {_count(self.sessions, 'session')}{helpers}: {agents}.",
            f"They made {_count(self._totals['calls'], 'call')}{cost}.",
        ]

    def _verdicts(self) -> list[str]:
        halted, told = self._totals["halted"], self._totals["told"]
        if not (halted or told):
            return [click.style("Headway would have told or halted none of them.", bold=True)]
        lines = [
            click.style(
                f"Headway would have halted {halted:,}, and told {told:,} more to change course.", bold=True
            )
        ]
        if self._loop_cost:
            spared = f", {_money(self._cost_past_halt)} of it after the halt" if self._cost_past_halt else ""
            lines.append(f"The looping cost about {_money(self._loop_cost)}{spared}.")
        return lines

    def _next_step(self) -> list[str]:
        known = (agent for agent, _ in self._agents.most_common() if agent in _COMMANDS)
        agent = next(known, None)
        highest = max(
            (cost for (own, _), cost in self._honest_costs.items() if agent in (None, own)), default=0
        )
        caps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        cap = next(cap for cap in caps if cap >= 2 * highest) if highest > 0 else _USUAL_CAP
        why = f" (the costliest spent {_money(highest)} outside any loop)" if highest > 0 else ""
        command = f"headway run --max-cost {cap} -- {_COMMANDS.get(agent or '', 'YOUR_AGENT')}"
        return [f"To guard the next one{why}:", click.style(f"  {command}", bold=True)]


def problem_line(problem: Problem) -> str:
    return f"{'Skipped' if problem.is_skipped else 'In'} {_shown_path(problem.path)}: {plain(problem.cause)}."


def few_problems(problems: list[Problem]) -> list[str]:
    """Those of files that look like logs come first."""
    first = heapq.nsmallest(
        _MOST_PROBLEMS, problems, key=lambda each: (each.is_skipped, ".json" not in each.path.name)
    )
    others = len(problems) - len(first)
    rest = [f"And {_count(others, 'more file')}, which --json names."] if others else []
    return [*map(problem_line, first), *rest]


def title_of(found: Finding) -> str:
    """What a person knows the session by."""
    session = found.session
    agent = f"{_name(session.agent)}{' sub-agent' if session.parent else ''}"
    date = f"{datetime.fromtimestamp(found.started):%Y-%m-%d %H:%M}" if found.started else ""
    facts = ", ".join(filter(None, [agent, _name(PureWindowsPath(session.project).name), date]))
    return f"{facts}: {plain(found.task)}" if found.task else facts


def _entry(found: Finding, width: int) -> list[str]:
    assert found.gravest
    step, halt_after = found.gravest.judged, found.summary.halt_after
    what = f"Told at call {step.number:,}" if halt_after is None else f"Halted after call {halt_after:,}"
    cost = f", {_money(found.loop_cost)}" if found.loop_cost else ""
    outcome = plain(f"{what} of {found.last_call:,} ({step.verdict.reason}{cost})")
    call = _cut(plain(f"{step.tool} {found.gravest.arguments}".rstrip()), max(width - len(outcome) - 4, 20))
    return [
        click.style(_cut(title_of(found), width), bold=True),
        f"  {click.style(outcome, fg='magenta' if halt_after is None else 'red')}: {call}",
        f"  {plain(step.verdict.detail)}",
        f"  {_shown_path(found.path)}",
    ]


def _gravity(found: Finding) -> tuple[bool, float, float]:
    return found.summary.halt_after is not None, found.loop_cost, found.started or 0


def _shown_path(path: Path) -> str:
    """As it would be typed."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111
    if os.name == "posix" and home.name and path.is_relative_to(home):
        return plain(f"~/{shlex.quote(str(path.relative_to(home)))}")
    return plain(shlex.quote(str(path)) if os.name == "posix" else str(path))


def _name(text: str) -> str:
    return _cut(plain(Redactor().text(text[:1000])), _LONGEST_NAME)


def _money(amount: float) -> str:
    return dollars(round(amount, 2 if amount >= 0.01 else 4))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _some(names: list[str]) -> str:
    others = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {others:,} more" if others > 0 else "")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
