"""Waits and retries: their pace, the failures that they meet, and whose failures those are."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import pairwise, takewhile

from msgspec.structs import replace

from headway_detectors.calls import Cause, Outcome
from headway_detectors.features.observation import DIRECT, Form, Intent, Observation
from headway_detectors.features.sketches import Sketch
from headway_detectors.grading.novelty import MOVING, NOISE, Change, is_alike
from headway_detectors.limits import Limits
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import FEW_TRIES_TIME, Grade, Lane, Step, copies_of

PATIENT = 2  # Signs of a wait that leave no doubt.

_BLOCKING = 4.5  # Seconds that a call takes.
_SLOWEST_ADVANCE = 20  # Steps between the moves of a number.
_PACE_STEPS, _LONGEST_ROUND = 4, 40  # Steps that show the pace, at least and at most.
_TOLERANCE = 0.9  # Timers fire a little early.
_FAIR_POLL = 1.0  # Seconds between polls of a job whose server names no interval.
_PATIENT_POLL = 15.0  # Seconds that a call takes, or that pass between calls.
_FAIR_RETRY = 10.0  # Seconds between retries in an outage, for an agent that does not back off.
_SHORTEST_BACKOFF = 0.05  # Below this, one pause being longer than another is noise.
_GROWTH = 1.4  # Over the longest pause so far: just under the smallest factor in common use.
_BACKED_OFF = 4.0  # A pause this many times the first has backed off, even if it has stopped growing.
_GROWING_PAUSES = 3  # A model's thinking time often grows once by chance.
_MOST_BACKED_OFF_TRIES = 20  # What has not changed by then is not going to.

# The tries that one failure has outlasted, whatever the agent changed between them.
_NEAR = 4  # Steps. Tries that are further apart have much other work between them.
_A_STEP_OF_WORK = 0.2  # What a try counts for each step since the last, if there was work between.
_DOUBTFUL_TRY = 0.25

# A pool's workers each meet a failure once, whereas one agent may go on regardless. Calls do not name
# their workers, so a run's overlapping calls and bursts stand in for a head count.
_WORKERS_PER_CALL = 8  # For each call that is under way, this many workers may be busy with something else.
_FEW_TRIES = 6  # More than a worker that backs off makes in `FEW_TRIES_TIME`.
_FEWEST_WORKERS = 10  # That are allowed for, however few were seen at once.
_REFRESH = 5.0  # Seconds that a pool is given to replace a token.


class Attribution(Enum):
    """Which of the failures before a call its caller is taken to have seen."""

    ALL = auto()
    OWN = auto()  # Those of the same call.
    NONE = auto()


def transient_failures(steps: Sequence[Step], upstream: str, tool: str) -> list[Step]:
    """The unbroken series of transient failures that a call to this tool would continue.

    Other tools of the upstream belong to it until one of them is answered.
    """
    series: list[Step] = []
    upstream_is_down = True
    for step in reversed(steps):
        if step.upstream != upstream:
            continue
        if not step.classification.transient:
            if step.tool == tool:
                break
            upstream_is_down = False
        elif upstream_is_down or step.tool == tool:
            series.append(step)
    return series[::-1]


def one_an_attempt(steps: Iterable[Step]) -> list[Step]:
    """The last of each, since parallel calls are one try."""
    return list({step.attempt: step for step in steps}.values())


def is_fair_poll(previous: Step, observation: Observation) -> bool:
    """From start to start if the server names no interval, since a long poll waits inside the call."""
    asked = previous.classification.wait
    if asked:
        return _pause_since(previous, observation) >= _TOLERANCE * asked
    return observation.intent.started - previous.started >= _TOLERANCE * _FAIR_POLL


def signs_of_waiting(lane: Lane, observation: Observation, *, is_awaiting: bool) -> int:
    """A patient pace is enough. A call that blocks, and word of something under way, are one each."""
    intent, steps = observation.intent, lane.steps
    # A watch may rest once, and then look at many things.
    ages = (age for age, step in enumerate(reversed(steps), 1) if step.question == intent.question)
    recent = steps[-min(max(next(ages, 0), _PACE_STEPS), _LONGEST_ROUND) :]
    spans = [*((step.started, step.ended) for step in recent), (intent.started, observation.ended)]
    longest = rest = max(ended - started for started, ended in spans)
    if intent.lane in DIRECT:  # In a conversation, the time between calls is the model's.
        rest = max([longest, *(later[0] - former[0] for former, later in pairwise(spans))])
        if _is_backing_off(steps, intent):
            return PATIENT
    if rest >= _TOLERANCE * _PATIENT_POLL:
        return PATIENT
    return (longest >= _BLOCKING) + (is_awaiting or _is_advancing(steps))


def awaited_for(lane: Lane, observation: Observation) -> int:
    """Word of something under way wears off with new questions, and ends when its source stops saying it."""
    left, question = lane.latest[-1].awaited_for if lane.latest else 0, observation.intent.question
    if left and not observation.under_way:
        previous = next((step for step in reversed(lane.steps) if step.question == question), None)
        left = left - 1 if previous is None else 0 if previous.is_under_way else left
    return max(left, observation.under_way)


def is_fair_retry(failures: Sequence[Step], observation: Observation, *, in_a_pool: bool) -> bool:
    pause, asked = observation.intent.started - failures[-1].ended, failures[-1].classification.wait
    # The window cannot show how the pauses grew if a pool shares it, or if they reached a ceiling long ago.
    is_at_its_ceiling = len(failures) >= _MOST_BACKED_OFF_TRIES and failures[-1].grade is Grade.WAIT
    steady = _FAIR_POLL if in_a_pool or is_at_its_ceiling else _FAIR_RETRY
    if _pause_since(failures[-1], observation) >= _TOLERANCE * (asked or steady):
        return True
    earlier = [later.started - former.ended for former, later in pairwise(failures)]
    if not earlier or pause < _SHORTEST_BACKOFF:
        return False
    return pause >= _GROWTH * max(earlier) or pause >= _BACKED_OFF * earlier[0]


def tries_before(lane: Lane, observation: Observation) -> list[list[Step]]:
    """The series that a failure may continue: its question's, its tool's, and that of the step before."""
    intent = observation.intent
    of_tool = [
        step
        for step in lane.steps
        if step.same_tool(intent)
        and not step.classification.transient
        and (step.failures or step.is_news or step.question == intent.question)
    ]
    own = [step for step in of_tool if step.question == intent.question]
    return [own, of_tool, [step for step in lane.latest[-1:] if step.result == observation.result]]


def count_failures(
    lane: Lane, seen: Observation, limits: Limits, sketch: Sketch, change: Change, lasts: Sequence[Step]
) -> tuple[float, bool]:
    """The tries with this one, and whether it is surely the failure that one of `lasts` met."""
    count, is_same = 1.0, False
    for last in lasts:
        gap = lane.attempt_of(seen.intent.started) - last.attempt
        is_like = change not in (*MOVING, Change.COUNT) and is_alike(sketch, last.sketch)
        is_among_news = (
            lane.success_attempt == last.attempt
            and lane.attempt_size > 1
            and last.question != seen.intent.question
        )
        if not last.failures or is_among_news:
            continue
        # After work, a number of the failure's own that keeps rising may be of the tests that pass.
        is_noise = change in NOISE and not (change is Change.INCIDENTAL_COUNT and gap > 1)
        if last.result == seen.result or (
            is_like and (is_noise or (change is Change.VALUES and not sketch.numbers))
        ):
            count, is_same = max(count, last.failures + _a_try(lane, seen, limits, gap)), True
        elif is_like:
            count = max(count, last.failures + _DOUBTFUL_TRY * (gap == 1 and change is Change.FEW_WORDS))
    return count, is_same


def attribute_failures(
    state: RunState, lane: Lane, observation: Observation, *, is_a_step: bool
) -> Attribution:
    """A provider's failure is no step."""
    intent, classification = observation.intent, observation.classification
    if classification.transient:
        return _in_an_outage(state, lane, intent) if intent.lane in DIRECT else Attribution.ALL
    if classification.cause is not Cause.CREDENTIAL:
        return Attribution.ALL
    if not is_a_step:  # Its answers are not kept, and each conversation is a worker.
        spend = state.spend.get(intent.upstream)
        has_worked = bool(spend and (spend.tokens or spend.unmetered))
    elif intent.lane in DIRECT and state.concurrency.widest > 1:
        has_worked = _has_worked(lane.steps, intent)
    else:
        return Attribution.ALL
    return (
        Attribution.NONE if _shares_an_expiry(state, lane, intent, has_worked=has_worked) else Attribution.ALL
    )


