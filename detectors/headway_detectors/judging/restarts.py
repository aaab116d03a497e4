"""Judge a run across its conversations: does starting afresh bring anything that the run has not seen?"""

from msgspec.structs import replace

from headway_detectors.judging.commands import CallPolicy
from headway_detectors.judging.halts import lapsing_if_inferred
from headway_detectors.limits import Limits, Sensitivity
from headway_detectors.state.conversations import ROUNDS, Exchange, Idling, RecentExchanges, Rounds, Stuck
from headway_detectors.state.halts import Halt, status_under
from headway_detectors.state.run import Entry, RunState
from headway_detectors.verdict import ALLOW, Decision, Reason, Scope, Verdict, most_severe

PAUSE = 1.0  # Seconds. An agent that takes this long in each round is waiting,
PATIENT_PAUSE = 10.0  # and one that takes this long is doing so patiently.
TOLERANCE = 0.9  # Timers fire a little early.

_SCALE = {Sensitivity.STRICT: 0.5, Sensitivity.BALANCED: 1.0, Sensitivity.PATIENT: 2.0}
_TOLD_EXCHANGES, _MOST_EXCHANGES = 20, 100
_TOLD_ROUNDS, _MOST_ROUNDS = 3, 12  # A few sub-agents may well read all the same files.
_TOLD_REPEATS, _MOST_REPEATS = 3, 10
_TOLD_STUCK, _MOST_STUCK = 2, 6
_SLACK_FOR_NUMBERS = 10
_SHORTEST_WAIT = 300.0  # Seconds.
_SAME_OPENING = 2.5  # Its weight, so that the third halt of one opening is enough.
_RELIEF = 0.125  # For news from a conversation that goes on beside the stuck ones.
_ADVICE = "If you are waiting for something, wait longer. If not, change course, or end with what you have."
_ADVICE_ON_STUCK = "Do not start another in the same way. Change course, or end with what you have."


def judge_exchange(
    state: RunState, entry: Entry, exchange: Exchange, recent: RecentExchanges, policy: CallPolicy
) -> Entry:
    """`entry` records the model's answer."""
    before, limits = state.rounds, policy.limits
    if policy.exempt or any(halt.verdict.scope is Scope.RUN for halt in state.halts):
        return replace(entry, rounds=replace(before, recent=recent, latest=exchange, verdict=ALLOW))
    idling = _idling_after(before.idling, exchange, entry.at)
    stuck, on_stuck = _judge_stuck(state, entry.lane, exchange, limits)
    on_idling = _judge_idling(idling, limits, entry.at) if exchange.begins else ALLOW
    verdict = most_severe((on_stuck, on_idling))
    if not verdict.halts:
        idling = idling if on_idling is ALLOW else replace(idling, is_told=True)
        rounds = Rounds(idling, stuck, recent, exchange, verdict)
        return replace(entry, verdict=most_severe((entry.verdict, verdict)), rounds=rounds)
    verdict = lapsing_if_inferred(verdict, policy, entry.at)
    halts = (*state.halts_with(entry), Halt(verdict, ROUNDS))
    # However the halt ends, the counts start afresh.
    rounds = Rounds(Idling(), Stuck(at=entry.at), recent, exchange, verdict)
    status = status_under(entry.status or state.status, halts)
    return replace(entry, verdict=verdict, halts=halts, status=status, rounds=rounds)


def is_about_rounds(verdict: Verdict) -> bool:
    return verdict.advice in (_ADVICE, _ADVICE_ON_STUCK)


def _idling_after(idling: Idling, exchange: Exchange, now: float) -> Idling:
    if exchange.is_news or exchange.is_scheduled:
        sums = (idling.exchanges, idling.rounds, idling.with_numbers, idling.paused)
        exchanges, rounds, with_numbers, paused = (value / 2 for value in sums)
        return Idling(now, exchanges, rounds, with_numbers, paused, counted_at=now)
    if not exchange.counts or exchange.asked <= idling.counted_at:  # Requests that overlap are one attempt.
        return idling
    return replace(
        idling,
        since=idling.since or now,
        exchanges=idling.exchanges + 1,
        rounds=idling.rounds + exchange.begins,
        with_numbers=idling.with_numbers + exchange.has_new_numbers,
        paused=idling.paused + min(exchange.pause, 2 * PATIENT_PAUSE),  # One long gap is no pace.
        repeats=idling.repeats + 1 if exchange.is_repeat else 0,
        counted_at=now,
    )


