"""A run as its agent and its operators see it. Times are Unix seconds."""

from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from headway_detectors.calls import Outcome, Transport
from headway_detectors.state.halts import Status
from headway_detectors.state.reviews import Review, Reviews
from headway_detectors.state.run import RunState
from headway_detectors.state.spend import total
from headway_detectors.state.steps import Grade, Step
from headway_detectors.verdict import Decision, Scope, Verdict


class VerdictReport(Struct):
    """A decision and its grounds. `evidence` holds step numbers; `until` is when a timed pause ends."""

    decision: Decision
    reason: str | None
    detail: str | None
    evidence: tuple[int, ...]
    scope: Scope | None
    until: float | None


class StepReport(Struct):
    """One answered call. Its lane is `wire`, `reported`, or the conversation that told of it."""

    lane: str
    step: int
    tool: str
    transport: Transport
    outcome: Outcome
    grade: Grade | None  # None for a step that was not judged.
    seconds: float
    summary: str


class SpendReport(Struct):
    """What the run's LLM calls have used. Costs are in US dollars. The totals include the estimates."""

    input_tokens: int
    output_tokens: int
    tokens: int
    cost: float
    unpriced_models: tuple[str, ...]
    calls_without_usage: int
    estimated_tokens: int
    estimated_cost: float
    unread: tuple[str, ...]
    unfetched_responses: int


class ReviewReport(Struct):
    """`verdict` is stuck, fine, unsure or failed. `why` is the reviewing model's own text."""

    lane: str
    step: int
    at: float
    verdict: str
    why: str
    tokens: int
    cost: float


class ReviewsReport(Struct):
    """The run's second opinions, which only people see. Their spend is apart from the run's own."""

    questions: int
    tokens: int
    cost: float
    is_estimate: bool
    latest: list[ReviewReport]


class RunReport(VerdictReport):
    run: str
    state: Status
    steps: int
    calls: int
    spend: SpendReport
    started_at: float | None
    progress_at: float
    halts: list[VerdictReport]
    window: list[StepReport]


def describe_run(run_id: str, state: RunState) -> dict[str, object]:
    fields: dict[str, object] = to_builtins(report_run(run_id, state))
    return {"run": run_id, "state": state.status} | fields


def report_run(run_id: str, state: RunState) -> RunReport:
    spend = total(state.spend)
    return RunReport(
        **asdict(report_verdict(state.verdict)),
        run=run_id,
        state=state.status,
        steps=state.steps,
        calls=state.wire_steps + spend.calls,
        spend=SpendReport(
            spend.input_tokens,
            spend.output_tokens,
            spend.tokens,
            round(spend.cost, 6),
            spend.unpriced,
            spend.unmetered,
            spend.estimated_tokens,
            round(spend.estimated_cost, 6),
            spend.unread,
            len(spend.pending),
        ),
        started_at=state.started_at,
        progress_at=state.last_progress,
        halts=[report_verdict(halt.verdict) for halt in state.halts],
        window=[
            report_step(name, step)
            for name, lane in state.lanes.items()
            for step in lane.steps
            if not step.is_copy
        ],
    )


def report_reviews(reviews: Reviews) -> ReviewsReport:
    spend, latest = reviews.spend, list(map(report_review, reviews.latest))
    return ReviewsReport(reviews.questions, spend.tokens, round(spend.cost, 6), spend.is_estimate, latest)


def report_review(one: Review) -> ReviewReport:
    return ReviewReport(
        one.lane, one.step, one.at, one.verdict, one.why, one.spend.tokens, round(one.spend.cost, 6)
    )


def report_verdict(verdict: Verdict) -> VerdictReport:
    reason, detail = verdict.reason or None, verdict.detail or None
    return VerdictReport(verdict.decision, reason, detail, verdict.evidence, verdict.scope, verdict.until)


def report_step(lane: str, step: Step) -> StepReport:
    reading, seconds = step.classification, round(step.ended - step.started, 3)
    return StepReport(
        lane, step.number, step.tool, reading.transport, reading.outcome, step.grade, seconds, reading.summary
    )