def is_a_pools_pace(tries: Sequence[Step], copies: int, intent: Intent, counted: int = 0) -> bool:
    """Whether workers that all make one call, `copies` at once, could try so often and still back off."""
    span = max(tries[-1].classification.wait or 0.0, FEW_TRIES_TIME)
    recent = [step.number for step in tries if intent.started - step.ended < span]
    # The window keeps only part of a wide attempt, but the numbers show how many calls it had.
    count = max(counted if recent else 0, len(recent), max(recent, default=0) - min(recent, default=0))
    return count < _FEW_TRIES * max(copies, _FEWEST_WORKERS)


def with_watched_tries(state: RunState, lane: Lane, intent: Intent) -> Lane:
    """The lane to judge by: that of the run, with this call's tries that its window has not kept."""
    watched = state.concurrency.watched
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


def _pause_since(previous: Step, observation: Observation) -> float:
    """A conversation's call may sleep before it asks, so its own time counts."""
    intent = observation.intent
    return (intent.started if intent.lane in DIRECT else observation.ended) - previous.ended


def _is_advancing(steps: Sequence[Step]) -> bool:
    """A number that was last seen on its way may only be slow to move."""
    return next((step.is_advancing for step in reversed(steps[-_SLOWEST_ADVANCE:]) if step.is_news), False)


