"""Judge the steps that a conversation tells of. They have already run, so no single call can be refused."""

from collections.abc import Sequence
from dataclasses import replace as replace_settings
from enum import Enum, auto
from itertools import takewhile

from msgspec.structs import replace

from headway_detectors.features.observation import WIRE, Intent, Observation
from headway_detectors.grading.retries import is_a_pools_pace
from headway_detectors.grading.signals import times
from headway_detectors.judging.admission import with_budget_halt
from headway_detectors.judging.budgets import check_steps
from headway_detectors.judging.halts import most_severe
from headway_detectors.judging.steering import latest_verdict, status_after_lifting, status_under
from headway_detectors.judging.steps import judge_step
from headway_detectors.limits import Terms
from headway_detectors.state.conversations import Conversation
from headway_detectors.state.halts import Event, Halt, move
from headway_detectors.state.run import Entry, Refusals, RunState
from headway_detectors.state.steps import Grade, Lane, Step, copies_of
from headway_detectors.verdict import ALLOW, Decision, Reason, Scope, Verdict

_MOST_LIFTS = 3
_MOST_DEGENERATE = 3
_LATEST_HALT = 10  # The call by which an exact loop is promised to be halted.
_TRIES_FOR_PACE = 10
_FAIR_PACE = 1.0  # Seconds between tries of one request, on average.
_ON_CAUTION = "If you try it again and it fails the same way, the conversation will be halted."
_ON_LAST_USE = "Do not call it again, or the conversation will be halted."


class Moment(Enum):
    """When a step is read, which decides what may follow from it."""

    LIVE = auto()  # The agent has heard every verdict before this one.
    JOINED = auto()  # The latest step of a history that is read late, so the agent was never told.
    PAST = auto()  # The agent has gone on since.


def is_stopped(state: RunState, lane: str) -> bool:
    """Whether a loop's stop covers the conversation."""
    return any(halt.stops_conversation(lane) for halt in state.halts)


def judge_told_step(
    state: RunState,
    thread: Conversation,
    observation: Observation,
    terms: Terms,
    step_id: bytes,
    moment: Moment,
    *,
    is_reply: bool = False,
) -> Entry:
    name = observation.intent.lane
    lane = state.lane(name)
    # A conversation is one agent at one task, however its run came by its id.
    entry = judge_step(state, observation, replace(terms, inferred=False), step_id, lane.count + 1)
    if is_reply:
        return _settled(state, thread, worded_for_a_reply(entry, lane), terms, moment)
    entry = _settled(state, thread, entry, terms, moment)
    return _with_tool_budgets(state, entry, observation.intent, terms, moment)


def _settled(state: RunState, thread: Conversation, entry: Entry, terms: Terms, moment: Moment) -> Entry:
    """A conversation can only be told or halted as a whole."""
    lane = state.lane(entry.lane)
    if entry.halts is None or entry.halts[-1].is_budget:
        return entry
    verdict, unhalted = entry.halts[-1].verdict, replace(entry, halts=None)
    if moment is Moment.PAST or (moment is Moment.JOINED and len(verdict.evidence) + 1 < _LATEST_HALT):
        return replace(unhalted, verdict=replace(verdict, decision=Decision.REPLAN, scope=None, until=None))
    if verdict.scope is not Scope.CONVERSATION and thread.cautioned_at <= lane.success_attempt:
        # Only the model can leave one tool alone, so it is asked to, once.
        return replace(unhalted, verdict=replace(verdict, advice=f"{verdict.advice} {_ON_CAUTION}"))
    return _halted(state, entry, verdict, terms)


def _with_tool_budgets(state: RunState, entry: Entry, intent: Intent, terms: Terms, moment: Moment) -> Entry:
    """The model is told when it has had its last use of a tool. One more halts the conversation."""
    budgets = terms.limits.tool_budgets
    if not budgets:
        return entry
    entry = replace(entry, counted=[budget.counter for budget in budgets])
    uses = [(budget, state.told_use.get(budget.counter, 0) + 1) for budget in budgets]
    verdict = most_severe(check_steps(budget, used) for budget, used in uses)
    if moment is not Moment.PAST and any(used > (budget.max_steps or used) for budget, used in uses):
        verdict = replace(verdict, scope=Scope.CONVERSATION)
        halts = with_budget_halt(state.halts_with(entry), verdict, intent)
        return replace(entry, verdict=verdict, halts=halts)
    if verdict.halts:
        verdict = replace(verdict, advice=_ON_LAST_USE)
    return entry if entry.verdict.halts else replace(entry, verdict=most_severe((entry.verdict, verdict)))


def judge_provider_failure(state: RunState, observation: Observation, terms: Terms) -> Entry:
    """Judge a provider's refusal of a key or its outage, which is no step."""
    limits = replace_settings(terms.limits, budgets=())
    entry = judge_step(state, observation, replace(terms, limits=limits), b"", state.steps)
    if not observation.classification.transient:
        return entry
    if not _is_hammering(state.lane(entry.lane), observation):
        return replace(entry, verdict=ALLOW, halts=None)
    if not entry.halts:
        return entry
    # Only the request that hammers is paused, not a sibling that backs off or a fallback to another model.
    verdict = replace(entry.halts[-1].verdict, scope=Scope.CALLS)
    halt = Halt(verdict, entry.lane, questions=(observation.intent.question,))
    return replace(entry, verdict=verdict, halts=(*state.halts, halt))