def _judge_idling(idling: Idling, limits: Limits, now: float) -> Verdict:
    scale, calls = _SCALE[limits.sensitivity], idling.repeats + 1
    slack = _SLACK_FOR_NUMBERS if 2 * idling.with_numbers >= idling.rounds else 1
    exchanges, rounds = idling.exchanges / slack, idling.rounds / slack
    is_spent = exchanges >= scale * _MOST_EXCHANGES and rounds >= scale * _MOST_ROUNDS
    is_due = not idling.is_told and exchanges >= _TOLD_EXCHANGES and rounds >= _TOLD_ROUNDS
    if calls >= _TOLD_REPEATS:
        is_spent = is_spent or calls >= (limits.repeat_threshold or scale * _MOST_REPEATS)
        is_due, reason = True, Reason.REPEAT
        detail = f"The same call was made {calls} times, and the history kept none of them."
    else:
        reason = Reason.CYCLE
        detail = (
            f"The run started afresh {idling.rounds:.0f} times in {idling.exchanges:.0f} requests, "
            f"and found nothing new{' but numbers' if slack > 1 else ''}."
        )
    if is_spent and now - idling.since >= _time_to_wait(idling, limits):
        return Verdict(limits.on_stuck, reason, detail, advice=_ADVICE, scope=Scope.RUN)
    return Verdict(Decision.REPLAN, reason, detail, advice=_ADVICE) if is_due else ALLOW


def _time_to_wait(idling: Idling, limits: Limits) -> float:
    if idling.paused >= TOLERANCE * PATIENT_PAUSE * idling.rounds:
        return limits.max_wait
    return min(_SHORTEST_WAIT, limits.max_wait) if idling.paused >= TOLERANCE * PAUSE * idling.rounds else 0.0


def _judge_stuck(state: RunState, lane: str, exchange: Exchange, limits: Limits) -> tuple[Stuck, Verdict]:
    stuck, verdict = state.rounds.stuck, ALLOW
    halts = [one for one in state.halts if one.verdict.scope is Scope.CONVERSATION and not one.is_budget]
    halt = halts[-1] if halts else None
    if halt and _began_after(state, halt.lane, stuck.at):
        opening = conversation.opening if (conversation := state.conversations.get(halt.lane)) else b""
        weight = _SAME_OPENING if opening and opening == stuck.opening else 1
        stuck = Stuck(stuck.count + 1, stuck.weight + weight, opening, exchange.asked)
        detail = f"{stuck.count} conversations in a row got stuck. In the last: {halt.verdict.detail}"
        told = Verdict(Decision.REPLAN, halt.verdict.reason, detail, advice=_ADVICE_ON_STUCK)
        if stuck.weight >= max(_SCALE[limits.sensitivity] * _MOST_STUCK, _TOLD_STUCK):
            verdict = replace(told, decision=limits.on_stuck, scope=Scope.RUN)
        elif stuck.count >= _TOLD_STUCK:
            verdict = told
    if exchange.is_another_task or exchange.concludes:
        return Stuck(at=stuck.at), ALLOW
    if stuck.weight and exchange.is_news and _is_older(state, lane, stuck.at):
        stuck = replace(stuck, weight=max(stuck.weight - _RELIEF, 0))
    return stuck, verdict


def _began_after(state: RunState, lane: str, moment: float) -> bool:
    """Siblings that began before a halt are no restarts of it."""
    steps = state.lane(lane).steps
    return bool(steps) and steps[0].started >= moment and steps[-1].ended > moment


def _is_older(state: RunState, lane: str, moment: float) -> bool:
    steps = state.lane(lane).steps
    return bool(steps) and steps[0].started < moment
