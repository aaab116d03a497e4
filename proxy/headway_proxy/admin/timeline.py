"""A run's steps in order, and the graph of its calls."""

from collections.abc import Iterator, Sequence
from itertools import groupby, product

from msgspec import Struct
from msgspec.structs import asdict

from headway_detectors.features.observation import OBSERVED, Intent
from headway_detectors.state.halts import Halt
from headway_detectors.state.interventions import MOST_KEPT
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import FRUITLESS, Grade, Step
from headway_detectors.verdict import ALLOW, Decision, Verdict
from headway_proxy.engine.reports import StepReport, report_step

_MOST_STEPS = 300  # Besides those that halts cite.

_Place = tuple[str, int]  # A lane, and a step's number in it.


class TimelineStep(StepReport):
    """`decision` is null if forgotten or not judged. `excerpt` needs `summaries: full`.

    A current verdict has `cited` the step, or it is part of the same loop and only `looping`.
    `past_halt` marks a call that went through only because it was `observed`, not enforced.
    """

    at: float
    decision: Decision | None = None
    reason: str | None = None
    detail: str | None = None
    progress: bool = False
    looping: bool = False
    cited: bool = False
    observed: bool = False
    past_halt: bool = False
    excerpt: str | None = None


class Node(Struct):
    """One tool in one lane."""

    lane: str
    tool: str
    calls: int = 0
    judged: int = 0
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


_Attempted = tuple[TimelineStep, int | None]  # With its attempt, if it was judged.


def timeline_of(state: RunState) -> tuple[list[TimelineStep], Graph]:
    steps = sorted([*_judged(state), *_unjudged(state)], key=lambda pair: (pair[0].at, pair[0].step))
    kept = {(one.lane, cited.step.number) for one in state.operator.halt_records for cited in one.steps}
    earlier = (pair for pair in steps[:-_MOST_STEPS] if pair[0].cited or (pair[0].lane, pair[0].step) in kept)
    steps = [*earlier, *steps[-_MOST_STEPS:]]
    return [step for step, _ in steps], _graph(steps)


def _judged(state: RunState) -> Iterator[_Attempted]:
    operator = state.operator
    recorded = [(record.lane, cited) for record in operator.halt_records for cited in record.steps]
    in_windows = (
        (name, step) for name, lane in state.lanes.items() for step in lane.steps if not step.is_copy
    )
    steps = {
        (step.started, step.number, lane): step
        for lane, step in (
            *((lane, one.step) for lane, one in recorded),
            *operator.cleared_steps,
            *in_windows,
        )
    }
    kept_verdicts = {(one.lane, one.number): one.verdict for one in operator.kept_verdicts}
    verdicts = {(lane, one.step.number): one.verdict for lane, one in recorded} | kept_verdicts
    excerpts = {(lane, one.step.number): one.excerpt for lane, one in recorded} | _excerpts(state)
    halts = (*state.halts, *state.observed_halts)
    cited, loops = _cited(state, halts, verdicts), {halt.verdict for halt in halts if halt.verdict.evidence}
    observed_lanes = {OBSERVED, *(one.lane for one in operator.kept_verdicts if one.observed)}
    is_remembered = len(kept_verdicts) < MOST_KEPT  # Otherwise a step with none may have lost it.
    for (_, number, lane), step in sorted(steps.items()):
        place = lane, number
        is_remembered = is_remembered or place in kept_verdicts
        is_observed = operator.observed or lane in observed_lanes
        passed = _halt_passed(state, halts, lane, step, verdicts.get(place, ALLOW)) if is_observed else None
        verdict = verdicts.get(place) or passed or (ALLOW if is_remembered else None)
        shown = TimelineStep(
            **asdict(report_step(lane, step)),
            at=step.started,
            decision=verdict.decision if verdict else None,
            reason=verdict.reason or None if verdict else None,
            detail=verdict.detail or None if verdict else None,
            progress=step.grade is Grade.PROGRESS,
            looping=place in cited or (step.grade in FRUITLESS and verdict in loops),
            cited=place in cited,
            observed=is_observed,
            past_halt=passed is not None,
            excerpt=excerpts.get(place) or None,
        )
        yield shown, step.attempt


def _unjudged(state: RunState) -> Iterator[_Attempted]:
    excerpts = _excerpts(state)
    for step in state.operator.unjudged:
        reading, excerpt = step.classification, excerpts.get((step.lane, step.number))
        facts = step.lane, step.number, step.tool, reading.transport, reading.outcome
        yield TimelineStep(*facts, None, 0.0, reading.summary, step.at, excerpt=excerpt), None


def _excerpts(state: RunState) -> dict[_Place, str]:
    return {(lane, number): text for lane, number, text in state.operator.excerpts}


def _cited(state: RunState, halts: Sequence[Halt], verdicts: dict[_Place, Verdict]) -> set[_Place]:
    """The evidence of each halt and of each lane's latest verdict."""
    places = {(halt.lane, number) for halt in halts for number in halt.verdict.evidence}
    standing = {halt.verdict for halt in halts}
    for name, lane in state.lanes.items():
        # A halt of the whole run is also the verdict in other lanes, whose numbers mean other steps.
        if lane.latest and (latest := verdicts.get((name, lane.latest[-1].number), ALLOW)) not in standing:
            places |= {(name, number) for number in latest.evidence}
    return places


def _halt_passed(
    state: RunState, halts: Sequence[Halt], lane: str, step: Step, verdict: Verdict
) -> Verdict | None:
    """The halt that would have refused the call, had it been enforced."""
    operator = state.operator
    records = [record for record in operator.halt_records if record.lane == lane]
    if any(record.number == step.number for record in records):
        return None
    if verdict.halts and any(one.verdict.reason == verdict.reason for one in records):
        return verdict
    began = {finding.verdict: finding.at for finding in operator.findings}
    call = Intent(step.tool, step.upstream, lane, step.call, step.question, step.credential, step.started)
    passed = (halt for halt in halts if step.started > began.get(halt.verdict, step.started))
    return next((halt.verdict for halt in passed if halt.refuses(call)), None)


def _graph(steps: Sequence[_Attempted]) -> Graph:
    nodes: list[Node] = []
    edges: dict[tuple[int, int], Edge] = {}
    for lane in dict.fromkeys(step.lane for step, _ in steps):
        positions: dict[str, int] = {}
        before: set[int] = set()
        latest = None
        # Calls sent together do not follow each other; each follows all of the attempt before.
        own = (pair for pair in steps if pair[0].lane == lane)
        for attempt, together in groupby(own, lambda pair: pair[1] or -pair[0].step):
            called: dict[int, bool] = {}
            for step, _ in together:
                position = positions.setdefault(step.tool, len(nodes))
                if position == len(nodes):
                    nodes.append(Node(lane, step.tool))
                node = nodes[position]
                node.calls += 1
                node.judged += step.grade is not None
                node.progress += step.progress
                node.looping |= step.looping
                called[position] = called.get(position, False) or step.looping
            is_after_a_gap = latest is not None and 0 < latest < attempt - 1
            for source, target in product(() if is_after_a_gap else sorted(before), called):
                edge = edges.setdefault((source, target), Edge(source, target))
                edge.count += 1
                edge.looping |= called[target]
            before, latest = set(called), attempt
    for edge in edges.values():
        edge.looping &= nodes[edge.source].looping
    return Graph(nodes, list(edges.values()))