def _is_backing_off(steps: Sequence[Step], intent: Intent) -> bool:
    """Whether this call's pauses have grown as only a timer makes them: the agent is waiting for something.

    That holds whatever the answer says, so it covers the outages and jobs whose words are unknown.
    """
    tries = one_an_attempt(
        step for step in steps if step.call == intent.call and step.ended <= intent.started
    )
    if len(tries) < _GROWING_PAUSES:
        return False
    starts = [*(step.started for step in tries[-_GROWING_PAUSES:]), intent.started]
    pauses = [later - former for former, later in pairwise(starts)]
    growing = all(later >= _GROWTH * former >= _SHORTEST_BACKOFF for former, later in pairwise(pauses))
    return growing and pauses[-1] >= max(_TOLERANCE * _BACKED_OFF * pauses[0], _FAIR_POLL)


def _a_try(lane: Lane, seen: Observation, limits: Limits, gap: int) -> float:
    """Less than one where the failure may be a finding, or the agent is learning on the way."""
    is_new = seen.intent.question not in lane.seen
    is_sure = seen.classification.cause not in (Cause.RESOURCE, None)
    between = (step for step in lane.steps[-(_NEAR**2) :] if step.attempt > lane.attempt - gap + 1)
    is_learning = any(step.is_news and step.grade is Grade.PROGRESS for step in between)
    if is_new and gap > 1 and (seen.form is Form.NOTHING or (is_learning and not is_sure)):
        return 0  # A batch may look for each thing before it makes it.
    if is_new and gap == 1 and not is_sure:
        return _DOUBTFUL_TRY
    if not gap or limits.failure_cap or limits.halts_early:
        return gap and min(1, _NEAR / gap)
    if gap > 1:
        return _A_STEP_OF_WORK * min(gap, _NEAR**2 / gap) / (2 if is_learning and gap > 2 else 1)
    is_the_service = seen.classification.outcome is Outcome.UPSTREAM  # Then the item is not at fault.
    names_another = not is_the_service and any(name not in lane.seen for name in seen.question.names)
    return _DOUBTFUL_TRY if is_new and (names_another or seen.pieces != seen.echo_free_pieces) else 1


def _in_an_outage(state: RunState, lane: Lane, intent: Intent) -> Attribution:
    concurrency = state.concurrency
    if concurrency.widest == 1 and not concurrency.is_quick:
        return Attribution.ALL
    failures = transient_failures(lane.steps, intent.upstream, intent.tool)
    if intent.call == concurrency.shared and (own := [step for step in failures if step.call == intent.call]):
        return (
            Attribution.NONE
            if is_a_pools_pace(own, concurrency.widest, intent, concurrency.shared_tries)
            else Attribution.ALL
        )
    tries = Counter(step.call for step in failures)
    if not tries.keys() - {intent.call}:
        return Attribution.ALL
    if mark_of_a_try(intent.call) in lane.seen:
        return Attribution.OWN
    # A worker stays with its item, so more items left behind than there are workers is a race down a list.
    left_behind = max(
        len({step.attempt for step in failures if tries[step.call] == 1}), concurrency.first_tries
    )
    return (
        Attribution.OWN if left_behind < _WORKERS_PER_CALL * max(concurrency.widest, 2) else Attribution.ALL
    )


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
