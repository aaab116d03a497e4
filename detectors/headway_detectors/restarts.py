"""An agent that is started again after its conversation was halted, and gets stuck again."""

from itertools import takewhile

from msgspec.structs import replace

from headway_detectors.state.run import RunState
from headway_detectors.state.threads import Thread
from headway_detectors.verdict import Decision, Reason, Scope, Verdict

_MOST_RESTARTS = 2
_LOOPS = frozenset({Reason.REPEAT, Reason.CYCLE, Reason.STALL, Reason.REWORDING, Reason.FAILURE_CAP})


def restarts_of(state: RunState, opening: bytes) -> int:
    """For a conversation that begins now. Siblings that began before a halt are no restarts of it."""
    halted = _halted_in_a_row(state, opening)
    return halted[0].restarts + 1 if halted else 0


def has_relapsed(thread: Thread, verdict: Verdict) -> bool:
    """Whether a restarted conversation has been told of a loop, and has gone on with it."""
    is_looping = (
        one.decision is Decision.REPLAN and one.reason in _LOOPS for one in (thread.verdict, verdict)
    )
    return thread.restarts > 0 and all(is_looping)


def widened(state: RunState, lane: str, thread: Thread, verdict: Verdict) -> Verdict:
    """The halt of a conversation, made one of the run if restarting is all that its owner does."""
    if (
        verdict.until
        or min(thread.restarts, len(_halted_in_a_row(state, thread.opening, lane))) < _MOST_RESTARTS
    ):
        return verdict
    detail = f"{verdict.detail.rstrip('.')}, after {thread.restarts} restarts that followed a halt."
    return replace(verdict, scope=Scope.RUN, detail=detail)


def _halted_in_a_row(state: RunState, opening: bytes, but: str = "") -> list[Thread]:
    """The latest conversations with this opening, back to a healthy one. A timed halt does not count."""
    halted = {
        halt.lane
        for halt in state.halts
        if halt.verdict.scope is Scope.CONVERSATION and not halt.verdict.until
    }
    if not halted:
        return []
    alike = (
        lane
        for lane, thread in reversed(state.threads.items())
        if thread.opening == opening and thread.tip.key and lane != but
    )
    return [state.threads[lane] for lane in takewhile(halted.__contains__, alike)]
