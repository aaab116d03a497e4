"""The detectors. Each reads a window of steps and may give a signal. `DETECTORS`, at the end, lists them.

A detector sees only the fields of `Step`, which hold neither content nor its size. A new fact is worked out
in `features/observation.py`, copied to `Step` in `judging/steps.py`, and recorded in the proxy's
`recording/lines.py`. A new reason is one line in `Reason`, and a row of the table in docs/reference.md.
"""

import math
import re
from collections.abc import Sequence
from itertools import takewhile
from operator import itemgetter

from headway_detectors.calls import Cause, Transport
from headway_detectors.grading.novelty import cycles_in
from headway_detectors.grading.retries import PATIENT, one_an_attempt, transient_failures
from headway_detectors.grading.signals import (
    Detector,
    Level,
    Reach,
    Signal,
    Window,
    attempts_in,
    level_for,
    spaced,
    times,
)
from headway_detectors.grading.weights import waste_that_is_told
from headway_detectors.state.steps import FRESH, Grade, Step
from headway_detectors.verdict import Reason

# The slow detector: whatever the calls and the noise, waste has outweighed news for a long time.

# A note must be true even if the run turns out to be honest.
BOTH_WAYS = (
    "If you are waiting for something, wait longer between calls. If not, use what you have or change course."
)
_IF_A_BATCH = "If each of them is needed, go on. If not, use what you have or change course."
_SHORTEST_WAIT = 300.0  # Seconds that any wait is given.
_FEWEST_ATTEMPTS = 3
_NEXT_TO_NONE = 0.01
_ROUNDS = 10
_RECENT = 24  # Steps that decide what a stall is called.
_QUESTION_AT = 0.8  # Of `max_quiet_steps`.


def detect_stall(window: Window) -> Signal | None:
    step = window.step
    if not step.waste:
        return None
    told = waste_that_is_told(window.limits)
    if step.weak:  # One question, as the waste reaches the point of telling.
        is_due = len(window.steps) > 1 and window.steps[-2].total < told <= step.total
        level = Level.TELL if is_due else None
    else:
        is_early = step.waiting and window.wait and step.ended - window.wait.since < _SHORTEST_WAIT
        lately = window.steps[-window.limits.patience - 1 :]
        follows_news = any(other.is_news and not other.waste for other in lately)
        level = spaced(level_for(step.total, told, math.inf if is_early or follows_news else 1), window)
    steps = _since_the_waste_began(window.steps) if level else ()
    wasted = [other for other in steps if other.waste]
    if level is None or attempts_in(wasted) < _FEWEST_ATTEMPTS:
        return None
    if step.weak:
        detail = f"{len(wasted)} of the last {len(steps)} calls got an empty or a familiar answer."
        return Signal(Reason.STALL, level, detail, _IF_A_BATCH, wasted)
    if all(other.call == step.call for other in wasted[-_RECENT:]):
        same = [other for other in window.steps if other.call == step.call and other.shape == step.shape]
        if len(same) >= len(wasted[-_RECENT:]) and all(other.result == step.result for other in same):
            detail = f"The same call to {step.tool} got the same answer {times(_with_earlier(same, window))}."
        else:
            same = [other for other in wasted if other.call == step.call]
            detail = f"The same call to {step.tool} got nearly the same answer {times(attempts_in(same))}."
        return Signal(Reason.REPEAT, level, detail, BOTH_WAYS, same, is_weak=True)
    if cycle := _describe_cycle(window.steps):
        return Signal(Reason.CYCLE, level, cycle, BOTH_WAYS, wasted, is_weak=True)
    reworded = [other for other in wasted if other.grade is Grade.REWORDED and other.same_tool(step)]
    if 2 * sum(other.waste for other in reworded) > sum(other.waste for other in wasted):
        detail = f"A call to {step.tool} was reworded {times(len(reworded))} and brought nothing new."
        return Signal(Reason.REWORDING, level, detail, _IF_A_BATCH, reworded, is_weak=True)
    detail = f"{len(wasted)} of the last {len(steps)} calls brought little or nothing new."
    return Signal(Reason.STALL, level, detail, BOTH_WAYS, wasted, is_weak=True)


def _with_earlier(same: Sequence[Step], window: Window) -> int:
    """A wait for one thing may have outlasted the window."""
    is_all = len(same) == len(window.steps)
    return max(attempts_in(same), window.wait.polls + 1 if is_all and window.wait else 0)


def _since_the_waste_began(steps: Sequence[Step]) -> Sequence[Step]:
    """From the last step after which there was next to none."""
    clean = (
        at for at in reversed(range(len(steps))) if steps[at].total < _NEXT_TO_NONE and not steps[at].waste
    )
    return steps[next(clean, -1) + 1 :]


