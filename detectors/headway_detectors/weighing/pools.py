"""Tell a pool, whose workers each meet a failure once, from one agent that goes on regardless.

Calls do not name their workers, so a run's overlapping calls and bursts have to stand in for a head count.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from itertools import takewhile

from msgspec.structs import replace

from headway_detectors.observing.observation import Intent, Observation
from headway_detectors.outcomes import Cause
from headway_detectors.state.crowd import FEW_TRIES_TIME, copies_of
from headway_detectors.state.room import DIRECT
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import Grade, Lane, Step
from headway_detectors.weighing.pacing import transient_failures

_WORKERS_PER_CALL = 8  # For each call that is under way, this many workers may be busy with something else.
_FEW_TRIES = 6  # More than a worker that backs off makes in `FEW_TRIES_TIME`.
_FEWEST_WORKERS = 10  # That are allowed for, however few were seen at once.
_REFRESH = 5.0  # Seconds that a pool is given to replace a token.


class Blame(Enum):
    """Which of the failures before a call its caller is taken to have seen."""

    ALL = auto()
    OWN = auto()  # Those of the same call.
    NONE = auto()


def blame_for(state: RunState, lane: Lane, observation: Observation, *, is_a_step: bool) -> Blame:
    """A provider's failure is no step."""
    intent, classification = observation.intent, observation.classification
    if classification.transient:
        return _in_an_outage(state, lane, intent) if intent.lane in DIRECT else Blame.ALL
    if classification.cause is not Cause.CREDENTIAL:
        return Blame.ALL
    if not is_a_step:  # Its answers are not kept, and each conversation is a worker.
        spend = state.spend.get(intent.upstream)
        has_worked = bool(spend and (spend.tokens or spend.unmetered))
    elif intent.lane in DIRECT and state.crowd.widest > 1:
        has_worked = _has_worked(lane.steps, intent)
    else:
        return Blame.ALL
    return Blame.NONE if _shares_an_expiry(state, lane, intent, has_worked=has_worked) else Blame.ALL


def is_a_pools_pace(tries: Sequence[Step], copies: int, intent: Intent, counted: int = 0) -> bool:
    """Whether workers that all make one call, `copies` at once, could try so often and still back off."""
    span = max(tries[-1].classification.wait or 0.0, FEW_TRIES_TIME)
    recent = [step.number for step in tries if intent.started - step.ended < span]
    # The window keeps only part of a wide attempt, but the numbers show how many calls it had.
    count = max(counted if recent else 0, len(recent), max(recent, default=0) - min(recent, default=0))
    return count < _FEW_TRIES * max(copies, _FEWEST_WORKERS)


def with_watched_tries(state: RunState, lane: Lane, intent: Intent) -> Lane:
    """The lane to judge by: that of the run, with this call's tries that its window has not kept."""
    watched = state.crowd.watched
    if not watched or watched[-1].call != intent.call or intent.lane not in DIRECT:
        return lane
    kept = {step.number for step in lane.steps}
    lost = [step for step in watched if step.number not in kept]
    if not lost:
        return lane
    others = lane.steps[max(len(kept) + len(lost) + 1 - lane.capacity, 0) :]
    steps = sorted([*lost, *others], key=lambda step: step.attempt)
    return replace(lane, latest=steps, blocks=[], packed=0)


def mark_of_a_try(call: bytes) -> bytes:
    """Remembered in place of a call that found the service unavailable, and so is still unanswered."""
    return call[::-1]


def _in_an_outage(state: RunState, lane: Lane, intent: Intent) -> Blame:
    crowd = state.crowd
    if crowd.widest == 1 and not crowd.is_quick:
        return Blame.ALL
    failures = transient_failures(lane.steps, intent.upstream, intent.tool)
    if intent.call == crowd.shared and (own := [step for step in failures if step.call == intent.call]):
        return Blame.NONE if is_a_pools_pace(own, crowd.widest, intent, crowd.shared_tries) else Blame.ALL
    tries = Counter(step.call for step in failures)
    if not tries.keys() - {intent.call}:
        return Blame.ALL
    if mark_of_a_try(intent.call) in lane.seen:
        return Blame.OWN
    # A worker stays with its item, so more items left behind than there are workers is a race down a list.
    left_behind = max(len({step.attempt for step in failures if tries[step.call] == 1}), crowd.first_tries)
    return Blame.OWN if left_behind < _WORKERS_PER_CALL * max(crowd.widest, 2) else Blame.ALL


def _has_worked(steps: Sequence[Step], intent: Intent) -> bool:
    """Where each of many workers has a token of its own, the window cannot show them all."""
    answered = (step for step in steps if step.upstream == intent.upstream and not step.classification.failed)
    working = {step.credential for step in answered}
    return intent.credential in working or len(working) > _FEWEST_WORKERS


def _shares_an_expiry(state: RunState, lane: Lane, intent: Intent, *, has_worked: bool) -> bool:
    steps = [step for step in lane.steps if step.upstream == intent.upstream]
    steps = [step for step in steps if not step.classification.transient]
    # Another operation may go on working, as a public one does, while this one is refused.
    refusals, own = _last_refusals(steps), _last_refusals([one for one in steps if one.tool == intent.tool])
    if any(step.call == intent.call for step in own) and copies_of(intent.call, steps) == 1:
        return False  # A retry, since only one worker makes this call.
    if own and intent.started - own[-1].ended >= _REFRESH:
        return False
    if not refusals:
        return has_worked
    first = refusals[-1]
    is_start_lost = len(refusals) == len(steps) and len(lane.steps) >= lane.capacity
    since = min(first.ended, state.progress_at) if is_start_lost else first.ended
    return first.grade is Grade.WAIT and intent.started - since < _REFRESH


def _last_refusals(steps: Sequence[Step]) -> list[Step]:
    """Latest first."""
    return list(takewhile(lambda step: step.classification.cause is Cause.CREDENTIAL, reversed(steps)))
