"""Set what a configuration makes of recorded runs beside what the proxy made of them."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from headway_detectors.verdict import Decision
from headway_proxy.config import Config, Policies
from headway_proxy.recording.lines import AnswerLine, RefusalLine, Ruled, RunLine, StepLine
from headway_proxy.replay.rejudging import Rejudged, Rejudging


class Row(Struct, frozen=True):
    """A step, a refused call or a model's answer."""

    after: int  # The run's steps so far, with this one if it is a step.
    judged: Rejudged

    @property
    def recorded(self) -> Ruled:
        return self.judged.line.verdict

    @property
    def now(self) -> Ruled:
        return Ruled.of(self.judged.verdict)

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
        for judged in Rejudging(config, policies, run).play():
            after = judged.line.steps if isinstance(judged.line, StepLine) else after
            rows.append(Row(after, judged))
        first = next((line for line in run if isinstance(line, StepLine)), None)
        if rows:
            yield Comparison(name, rows, first.steps > 1 if first else rows[0].kind == "refusal")


def _outline(verdicts: Sequence[tuple[int, Ruled]]) -> dict[str, object]:
    """The fields of any replay's summary. As there, they tell of the run up to its first halt."""
    halt = next((index for index, (_, ruled) in enumerate(verdicts) if ruled.scope), None)

    def first(decision: Decision) -> tuple[int, Ruled] | None:
        return next((pair for pair in verdicts[:halt] if pair[1].decision is decision), None)

    warned, told, halted = (
        first(Decision.WARN),
        first(Decision.REPLAN),
        None if halt is None else verdicts[halt],
    )
    gravest = halted or told or warned
    return {
        "warn_at": warned[0] if warned else None,
        "replan_at": told[0] if told else None,
        "halt_after": halted[0] if halted else None,
        "reason": gravest[1].reason if gravest else None,
    }


def _brief(ruled: Ruled) -> dict[str, object]:
    return {"decision": ruled.decision, "reason": ruled.reason or None, "scope": ruled.scope}
