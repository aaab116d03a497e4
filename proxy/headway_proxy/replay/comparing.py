"""Set what a configuration makes of recorded runs beside what the proxy made of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import click
from msgspec import Struct

from headway_detectors.verdict import Decision
from headway_proxy.config import Config, Policies
from headway_proxy.recording.lines import AnswerLine, RecordedVerdict, RefusalLine, RunLine, StepLine
from headway_proxy.replay.recordings import RecordingReplay, Replayed
from headway_proxy.system.terminal import plain, step_line


class Row(Struct, frozen=True):
    """A step, a refused call or a model's answer."""

    after: int  # The run's steps so far, with this one if it is a step.
    judged: Replayed

    @property
    def recorded(self) -> RecordedVerdict:
        return self.judged.line.verdict

    @property
    def now(self) -> RecordedVerdict:
        return RecordedVerdict.of(self.judged.verdict)

    @property
    def is_unknown(self) -> bool:
        """It was refused, and would now be sent, so nobody knows what it would bring."""
        return isinstance(self.judged.line, RefusalLine) and not self.judged.verdict.halts

    @property
    def is_changed(self) -> bool:
        then, now = self.recorded, self.now
        return (then.decision, then.reason, then.scope) != (now.decision, now.reason, now.scope)

    @property
    def kind(self) -> str:
        return str(self.judged.line.__struct_config__.tag)

    @property
    def tool(self) -> str:
        line = self.judged.line
        return ", ".join(line.spend) if isinstance(line, AnswerLine) else line.intent.tool


class Comparison(Struct, frozen=True):
    id: str
    rows: Sequence[Row]
    is_partial: bool  # The run began before the recording did.

    @property
    def now(self) -> dict[str, object]:
        return _outline([(row.after, row.now) for row in self.rows])

    @property
    def recorded(self) -> dict[str, object]:
        return _outline([(row.after, row.recorded) for row in self.rows])

    @property
    def is_changed(self) -> bool:
        return any(row.is_changed for row in self.rows)

    @property
    def unknown_calls(self) -> int:
        return sum(row.is_unknown for row in self.rows)

    def as_json(self) -> dict[str, object]:
        changes = [
            {
                "step": row.after,
                "kind": row.kind,
                "tool": row.tool,
                "recorded": _brief(row.recorded),
                "now": None if row.is_unknown else _brief(row.now),
            }
            for row in self.rows
            if row.is_changed
        ]
        return {
            "id": self.id,
            **self.now,
            "recorded": self.recorded,
            "changed": bool(changes),
            "changes": changes,
            "unknown_calls": self.unknown_calls,
            "partial": self.is_partial,
        }


def compare(config: Config, lines: Iterable[RunLine]) -> Iterator[Comparison]:
    """The lines may be those of several proxies, in any order of files."""
    policies, runs = Policies(config), dict[tuple[str, float], list[RunLine]]()
    for line in sorted(lines, key=lambda line: line.order):
        runs.setdefault((line.run, line.began), []).append(line)
    for (name, _), run in runs.items():
        rows, after = [], 0
        for judged in RecordingReplay(config, policies, run).play():
            after = judged.line.steps if isinstance(judged.line, StepLine) else after
            rows.append(Row(after, judged))
        first = next((line for line in run if isinstance(line, StepLine)), None)
        if rows:
            yield Comparison(name, rows, first.steps > 1 if first else rows[0].kind == "refusal")


def _outline(verdicts: Sequence[tuple[int, RecordedVerdict]]) -> dict[str, object]:
    """The fields of any replay's summary. As there, they tell of the run up to its first halt."""
    halt = next((index for index, (_, ruled) in enumerate(verdicts) if ruled.scope), None)

    def first(decision: Decision) -> tuple[int, RecordedVerdict] | None:
        return next((pair for pair in verdicts[:halt] if pair[1].decision is decision), None)

    warned, told, halted = (
        first(Decision.WARN),
        first(Decision.REPLAN),
        None if halt is None else verdicts[halt],
    )
    most_severe = halted or told or warned
    return {
        "warn_at": warned[0] if warned else None,
        "replan_at": told[0] if told else None,
        "halt_after": halted[0] if halted else None,
        "reason": most_severe[1].reason if most_severe else None,
    }


def _brief(ruled: RecordedVerdict) -> dict[str, object]:
    return {"decision": ruled.decision, "reason": ruled.reason or None, "scope": ruled.scope}


# Recorded runs that were judged again, in words.

_FACTS = {"refusal": "refused", "provider": "failed", "answer": "answered"}


def timeline(run: Comparison, rows: Iterable[Row]) -> str:
    """`rows` are those of the run that are to be shown."""
    lines = [click.style(plain(run.id), bold=True)]
    if run.is_partial:
        lines.append("  It began before the recording did, so its verdicts may differ for that alone.")
    lines += [_line(row) for row in rows if row.kind != "answer" or row.is_changed or row.now.reason]
    now, then = _ending(run.now), _ending(run.recorded)
    if now != then:
        lines.append(f"  Changed: now {now}; when recorded, {then}.")
    else:
        lines.append(f"  {'Some verdicts changed, but as' if run.is_changed else 'As'} recorded: {now}.")
    if run.unknown_calls:
        lines.append(
            f"  Refused calls that would now be sent: {run.unknown_calls}."
            " What they would bring, and what the agent would do next, is unknown."
        )
    return "\n".join(lines) + "\n"


def tally(run: Comparison) -> Counter[str]:
    now, then = run.now["halt_after"], run.recorded["halt_after"]
    counts = Counter(compared=1, changed=int(run.is_changed), runs=1, halted=int(now is not None))
    if isinstance(now, int) and isinstance(then, int):
        counts.update(earlier=int(now < then), later=int(now > then))
    else:
        counts.update(newly=int(now is not None), spared=int(then is not None))
    return counts


def changes(totals: Counter[str]) -> str:
    return (
        f"Changed from the recording: {totals['changed']} of {totals['compared']}."
        f" Newly halted: {totals['newly']}. Halted earlier: {totals['earlier']}."
        f" Halted later: {totals['later']}. Not halted within the recording any more: {totals['spared']}."
    )


def needs_bodies(config: Config) -> str:
    """What in the configuration cannot be tried on observations, or nothing."""
    tools = [tool for upstream in config.upstreams.values() for tool in upstream.tools.values()]
    tools += config.tools.values()
    keys = ("failed_when", "pending_when", "empty_when", "ignore_fields", "name")
    used = [key for key in keys if any(getattr(tool, key) for tool in tools)]
    used += ["trusted"] * any(upstream.trusted for upstream in config.upstreams.values())
    used += ["plug-ins' classifiers and embedders"] * bool(config.plugins)
    if not used:
        return ""
    return (
        f"Observations hold no content, so these act as they did when recorded: {', '.join(used)}."
        " To try new rules, record with --record-bodies."
    )


def _line(row: Row) -> str:
    judged, line = row.judged, row.judged.line
    outcome = line.classification.outcome if isinstance(line, StepLine) else _FACTS[row.kind]
    decision = "unknown" if row.is_unknown else judged.verdict.decision
    was = f"(was {row.recorded.decision} {row.recorded.reason}".rstrip() + ") " if row.is_changed else ""
    facts = f"{outcome:<10} {judged.grade or '':<8}"
    return step_line(row.after, row.tool, facts, decision, f"{was}{judged.verdict.detail}".rstrip())


def _ending(outline: dict[str, object]) -> str:
    if outline["halt_after"] is None:
        return "no halt"
    return f"halted after call {outline['halt_after']} ({plain(str(outline['reason']))})"
