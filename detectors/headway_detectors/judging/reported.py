"""Judge what an application says of itself: its milestones, and the calls that it made in-process."""

from msgspec.structs import replace

from headway_detectors.features.observation import Observation
from headway_detectors.judging.steering import status_under, steer
from headway_detectors.judging.steps import judge_step
from headway_detectors.limits import Terms
from headway_detectors.state.halts import Event
from headway_detectors.state.interventions import Intervention
from headway_detectors.state.ledger import Milestone, Receipt
from headway_detectors.state.run import Entry, RunState
from headway_detectors.verdict import Scope

# Between milestones that follow nothing but fruitless calls: 100 with new names, or 10 without.
_MOST_DOUBT = 100
_DOUBT_IF_UNNAMED = 10


def judge_milestone(state: RunState, name: bytes, now: float) -> Entry | None:
    """None once the run's reports are no longer believed, so that they cannot hide a loop for ever."""
    ledger = state.ledger
    if ledger.doubt >= _MOST_DOUBT:
        return None
    doubt = 1 if name and name not in ledger.milestones else _DOUBT_IF_UNNAMED
    entry = steer(state, Intervention(now, Event.PROGRESS, "The application reported progress."))
    return replace(entry, milestone=Milestone(name, doubt if ledger.wasted else 0))


def judge_reported_step(state: RunState, observation: Observation, terms: Terms, step_id: bytes) -> Entry:
    """Budgets are counted in the entry itself, so a step that is resent cannot be counted twice."""
    terms = state.operator.grant.applied_to(terms)
    counters = tuple(budget.counter for budget in terms.limits.budgets)
    used = [state.reported_use.get(counter, 0) + 1 for counter in counters]
    number, note = state.reported_steps + 1, state.operator.note_for_wire
    entry = _halting_the_run(state, judge_step(state, observation, terms, step_id, number, used))
    receipt = Receipt(observation.intent.tool, number, observation.classification, entry.verdict, note)
    return replace(entry, receipt=receipt, counted=counters, advised=bool(note))


def _halting_the_run(state: RunState, entry: Entry) -> Entry:
    """The lane is no conversation: a loop in it is the run's, as one on the wire is."""
    if entry.halts is None:
        return entry
    halts = tuple(
        replace(halt, verdict=replace(halt.verdict, scope=Scope.RUN))
        if halt.verdict.scope is Scope.CONVERSATION and halt.lane == entry.lane
        else halt
        for halt in entry.halts
    )
    verdict = entry.verdict
    if verdict.scope is Scope.CONVERSATION:
        verdict = replace(verdict, scope=Scope.RUN)
    status = status_under(entry.status or state.status, halts)
    return replace(entry, verdict=verdict, halts=halts, status=status)
