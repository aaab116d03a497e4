"""Judge the steps that a conversation tells of. They have already run, so no single call can be refused."""

from collections.abc import Sequence
from dataclasses import replace as replace_settings
from enum import Enum, auto

from msgspec.structs import replace

from headway_detectors.halts import Halt
from headway_detectors.judge import judge_step
from headway_detectors.limits import Terms
from headway_detectors.observation import WIRE, Observation
from headway_detectors.run import Entry, Refusals, RunState
from headway_detectors.states import Event, move
from headway_detectors.steering import latest_verdict, status_under
from headway_detectors.threads import Thread
from headway_detectors.verdict import Decision, Reason, Scope, Verdict

_MOST_LIFTS = 3
_MOST_DEGENERATE = 3
_LATEST_HALT = 10  # The call by which an exact loop is promised to be halted.
_ON_CAUTION = "If you try it again and it fails the same way, the conversation will be halted."


class Moment(Enum):
    """When a step is read, which decides what may follow from it."""

    LIVE = auto()  # The agent has heard every verdict before this one.
    JOINED = auto()  # The latest step of a history that is read late, so the agent was never told.
    PAST = auto()  # The agent has gone on since.


def judge_told_step(
    state: RunState, thread: Thread, observation: Observation, terms: Terms, step_id: bytes, moment: Moment
) -> Entry:
    name = observation.intent.lane
    lane = state.lane(name)
    # A conversation is one agent at one task, however its run came by its id.
    entry = judge_step(state, observation, replace(terms, inferred=False), step_id, lane.count + 1)
    if entry.halts is None or entry.halts[-1].is_budget:
        return entry
    verdict, unhalted = entry.halts[-1].verdict, replace(entry, halts=None)
    if moment is Moment.PAST or (moment is Moment.JOINED and len(verdict.evidence) + 1 < _LATEST_HALT):
        return replace(unhalted, verdict=replace(verdict, decision=Decision.REPLAN, scope=None, until=None))
    if verdict.scope is not Scope.CONVERSATION and thread.cautioned_at <= lane.success_attempt:
        # Only the model can leave one tool alone, so it is asked to, once.
        return replace(unhalted, verdict=replace(verdict, advice=f"{verdict.advice} {_ON_CAUTION}"))
    halt = _conversation_halt(verdict, name, terms, observation.ended)
    return replace(entry, verdict=halt.verdict, halts=(*state.halts, halt))


def judge_provider(state: RunState, observation: Observation, terms: Terms, lanes: Sequence[str]) -> Entry:
    """Judge a provider's refusal of a key or its outage, which is no step. An answer ends both `lanes`."""
    limits = replace_settings(terms.limits, budgets=())
    entry = judge_step(state, observation, replace(terms, limits=limits), b"", state.steps)
    if observation.classification.failed:
        return entry
    return Entry(entry.at, entry.verdict, entry.lane, halts=entry.halts, dropped_lanes=lanes)


def judge_degenerate_answer(state: RunState, lane: str, count: int, terms: Terms, now: float) -> Entry:
    """`count` is how many answers in a row have been one phrase over and over."""
    which = "The answer" if count == 1 else f"Each of the last {count} answers"
    verdict = Verdict(
        Decision.REPLAN,
        Reason.DEGENERATE_OUTPUT,
        f"{which} turned into one phrase, repeated over and over.",
        advice="Do not go on with that text. Answer briefly, in other words.",
    )
    if count < _MOST_DEGENERATE or any(halt.stops_conversation(lane) for halt in state.halts):
        return Entry(now, verdict, lane)
    halt = _conversation_halt(replace(verdict, decision=terms.limits.on_stuck), lane, terms, now)
    return Entry(now, halt.verdict, lane, halts=(*state.halts, halt))


def hear_person(state: RunState, name: str, thread: Thread, now: float) -> Entry | None:
    """A new user message after a finished turn is progress, and lifts a loop's stop. None if it does not.

    It may come from a hook or another agent, so it lifts only a few times without progress.
    """
    lane = state.lane(name)
    halts = tuple(halt for halt in state.halts if not halt.stops_conversation(name))
    if halts == state.halts:
        return Entry(now, latest_verdict(halts), name, cleared_lanes=[name], progressed=True, thread=thread)
    lifts = 0 if lane.success_attempt > thread.lifted_at else thread.lifts
    if lifts >= _MOST_LIFTS:
        return None
    return Entry(
        now,
        latest_verdict(halts),
        name,
        cleared_lanes=[name, WIRE],
        progressed=True,
        status=status_under(move(state.status, Event.RESUME), halts),
        halts=halts,
        refusals=Refusals(),
        thread=replace(thread, lifts=lifts + 1, lifted_at=lane.attempt, cautioned_at=0, degenerate=0),
    )


def _conversation_halt(verdict: Verdict, lane: str, terms: Terms, now: float) -> Halt:
    until = verdict.until or (now + terms.limits.cool_down if terms.inferred else None)
    return Halt(replace(verdict, scope=Scope.CONVERSATION, until=until), lane)