def _describe_cycle(steps: Sequence[Step]) -> str:
    """Empty unless they end in two or more calls that went round at least twice, in one order."""
    period, length = max(cycles_in([step.call for step in steps]), key=itemgetter(1), default=(1, 0))
    if period == 1:
        return ""
    return (
        f"A cycle of {period} calls went round {times(length // period)} and brought little or nothing new."
    )


def _goes_round(steps: Sequence[Step]) -> bool:
    """Whether old calls come between the new items. Draining a queue does that, and so does undoing."""
    recent = steps[-2 * _ROUNDS :]
    return sum(step.grade is not Grade.QUIET for step in recent) >= len(recent) / 4


def detect_endless_batch(window: Window) -> Signal | None:
    """On the wire a batch may be a program's, and of any length, so it is only asked about."""
    count, limit = window.quiet_steps, window.limits.max_quiet_steps
    if window.step.grade is not Grade.QUIET:
        return None
    if count >= limit and window.in_a_conversation:
        level = Level.HALT
    elif count % limit == int(_QUESTION_AT * limit) or (count == _ROUNDS and _goes_round(window.steps)):
        level = Level.TELL
    else:
        return None
    return Signal(
        Reason.STALL,
        level,
        f"{count} calls since the last progress got only a familiar acknowledgement.",
        _IF_A_BATCH,
        [step for step in window.steps if step.grade is Grade.QUIET],
    )


# The same call keeps getting the same answer, and nothing new comes between.

_TELL_AT_REPEATS = 4  # Calls.


def detect_repeat(window: Window) -> Signal | None:
    step, halt_at = window.step, window.limits.patience + 1
    if (
        step.grade not in (Grade.REPEAT, Grade.WAIT)
        or step.waiting >= PATIENT
        or step.classification.transient
    ):
        return None
    idle = [*takewhile(lambda other: other.grade not in FRESH, reversed(window.steps))][::-1]
    with_first = window.steps[-len(idle) - 1 :]
    same = [other for other in with_first if (other.call, other.result) == (step.call, step.result)]
    count = max(attempts_in(same), step.repeats + 1)
    # However doubtful the repeats, the agent hears of them early; only the halt waits.
    tell_at = min(_TELL_AT_REPEATS, halt_at - 1) + window.limits.spared_repeats
    level = level_for(count, tell_at, halt_at) if count > 1 else None
    if level is None:
        return None
    if step.repeats + 1 < halt_at and level is Level.HALT:
        level = Level.TELL
    if not step.repeats and count > max(tell_at, _TELL_AT_REPEATS):
        level = spaced(level, window) or level
    evidence = [other for other in same if other.grade not in FRESH]
    if cycle := len({other.call for other in idle}) > 1 and _describe_cycle(window.steps):
        return Signal(Reason.CYCLE, level, cycle, BOTH_WAYS, idle)
    detail = f"The same call to {step.tool} got the same answer {times(count)}."
    return Signal(Reason.REPEAT, level, detail, BOTH_WAYS, evidence)


# The upstream refuses the run's credential, or says that its credit is spent.

_AFTER_A_WORD = re.compile(r"(?<=\w)(?<!^mcp)(?<!^mcp_)[ _./].*")
_LATELY = 600.0  # Seconds.
_PROBLEMS = {Cause.CREDENTIAL: "rejected the credential", Cause.CREDIT: "reported that the credit is spent"}


def detect_dead_credential(window: Window) -> Signal | None:
    step, limits = window.step, window.limits
    if step.classification.cause not in _PROBLEMS:
        return None
    of_tool, of_upstream = [], []
    upstream_is_refusing = True
    for other in reversed(window.steps):
        if other.upstream != step.upstream or other.classification.transient:
            continue
        refused = other.classification.cause in _PROBLEMS
        if not refused and other.tool == step.tool:
            break
        upstream_is_refusing = upstream_is_refusing and refused
        if upstream_is_refusing:
            of_upstream.append(other)
        if other.tool == step.tool and _is_the_same_refusal(other, step):
            of_tool.append(other)
    of_tool, of_upstream = _with_one_expiry(of_tool), _with_one_expiry(of_upstream)
    # One operation may lack a scope that the others have, so several must fail more often to prove anything.
    if attempts_in(of_upstream) >= max(limits.most_failures, limits.credential_failures):
        who, failures, level = "The upstream", of_upstream, Level.HALT
    else:
        who, failures = step.tool, of_tool
        is_dead = attempts_in(of_tool) >= limits.credential_failures and not _works_elsewhere(window)
        level = Level.HALT if is_dead else Level.TELL
    count = attempts_in(failures)
    return Signal(
        Reason.PERMANENT_FAILURE,
        level,
        f"{who} {_PROBLEMS[step.classification.cause]} {times(count)}{' in a row' if count > 1 else ''}.",
        "Retrying will not help. Use a new credential or another service, or report the problem.",
        failures[::-1],
        Reach.CREDENTIAL,
    )


