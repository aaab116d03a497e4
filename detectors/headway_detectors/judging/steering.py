"""Changes to a run that no call brings: a person's orders, reports of progress, and the passing of time."""

from collections.abc import Sequence

from msgspec.structs import replace

from headway_detectors.judging.halts import most_severe
from headway_detectors.state.conversations import Rounds, Stuck
from headway_detectors.state.halts import Event, Halt, Status, move
from headway_detectors.state.interventions import Intervention
from headway_detectors.state.run import Entry, Refusals, RunState
from headway_detectors.verdict import ALLOW, Decision, Reason, Scope, Verdict

_EVENTS = {Decision.PAUSE: Event.PAUSE, Decision.STOP: Event.STOP}


def status_under(status: Status, halts: Sequence[Halt]) -> Status:
    """Only a halt of the whole run moves its state; under a narrower one it is still running."""
    for halt in halts:
        if halt.verdict.scope is Scope.RUN:
            status = move(status, _EVENTS[halt.verdict.decision])
    return status


def status_after_lifting(state: RunState, halts: Sequence[Halt]) -> Status:
    """`halts` are those that are left. A new credential that works may have ended a halt of the whole run."""
    before, after = (sum(halt.verdict.scope is Scope.RUN for halt in some) for some in (state.halts, halts))
    return status_under(move(state.status, Event.RESUME), halts) if after < before else state.status


def steer(state: RunState, intervention: Intervention) -> Entry:
    return replace(_moved(state, intervention.event, intervention.at), intervention=intervention)


def _moved(state: RunState, event: Event, now: float) -> Entry:
    lanes = list(state.lanes)
    match event:
        case Event.PROGRESS:
            rounds = Rounds(stuck=Stuck(at=now), trail=state.rounds.trail)
            return Entry(
                now, latest_verdict(state.halts), cleared_lanes=lanes, progressed=True, rounds=rounds
            )
        case Event.RESUME:
            status = move(state.status, event)
            return Entry(
                now, cleared_lanes=lanes, progressed=True, status=status, halts=(), refusals=Refusals()
            )
        case Event.PAUSE | Event.STOP:
            decision, done = (
                (Decision.PAUSE, "paused") if event is Event.PAUSE else (Decision.STOP, "stopped")
            )
            halt = Halt(Verdict(decision, Reason.OPERATOR, f"A person {done} the run.", scope=Scope.RUN))
            halts = (*(other for other in state.halts if other != halt), halt)
            verdict = most_severe(
                other.verdict for other in reversed(halts) if other.verdict.scope is Scope.RUN
            )
            return Entry(now, verdict, status=move(state.status, event), halts=halts)
        case _:
            return Entry(now, state.verdict, status=move(state.status, event))


def note_user_message(state: RunState, lane: str, now: float) -> Entry:
    """A person's message is progress, and lifts the loop halt of the conversation that it was sent to."""
    halts = tuple(
        halt for halt in state.halts if halt.verdict.scope is not Scope.CONVERSATION or halt.lane != lane
    )
    return Entry(now, latest_verdict(halts), cleared_lanes=[lane], progressed=True, halts=halts)


def pass_time(state: RunState, now: float, new_task_after: float | None = None) -> Entry | None:
    """End the timed pauses that have run out. None if there is nothing to do.

    Under an inferred id, a silence of `new_task_after` is taken to start a new task.
    """
    lapsed = [halt for halt in state.halts if halt.has_lapsed(now)]
    is_new_task = (
        new_task_after is not None and bool(state.lanes) and now - state.updated_at >= new_task_after
    )
    if not lapsed and not is_new_task:
        return None
    halts = tuple(halt for halt in state.halts if not halt.has_lapsed(now))
    ended = max((halt.verdict.until or now for halt in lapsed), default=now)
    return Entry(
        now,
        latest_verdict(halts),
        cleared_lanes=list(state.lanes),
        progressed=is_new_task or any(halt.verdict.reason == Reason.PROGRESS_BUDGET for halt in lapsed),
        status=status_under(move(state.status, Event.LAPSE), halts),
        halts=halts,
        refusals=Refusals(),
        intervention=Intervention(ended, Event.LAPSE, "The pause ran out.") if lapsed else None,
    )


def latest_verdict(halts: Sequence[Halt]) -> Verdict:
    return halts[-1].verdict if halts else ALLOW
