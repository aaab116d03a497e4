"""One run in full: its timeline, findings and budgets, and what was done to it."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from headway_detectors.limits import Budget
from headway_detectors.state.halts import Event
from headway_detectors.state.interventions import EXTRA_NEEDED, Grant
from headway_detectors.state.run import RunState
from headway_detectors.verdict import Scope, Verdict
from headway_proxy.admin.false_alarms import in_words, objection
from headway_proxy.admin.history import CommandReport, report_command
from headway_proxy.admin.timeline import Graph, TimelineStep, timeline_of
from headway_proxy.engine.reports import (
    ReviewsReport,
    RunReport,
    VerdictReport,
    report_reviews,
    report_run,
    report_verdict,
)


class FindingReport(VerdictReport):
    """A halt or a silence that stands. An `observed` halt refuses nothing."""

    number: int
    at: float
    advice: str | None
    observed: bool


class GrantReport(Struct):
    """What was allowed beyond the limits. `run_time` is the age in seconds that the run may reach."""

    steps: int
    tokens: int
    cost: float
    run_time: float
    left_alone: bool
    rules: list[str]  # From false alarms, in words.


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


class BudgetReport(Struct):
    """Limits as the run's calls last met them, with what resumes have added.

    `name` is an upstream, or a pattern over its tools.
    """

    scope: Scope
    name: str
    steps: int | None
    tokens: int | None
    cost: float | None
    run_time: float | None


class UnsentCalls(Struct):
    """Calls to one tool, from `at` to `until`, whose `fate` was to be `refused` or is to be `held`.

    A hold ends as `held-released` when the run is resumed or stopped, as `held-refused` when the time runs
    out, or as `held-dropped` when the agent hangs up.
    """

    tool: str
    fate: str
    count: int
    at: float
    until: float


class RunDetail(RunReport):
    """The verdict at the top is the latest. `warnings` says where an order falls short.

    `revision` grows with each halt and order. `refused` counts all refused calls; `unsent` has the latest.
    """

    observed: bool
    updated_at: float
    timeline: list[TimelineStep]
    graph: Graph
    findings: list[FindingReport]
    interventions: list[InterventionReport]
    grant: GrantReport
    spent_budgets: list[SpentBudget]
    warnings: list[str]
    revision: int
    finding_count: int
    budgets: list[BudgetReport]
    refused: int
    unsent: list[UnsentCalls]
    undelivered_note: str | None
    command: CommandReport | None
    reviews: ReviewsReport
    may_be_a_false_alarm: bool


class FalseAlarm(RunDetail):
    """`rule` is YAML for the configuration file, which this run already follows, or null if none would do."""

    rule: str | None
    remarks: list[str]


def detail_of(
    run_id: str,
    state: RunState,
    now: float,
    budgets: Sequence[Budget] = (),
    spent: Sequence[Verdict] = (),
    warnings: Sequence[str] = (),
) -> RunDetail:
    operator, (timeline, graph) = state.operator, timeline_of(state)
    return RunDetail(
        **asdict(report_run(run_id, state)),
        observed=operator.observed,
        updated_at=state.updated_at,
        timeline=timeline,
        graph=graph,
        findings=[
            FindingReport(
                **asdict(report_verdict(one.verdict)),
                number=one.number,
                at=one.at,
                advice=one.verdict.advice or None,
                observed=operator.observed or one.observed,
            )
            for one in operator.findings
        ],
        interventions=[
            InterventionReport(
                one.at, one.event, one.cause, one.note, _grant(one.grant) if one.grant else None
            )
            for one in operator.interventions
            if one.event is not Event.CALL  # It only kept the run from expiring.
        ],
        grant=_grant(operator.grant),
        spent_budgets=[SpentBudget(one.reason, one.detail, EXTRA_NEEDED[one.reason]) for one in spent],
        warnings=list(warnings),
        revision=operator.revision,
        finding_count=operator.finding_count,
        budgets=[_budget(one) for one in budgets],
        refused=operator.refused_count,
        unsent=_unsent(state, now),
        undelivered_note=state.undelivered_note or None,
        command=report_command(state.launch),
        reviews=report_reviews(state.reviews),
        may_be_a_false_alarm=not objection(state),
    )


def _grant(grant: Grant) -> GrantReport:
    rules = list(map(in_words, grant.rules))
    return GrantReport(grant.steps, grant.tokens, grant.cost, grant.run_time, grant.left_alone, rules)


def _budget(budget: Budget) -> BudgetReport:
    name = budget.counter.partition(":")[2].replace(":", " ", 1).strip()
    return BudgetReport(
        budget.scope, name, budget.max_steps, budget.max_tokens, budget.max_cost, budget.max_run_time
    )


def _unsent(state: RunState, now: float) -> list[UnsentCalls]:
    calls, launch = [], state.launch
    killed_at = launch.ended_at if launch and launch.exit_status is None else None
    for one in state.operator.held:
        until = max(one.at, killed_at) if killed_at and not one.ending else one.until
        ending = one.ending or ("" if until > now else "dropped")  # Its proxy has gone.
        calls.append(UnsentCalls(one.tool, f"held-{ending}" if ending else "held", 1, one.at, until))
    calls += [UnsentCalls(one.tool, "refused", one.count, one.at, one.last) for one in state.operator.refused]
    return sorted(calls, key=lambda one: one.at)