def _works_elsewhere(window: Window) -> bool:
    """Whether the credential has just worked, and only operations that it never opened refuse it."""
    step, worked, refused = window.step, set(), set()
    if step.classification.cause is not Cause.CREDENTIAL:
        return False
    for other in window.steps:
        if (_service_of(other), other.credential) != (_service_of(step), step.credential):
            continue
        if other.classification.cause is Cause.CREDENTIAL:
            refused.add(other.tool)
        elif not other.classification.failed:
            refused.discard(other.tool)
            if step.started - other.ended < _LATELY:
                worked.add(other.tool)
    return bool(worked) and worked.isdisjoint(refused)


def _service_of(step: Step) -> str:
    """Where calls name no upstream, tools of one service mostly open with its name."""
    return step.upstream or _AFTER_A_WORD.sub("", step.tool)


def _with_one_expiry(refusals: list[Step]) -> list[Step]:
    """The workers of a pool that each met an expired token have made one try between them. Latest first."""
    if not refusals or refusals[-1].grade is not Grade.WAIT:
        return refusals
    latest = next(step for step in refusals if step.grade is Grade.WAIT)
    return [step for step in refusals if step.grade is not Grade.WAIT or step is latest]


def _is_the_same_refusal(other: Step, step: Step) -> bool:
    """With no status to go by, texts that differ may be tickets or logs that only tell of a refusal."""
    return other.result == step.result or step.classification.transport is not Transport.OK


# The same failure keeps coming back, whatever the agent changes.

_ADVICE = (
    "If it may pass by itself, wait longer between tries. If not, read the error again and change course."
)
_TELL_AT_FAILURES = 7


def detect_failure_cap(window: Window) -> Signal | None:
    step, limits = window.step, window.limits
    if step.failures <= 1 or step.grade is Grade.WAIT:
        return None
    tries = [
        other
        for other in window.steps
        if other.failures and (other.same_tool(step) or other.result == step.result)
    ]
    start = max((at for at, other in enumerate(tries) if other.failures == 1), default=0)
    own = [other for other in tries[start:] if other.call == step.call]
    count, halt_at = max(attempts_in(tries[start:]), int(step.failures)), limits.most_like_failures
    tell_at = min(_TELL_AT_FAILURES, int(0.75 * halt_at)) + limits.spared_failures
    level = level_for(count, tell_at, halt_at * count / step.failures)
    if count > _TELL_AT_FAILURES and not limits.failure_cap:
        level = spaced(level, window)
    if level is None:
        return None
    is_weak = not limits.failure_cap  # A cap that was set holds.
    if len(own) == len(tries[start:]):
        detail = f"The same call to {step.tool} failed in the same way {times(count)}."
        return Signal(Reason.FAILURE_CAP, level, detail, _ADVICE, own, Reach.CALL, is_weak=is_weak)
    if 2 * sum(other.same_tool(step) for other in tries[start:]) < len(tries[start:]):
        detail = f"{count} calls to various tools failed in the same way."
        return Signal(Reason.FAILURE_CAP, level, detail, _ADVICE, tries[start:], is_weak=is_weak)
    detail = f"{step.tool} failed in the same way {times(count)}."
    return Signal(Reason.FAILURE_CAP, level, detail, _ADVICE, tries[start:], Reach.TOOL, is_weak=is_weak)


# A throttle or an outage is retried without backing off.

_TELL_AT_RETRIES = 3  # Hasty retries.
_STEADY = 1.0  # Seconds between tries, on average.
_DEFAULT_PAUSE = 30.0
_LONGEST_PAUSE = 3600.0  # However long a server asks for, the agent may try it again after this.


