"""One run in full: its timeline, the graph of its calls, its findings and what was done to it."""

from collections.abc import Sequence
from itertools import groupby, product

from msgspec import Struct
from msgspec.structs import asdict

from headway_detectors.state.halts import Event
from headway_detectors.state.interventions import EXTRA_NEEDED, MOST_KEPT, Grant, UnjudgedStep
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import FRUITLESS, Grade, Step
from headway_detectors.verdict import ALLOW, Decision, Verdict
from headway_proxy.engine.reports import (
    RunReport,
    StepReport,
    VerdictReport,
    report_run,
    report_step,
    report_verdict,
)

_MOST_STEPS = 300

_Place = tuple[str, int]  # A lane, and a step's number in it.


class TimelineStep(StepReport):
    """`looping` marks the steps behind a current verdict. `decision` is null if forgotten or not judged."""

    at: float
    decision: Decision | None
    reason: str | None
    detail: str | None
    progress: bool
    looping: bool


class Node(Struct):
    """One tool in one lane."""

    lane: str
    tool: str
    calls: int = 0
    progress: int = 0
    looping: bool = False


class Edge(Struct):
    """One tool was called after another. The ends are positions in `nodes`."""

    source: int
    target: int
    count: int = 0
    looping: bool = False


class Graph(Struct):
    nodes: list[Node]
    edges: list[Edge]


class FindingReport(VerdictReport):
    """A halt or a silence that stands."""

    number: int
    at: float
    advice: str | None


class GrantReport(Struct):
    """What was allowed beyond the limits. `run_time` is the age in seconds that the run may reach."""

    steps: int
    tokens: int
    cost: float
    run_time: float
    left_alone: bool


class InterventionReport(Struct):
    at: float
    event: Event
    cause: str
    note: str
    grant: GrantReport | None


class SpentBudget(Struct):
    """`needs` is the field of a resume that adds to it."""

    reason: str
    detail: str
    needs: str


class RunDetail(RunReport):
    """The verdict at the top is the latest. `warnings` says where an order falls short."""

    observed: bool
    updated_at: float
    timeline: list[TimelineStep]
    graph: Graph
    findings: list[FindingReport]
    interventions: list[InterventionReport]
    grant: GrantReport
    spent_budgets: list[SpentBudget]
    warnings: list[str]


def detail_of(
    run_id: str, state: RunState, spent: Sequence[Verdict], warnings: Sequence[str] = ()
) -> RunDetail:
    operator = state.operator
    kept = [
        *operator.cleared_steps,
        *((name, one) for name, lane in state.lanes.items() for one in lane.steps),
    ]
    steps = sorted(kept, key=lambda pair: (pair[1].started, pair[1].number))[-_MOST_STEPS:]
    rulings = {(ruling.lane, ruling.number): ruling.verdict for ruling in operator.rulings}
    looping = _looping(state, rulings)
    timeline = [*_timeline(steps, rulings, looping), *map(_unjudged, operator.unjudged)]
    return RunDetail(
        **asdict(report_run(run_id, state)),
        observed=operator.observed,
        updated_at=state.updated_at,
        timeline=sorted(timeline, key=lambda step: step.at)[-_MOST_STEPS:],
        graph=_graph(steps, looping),
        findings=[
            FindingReport(
                **asdict(report_verdict(one.verdict)),
                number=one.number,
                at=one.at,
                advice=one.verdict.advice or None,
            )
            for one in operator.findings
        ],
        interventions=[
            InterventionReport(
                one.at, one.event, one.cause, one.note, _grant(one.grant) if one.grant else None
            )
            for one in operator.interventions
        ],
        grant=_grant(operator.grant),
        spent_budgets=[SpentBudget(one.reason, one.detail, EXTRA_NEEDED[one.reason]) for one in spent],
        warnings=list(warnings),
    )


def _grant(grant: Grant) -> GrantReport:
    return GrantReport(grant.steps, grant.tokens, grant.cost, grant.run_time, grant.left_alone)


def _looping(state: RunState, rulings: dict[_Place, Verdict]) -> set[_Place]:
    """The evidence of each halt and of each lane's latest verdict."""
    places = {(halt.lane, number) for halt in state.halts for number in halt.verdict.evidence}
    halts = {halt.verdict for halt in state.halts if halt.verdict.evidence}
    for name, lane in state.lanes.items():
        if lane.steps:
            places |= {
                (name, number) for number in rulings.get((name, lane.steps[-1].number), ALLOW).evidence
            }
        # An observed run goes on looping after the halt, and may leave its evidence behind.
        wasted = ((name, step.number) for step in lane.steps if step.grade in FRUITLESS)
        places |= {place for place in wasted if rulings.get(place) in halts}
    return places


def _timeline(
    steps: Sequence[tuple[str, Step]], rulings: dict[_Place, Verdict], looping: set[_Place]
) -> list[TimelineStep]:
    timeline = []
    is_remembered = len(rulings) < MOST_KEPT
    for lane, step in steps:
        place = lane, step.number
        is_remembered = is_remembered or place in rulings
        verdict = rulings.get(place, ALLOW)
        timeline.append(
            TimelineStep(
                **asdict(report_step(lane, step)),
                at=step.started,
                decision=verdict.decision if is_remembered else None,
                reason=verdict.reason or None,
                detail=verdict.detail or None,
                progress=step.grade is Grade.PROGRESS,
                looping=place in looping,
            )
        )
    return timeline


def _unjudged(step: UnjudgedStep) -> TimelineStep:
    reading = step.classification
    report = StepReport(
        step.lane, step.number, step.tool, reading.transport, reading.outcome, None, 0.0, reading.summary
    )
    return TimelineStep(
        **asdict(report), at=step.at, decision=None, reason=None, detail=None, progress=False, looping=False
    )


def _graph(steps: Sequence[tuple[str, Step]], looping: set[_Place]) -> Graph:
    nodes: list[Node] = []
    edges: dict[tuple[int, int], Edge] = {}
    for lane in dict.fromkeys(name for name, _ in steps):
        positions: dict[str, int] = {}
        before: set[int] = set()
        # Calls sent together do not follow each other; each follows all of the attempt before.
        for _, attempt in groupby((step for name, step in steps if name == lane), lambda step: step.attempt):
            called: dict[int, bool] = {}
            for step in attempt:
                position = positions.setdefault(step.tool, len(nodes))
                if position == len(nodes):
                    nodes.append(Node(lane, step.tool))
                node, is_looping = nodes[position], (lane, step.number) in looping
                node.calls += 1
                node.progress += step.grade is Grade.PROGRESS
                node.looping |= is_looping
                called[position] = called.get(position, False) or is_looping
            for source, target in product(sorted(before), called):
                edge = edges.setdefault((source, target), Edge(source, target))
                edge.count += 1
                edge.looping |= called[target]
            before = set(called)
    for edge in edges.values():
        edge.looping &= nodes[edge.source].looping
    return Graph(nodes, list(edges.values()))