def note_provider_recovery(state: RunState, intent: Intent, lanes: Sequence[str], now: float) -> Entry:
    """An answer ends the failures kept in `lanes`, and the halt of a key that this one has replaced."""
    halts = tuple(halt for halt in state.halts if not halt.lets_try(intent))
    if halts == state.halts:
        return Entry(now, state.verdict, intent.lane, dropped_lanes=lanes)
    lifted = Entry(now, latest_verdict(halts), intent.lane, halts=halts, dropped_lanes=lanes)
    return replace(lifted, status=status_after_lifting(state, halts), refusals=Refusals())


def judge_degenerate_answer(state: RunState, lane: str, count: int, terms: Terms, now: float) -> Entry:
    """`count` is how many answers in a row have been one phrase over and over."""
    which = "The answer" if count == 1 else f"Each of the last {count} answers"
    verdict = Verdict(
        Decision.REPLAN,
        Reason.DEGENERATE_OUTPUT,
        f"{which} turned into one phrase, repeated over and over.",
        advice="Do not go on with that text. Answer briefly, in other words.",
    )
    if count < _MOST_DEGENERATE or is_stopped(state, lane):
        return Entry(now, verdict, lane)
    verdict = replace(verdict, decision=terms.limits.on_stuck)
    return _halted(state, Entry(now, lane=lane), verdict, terms)


def hear_person(state: RunState, name: str, thread: Conversation, now: float, moment: Moment) -> Entry | None:
    """A new user message after a finished turn is progress, and lifts a loop's stop. None if it does not.

    It may come from a hook or another agent, so it lifts only a few times without progress.
    """
    lane, thread = state.lane(name), replace(thread, cautioned_at=0)
    if moment is Moment.PAST:  # It is older than any halt, and than the calls on the wire.
        return Entry(now, latest_verdict(state.halts), name, cleared_lanes=[name], thread=thread)
    halts = tuple(halt for halt in state.halts if not halt.stops_conversation(name))
    heard = Entry(
        now, latest_verdict(halts), name, cleared_lanes=[name, WIRE], progressed=True, thread=thread
    )
    if halts == state.halts:
        return heard
    is_talk = all(step.tool == REPLY_TOOL for step in lane.steps)  # Which always finds a few new words.
    lifts = 0 if lane.success_attempt > thread.lifted_at and not is_talk else thread.lifts
    if lifts >= _MOST_LIFTS:
        return None
    return replace(
        heard,
        status=status_under(move(state.status, Event.RESUME), halts),
        halts=halts,
        refusals=Refusals(),
        thread=replace(thread, lifts=lifts + 1, lifted_at=lane.attempt, degenerate=0),
    )


def _is_hammering(lane: Lane, observation: Observation) -> bool:
    """SDKs retry in short bursts between an agent's own waits, so only the pace of many tries can tell."""
    intent, steps = observation.intent, lane.steps
    if (copies := copies_of(intent.call, steps)) > 1 and is_a_pools_pace(steps, copies, intent):
        return False  # As when one prompt is sampled many times.
    tries = steps[-_TRIES_FOR_PACE:]
    return bool(tries) and intent.started - tries[0].ended < _FAIR_PACE * len(tries)


def _halted(state: RunState, entry: Entry, verdict: Verdict, terms: Terms) -> Entry:
    until = verdict.until or (entry.at + terms.limits.cool_down if terms.inferred else None)
    verdict = replace(verdict, scope=Scope.CONVERSATION, until=until)
    halts = (*state.halts, Halt(verdict, entry.lane))
    status = status_under(entry.status or state.status, halts)
    return replace(entry, verdict=verdict, halts=halts, status=None if status is state.status else status)


# Words for a loop of text. The detectors speak of calls, and this model has made none.

REPLY_TOOL = "reply"

_OF_TALK = frozenset({Reason.REPEAT, Reason.CYCLE, Reason.STALL, Reason.REWORDING})
_OF_AN_ACTION = frozenset(
    {Reason.FAILURE_CAP, Reason.TRANSIENT_FAILURE, Reason.THROTTLE_IGNORED, Reason.IMPATIENT_POLLING}
)
_ADVICE = (
    "If you are waiting for something, wait longer. If not, do something else, or end with what you have."
)


def worded_for_a_reply(entry: Entry, lane: Lane) -> Entry:
    """`entry` is for a reply and the message after it, and `lane` does not hold that step yet."""
    verdict = entry.verdict
    if entry.step is None or not (entry.step.waste or entry.step.number in verdict.evidence):
        return entry
    worded = _worded(verdict, entry.step, lane)
    halts = entry.halts and tuple(
        replace(halt, verdict=worded) if halt.verdict == verdict else halt for halt in entry.halts
    )
    return replace(entry, verdict=worded, halts=halts)


def _worded(verdict: Verdict, step: Step, lane: Lane) -> Verdict:
    steps = [*lane.steps, step]
    if any(other.number in verdict.evidence and other.tool != step.tool for other in steps):
        return verdict  # Real calls are in the loop too.
    if verdict.reason in _OF_AN_ACTION:
        detail = verdict.detail.removeprefix("The same call to ")
        rest = detail.removeprefix(step.tool)
        return verdict if rest == detail else replace(verdict, detail=f"The action in the reply{rest}")
    if verdict.reason not in _OF_TALK:
        return verdict
    if verdict.reason == Reason.REPEAT:
        count = sum((other.call, other.result) == (step.call, step.result) for other in steps)
        detail = f"The same reply got the same message back {times(count)}."
    else:
        idle = takewhile(lambda other: other.grade is not Grade.PROGRESS, reversed(steps))
        count = sum(other.tool == step.tool for other in idle)
        detail = f"The last {count} replies" if count > 1 else "The last reply"
        detail += " and what came back brought nothing new."
    return replace(verdict, detail=detail, advice=verdict.advice and _ADVICE)