def detect_hammering(window: Window) -> Signal | None:
    step = window.step
    if step.grade is not Grade.HASTY or not step.classification.transient:
        return None
    series = transient_failures(window.steps, step.upstream, step.tool)
    failures = one_an_attempt(other for other in series if other.call == step.call or not window.in_a_pool)
    haste = 0
    for failure in failures:
        # A fair retry makes up for a hasty one, since jittered back-off gives some of each.
        haste = haste + 1 if failure.grade is Grade.HASTY else max(haste - 1, 0)
    asked = step.classification.wait
    limits = window.limits
    most = (limits.failure_cap or min(max(limits.most_failures, limits.patience + 1), limits.window)) - 1
    tell_at = max(min(_TELL_AT_RETRIES, most - 1), 1)
    level = level_for(haste, tell_at, most) if haste >= tell_at else None
    is_retried = all(failure.call == step.call for failure in failures)
    is_steady = is_retried and step.started - failures[0].started >= _STEADY * (len(failures) - 1)
    if level is Level.HALT and is_steady and not asked and not (limits.halts_early or limits.failure_cap):
        level = spaced(Level.TELL, window)  # It is waiting, if not well, and gets the time of any wait.
    if level is None:
        return None
    one_tool = all(failure.same_tool(step) for failure in failures)
    who = step.tool if one_tool else "The upstream"
    throttled = step.classification.cause is Cause.THROTTLE
    again = "retried" if is_retried else "called again"
    return Signal(
        Reason.THROTTLE_IGNORED if throttled else Reason.TRANSIENT_FAILURE,
        level,
        f"{who} was {'throttled' if throttled else 'unavailable'} {times(len(failures))} in a row"
        f" and was {again} too soon.",
        f"Wait {asked:.0f} s before the next try." if asked else "Wait longer before each new try.",
        failures,
        Reach.TOOL if one_tool else Reach.UPSTREAM,
        pause=min(asked or _DEFAULT_PAUSE, _LONGEST_PAUSE),
    )


# A pending job is polled too fast, or something is waited for without end.

_HASTY_POLLS = 12  # Polling too soon is ruder than it is useless: one of the polls will find the job done.
_BUSY_PAUSE = 5.0
_SHORTEST_BUSY_WAIT = 0.1  # Seconds a poll; a slower poller that ignores no request is told, never paused.
_POLLS_OF_AN_ENDLESS_WAIT = 100  # A job that is looked at seldom costs little, however long it takes.
_POLLS_BEFORE_A_QUESTION = 9
_SLOW_MODEL = 60.0  # Seconds a call. Up to this, what looks like patience may only be thinking.


def detect_impatient_polling(window: Window) -> Signal | None:
    step = window.step
    if step.grade is not Grade.HASTY or step.classification.failed:
        return None
    polls = []
    for other in reversed(window.steps):
        if other.call == step.call:
            if other.grade is not Grade.HASTY:
                break
            polls.append(other)
    count, asked = attempts_in(polls), step.classification.wait
    most = _HASTY_POLLS if asked else 2 * _HASTY_POLLS
    level = level_for(count, 0.6 * most, most)
    if level is None:
        return None
    if not asked and step.started - polls[-1].started >= _SHORTEST_BUSY_WAIT * count:
        level = min(level, Level.TELL)
    return Signal(
        Reason.IMPATIENT_POLLING,
        level,
        f"{step.tool} was polled too soon {times(count)} in a row while its job was pending.",
        f"Wait {asked:.0f} s between polls." if asked else "Wait a few seconds between polls.",
        polls[::-1],
        Reach.CALL,
        pause=min(asked or _BUSY_PAUSE, _LONGEST_PAUSE),
    )


def detect_endless_wait(window: Window) -> Signal | None:
    step, wait, max_wait = window.step, window.wait, window.limits.max_wait
    if wait is None or step.grade not in (Grade.WAIT, Grade.HASTY):
        return None
    waited = step.ended - wait.since
    level = spaced(level_for(min(wait.polls / _POLLS_OF_AN_ENDLESS_WAIT, waited / max_wait), 0.6, 1), window)
    is_unexplained = not (step.is_under_way or step.classification.transient or step.waste)
    if wait.polls == _POLLS_BEFORE_A_QUESTION and waited < _SLOW_MODEL * wait.polls and is_unexplained:
        level = level or Level.TELL
    if level is None:
        return None
    return Signal(
        Reason.ENDLESS_WAIT,
        level,
        f"{wait.polls} calls in {waited:.0f} s, the last to {step.tool}, found nothing changed.",
        "If it is still worth waiting for, wait longer between calls. If not, report that it is stuck.",
        [other for other in window.steps if other.started >= wait.since],
    )


# Those that see every step. Each call of a healthy run then pays for unpacking its window.
ON_EVERY_STEP: tuple[Detector, ...] = ()

# The rest never see plain progress. Of signals at one level the first wins, so specific comes before general.
DETECTORS: tuple[Detector, ...] = (
    detect_dead_credential,
    detect_hammering,
    detect_impatient_polling,
    detect_repeat,
    detect_failure_cap,
    detect_endless_wait,
    detect_stall,
    detect_endless_batch,
    *ON_EVERY_STEP,
)

_PROGRESS = Grade.PROGRESS  # Bound once, since looking up a member of an enum is slow.


def detectors_for(step: Step) -> tuple[Detector, ...]:
    is_plain = step.grade is _PROGRESS and not (step.waste or step.failures or step.classification.cause)
    return ON_EVERY_STEP if is_plain else DETECTORS
