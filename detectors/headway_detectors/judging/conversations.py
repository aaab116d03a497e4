"""The commands of a conversation. Its steps have already run, so it can only be told or halted as a whole."""

from itertools import takewhile

from msgspec.structs import replace

from headway_detectors.features.observation import WIRE, Intent, Observation
from headway_detectors.grading.retries import is_a_pools_pace
from headway_detectors.grading.signals import Reach, Signal, times
from headway_detectors.judging import commands
from headway_detectors.judging.budgets import check_steps, spend_verdict, with_budget_halt
from headway_detectors.judging.commands import CallPolicy, Moment
from headway_detectors.judging.halts import MOST_EVIDENCE, Judgement, request_to_replan, status_after_lifting
from headway_detectors.judging.restarts import judge_exchange
from headway_detectors.judging.steps import Graded, entry_for, grade, judge, with_ledger_update
from headway_detectors.state.conversations import Conversation, Note, WrapUp
from headway_detectors.state.halts import Event, Halt, latest_verdict, move, status_under
from headway_detectors.state.run import Entry, Refusals, RunState
from headway_detectors.state.steps import Grade, Lane, Step, copies_of
from headway_detectors.verdict import ALLOW, Decision, Reason, Scope, Verdict, most_severe

REPLY_TOOL = "reply"

_MOST_LIFTS = 3
_MOST_DEGENERATE = 3
_LATEST_HALT = 10  # The call by which an exact loop is promised to be halted.
_TRIES_FOR_PACE = 10
_FAIR_PACE = 1.0  # Seconds between tries of one request, on average.
_ON_CAUTION = "If you try it again and it fails the same way, the conversation will be halted."
_ON_LAST_USE = "Do not call it again, or the conversation will be halted."
_MOST_SHELVED = 32
_MOST_WRAP_UP_TRIES = 3  # If the provider fails: as many as the SDKs make.
_MOST_WRAP_UPS = 8  # Conversations that get one for one stop of their whole run.

_OF_TALK = frozenset({Reason.REPEAT, Reason.CYCLE, Reason.STALL, Reason.REWORDING})
_OF_AN_ACTION = frozenset(
    {Reason.FAILURE_CAP, Reason.TRANSIENT_FAILURE, Reason.THROTTLE_IGNORED, Reason.IMPATIENT_POLLING}
)
_ON_IDLE_TALK = (
    "If you are waiting for something, wait longer. If not, do something else, or end with what you have."
)


def is_stopped(state: RunState, lane: str) -> bool:
    """Whether a loop's stop covers the conversation."""
    return any(halt.stops_conversation(lane) for halt in state.halts)


def speaks_for_the_run(state: RunState, *, is_opening: bool) -> bool:
    """An opening is a side call, such as for a title, unless the agent sends nothing but openings."""
    return not is_opening or not any(
        conversation.latest_turn.key for conversation in state.conversations.values()
    )


def after_a_turn(conversation: Conversation, verdict: Verdict, lane: Lane) -> Conversation:
    """`verdict` is the gravest on its steps. A narrow one asked the model to leave a tool alone."""
    is_caution = verdict.scope in (Scope.CALLS, Scope.UPSTREAM)
    return replace(
        conversation, verdict=verdict, cautioned_at=lane.attempt if is_caution else conversation.cautioned_at
    )


def step(state: RunState, call: commands.ConversationStep, policy: CallPolicy) -> Entry:
    intent, lane = call.observation.intent, state.lane(call.observation.intent.lane)
    # A conversation is one agent at one task, however its run came by its id.
    own = replace(policy, inferred=False) if policy.inferred else policy
    if policy.max_questions and call.moment is Moment.PAST:  # A note would reach nobody.
        own = replace(own, max_questions=0)
    graded = grade(state, call.observation, own, call.id, lane.count + 1)
    if call.is_reply and graded.signal and graded.step:
        graded = replace(graded, signal=_worded_for_a_reply(graded.signal, graded.step, lane))
    entry = entry_for(state, graded, _judgement(graded, call, lane, policy), own, ())
    if not call.is_reply and policy.limits.budgets:
        entry = _with_tool_budgets(state, entry, intent, policy, call.moment)
    number = lane.count + 1 if graded.step else state.steps + 1
    entry = with_ledger_update(state, entry, graded, call.content, number)
    if (closing := call.closing) is None or entry.verdict != ALLOW or entry.halts:
        return entry
    return replace(entry, conversation=closing.conversation, notes=_changed_notes(state, closing))


def _judgement(graded: Graded, call: commands.ConversationStep, lane: Lane, policy: CallPolicy) -> Judgement:
    if graded.signal is None:
        return Judgement(graded.standing)
    on_the_wire = judge(graded, replace(policy, inferred=False))
    if on_the_wire.halt is None:
        return on_the_wire
    verdict, moment = on_the_wire.verdict, call.moment
    if moment is Moment.PAST or (moment is Moment.JOINED and len(verdict.evidence) + 1 < _LATEST_HALT):
        return Judgement(request_to_replan(graded.signal))
    if verdict.scope is not Scope.CONVERSATION and call.conversation.cautioned_at <= lane.success_attempt:
        # Only the model can leave one tool alone, so it is asked to, once.
        return Judgement(replace(verdict, advice=f"{verdict.advice} {_ON_CAUTION}"))
    halt = _halt_of(graded.observation.intent.lane, verdict, policy, graded.observation.ended)
    return Judgement(halt.verdict, halt)


def _halt_of(lane: str, verdict: Verdict, policy: CallPolicy, now: float) -> Halt:
    until = verdict.until or (now + policy.limits.cool_down if policy.inferred else None)
    return Halt(replace(verdict, scope=Scope.CONVERSATION, until=until), lane)


def _with_tool_budgets(
    state: RunState, entry: Entry, intent: Intent, policy: CallPolicy, moment: Moment
) -> Entry:
    """The model is told when it has had its last use of a tool. One more halts the conversation."""
    budgets = policy.limits.tool_budgets
    if not budgets:
        return entry
    entry = replace(entry, counted=[budget.counter for budget in budgets])
    uses = [(budget, state.conversation_use.get(budget.counter, 0) + 1) for budget in budgets]
    verdict = most_severe(check_steps(budget, used) for budget, used in uses)
    if moment is not Moment.PAST and any(used > (budget.max_steps or used) for budget, used in uses):
        verdict = replace(verdict, scope=Scope.CONVERSATION)
        halts = with_budget_halt(state.halts_with(entry), verdict, intent)
        return replace(entry, verdict=verdict, halts=halts)
    if verdict.halts:
        verdict = replace(verdict, advice=_ON_LAST_USE)
    return entry if entry.verdict.halts else replace(entry, verdict=most_severe((entry.verdict, verdict)))


def _worded_for_a_reply(signal: Signal, step: Step, lane: Lane) -> Signal:
    """The detectors speak of calls, and this model has made none. `lane` does not hold the step yet."""
    steps, evidence = [*lane.steps, step], {one.number for one in signal.evidence[-MOST_EVIDENCE:]}
    has_real_calls = any(other.number in evidence and other.tool != step.tool for other in steps)
    if has_real_calls or not (step.waste or step.number in evidence):
        return signal
    if signal.reason in _OF_AN_ACTION:
        detail = signal.detail.removeprefix("The same call to ")
        rest = detail.removeprefix(step.tool)
        return signal if rest == detail else replace(signal, detail=f"The action in the reply{rest}")
    if signal.reason not in _OF_TALK:
        return signal
    if signal.reason == Reason.REPEAT:
        count = sum((other.call, other.result) == (step.call, step.result) for other in steps)
        detail = f"The same reply got the same message back {times(count)}."
    else:
        idle = takewhile(lambda other: other.grade is not Grade.PROGRESS, reversed(steps))
        count = sum(other.tool == step.tool for other in idle)
        detail = f"The last {count} replies" if count > 1 else "The last reply"
        detail += " and what came back brought nothing new."
    return replace(signal, detail=detail, advice=signal.advice and _ON_IDLE_TALK)


def user_message(state: RunState, message: commands.UserMessage, _: CallPolicy) -> Entry | None:
    """A new user message after a finished turn is progress, and lifts a loop's stop. None if it does not.

    It may come from a hook or another agent, so it lifts only a few times without progress.
    """
    name, now, moment = message.lane, message.at, message.moment
    if message.conversation is None:
        return Entry(now, latest_verdict(state.halts), cleared_lanes=[name], progressed=True)
    lane, conversation = state.lane(name), replace(message.conversation, cautioned_at=0)
    if moment is Moment.PAST:  # It is older than any halt, and than the calls on the wire.
        return Entry(now, latest_verdict(state.halts), name, cleared_lanes=[name], conversation=conversation)
    halts = tuple(halt for halt in state.halts if not halt.stops_conversation(name))
    heard = Entry(
        now,
        latest_verdict(halts),
        name,
        cleared_lanes=[name, WIRE],
        progressed=True,
        conversation=conversation,
    )
    if halts == state.halts:
        return heard
    is_talk = all(step.tool == REPLY_TOOL for step in lane.steps)  # Which always finds a few new words.
    lifts = 0 if lane.success_attempt > conversation.lifted_at and not is_talk else conversation.lifts
    if lifts >= _MOST_LIFTS:
        return None
    return replace(
        heard,
        status=status_under(move(state.status, Event.RESUME), halts),
        halts=halts,
        refusals=Refusals(),
        conversation=replace(conversation, lifts=lifts + 1, lifted_at=lane.attempt, degenerate=0),
    )


def save(state: RunState, request: commands.SaveConversation, _: CallPolicy) -> Entry | None:
    """None if there is nothing to store, as for a retry or a plain opening."""
    lane, conversation, notes = request.lane, request.conversation, _changed_notes(state, request)
    stored = state.conversations.get(lane, conversation if request.is_opening else None)
    if notes is None and conversation == stored and not request.took_advice:
        return None
    return Entry(
        request.at, state.verdict, lane, conversation=conversation, notes=notes, advised=request.took_advice
    )


def _changed_notes(state: RunState, request: commands.SaveConversation) -> tuple[Note, ...] | None:
    stored = state.notes.get(request.lane, ())
    to_store = _notes_to_store(stored, request.notes) if stored else request.notes
    return None if to_store == stored else to_store


def _notes_to_store(stored: tuple[Note, ...], notes: tuple[Note, ...]) -> tuple[Note, ...]:
    """The request's notes, after those that it no longer has where they were."""
    gone = (note for note in stored if note not in notes and not note.is_wrap_up)
    return (*[replace(note, is_shelved=True) for note in gone][-_MOST_SHELVED:], *notes)


def withdraw_notes(state: RunState, rejected: commands.WithdrawNotes, _: CallPolicy) -> Entry:
    notes = state.notes.get(rejected.lane, ())
    kept = tuple(note for note in notes if note.is_shelved or note.index not in rejected.indexes)
    return Entry(rejected.at, state.verdict, rejected.lane, notes=kept)


def claim_wrap_up(state: RunState, claim: commands.ClaimWrapUp, _: CallPolicy) -> Entry | None:
    request, verdict = claim.request, claim.halt
    conversation = state.conversations.get(request.lane, request.conversation)
    earlier = conversation.wrap_up if conversation.wrap_up.halt == verdict else WrapUp()
    if earlier.is_given or earlier.tries >= _MOST_WRAP_UP_TRIES or not _is_owed(state, request, verdict):
        return None
    conversation = replace(conversation, wrap_up=WrapUp(verdict, earlier.tries + 1, is_given=True))
    notes = _notes_to_store(state.notes.get(request.lane, ()), request.notes)
    return Entry(request.at, verdict, request.lane, conversation=conversation, notes=notes)


def _is_owed(state: RunState, request: commands.SaveConversation, verdict: Verdict) -> bool:
    lane = request.lane
    is_a_loop = any(halt.verdict == verdict and halt.stops_conversation(lane) for halt in state.halts)
    is_bound = any(halt.is_binding and halt.verdict.scope is Scope.RUN for halt in state.halts)
    if not is_a_loop or is_bound:
        return False
    others = sum(
        conversation.wrap_up.halt == verdict
        for name, conversation in state.conversations.items()
        if name != lane
    )
    most = 1 if request.is_opening else _MOST_WRAP_UPS
    may_speak = speaks_for_the_run(state, is_opening=request.is_opening)
    return verdict.scope is Scope.CONVERSATION or (others < most and may_speak)


def model_answer(state: RunState, answer: commands.ModelAnswer, policy: CallPolicy) -> Entry:
    lane, conversation = answer.lane, answer.conversation
    entry, degenerate = Entry(answer.at, answer.verdict, lane), 0 if policy.exempt else answer.degenerate
    if degenerate:
        entry = _degenerate_answer(state, answer, degenerate, policy)
    if conversation and answer.degenerate is not None:
        advice = entry.verdict if degenerate else conversation.advice
        conversation = replace(conversation, answered=True, degenerate=degenerate, advice=advice)
    # Most openings are all there is to their conversations, and must not crowd out those that go on.
    is_followed = conversation and (lane in state.conversations or conversation.degenerate or answer.acts)
    entry = replace(
        entry,
        conversation=conversation if is_followed else None,
        spend={answer.upstream: answer.spend},
        learned=answer.learned,
        afresh=answer.afresh,
    )
    if answer.exchange:
        entry = judge_exchange(state, entry, answer.exchange, answer.recent or state.rounds.recent, policy)
    return _with_spend_budgets(state, entry, answer, policy) if policy.limits.budgets else entry


def _degenerate_answer(
    state: RunState, answer: commands.ModelAnswer, count: int, policy: CallPolicy
) -> Entry:
    which = "The answer" if count == 1 else f"Each of the last {count} answers"
    verdict = Verdict(
        Decision.REPLAN,
        Reason.DEGENERATE_OUTPUT,
        f"{which} turned into one phrase, repeated over and over.",
        advice="Do not go on with that text. Answer briefly, in other words.",
    )
    if count < _MOST_DEGENERATE or is_stopped(state, answer.lane):
        return Entry(answer.at, verdict, answer.lane)
    halt = _halt_of(answer.lane, replace(verdict, decision=policy.limits.on_stuck), policy, answer.at)
    return Entry(answer.at, halt.verdict, answer.lane, halts=(*state.halts, halt))


def _with_spend_budgets(
    state: RunState, entry: Entry, answer: commands.ModelAnswer, policy: CallPolicy
) -> Entry:
    entry = replace(entry, counted=[budget.counter for budget in policy.limits.tool_budgets])
    spending = spend_verdict(state, answer.upstream, policy, answer.spend)
    if not spending.halts:
        # Of two warnings the later has the newer figures.
        return replace(entry, verdict=most_severe((spending, entry.verdict)))
    intent = Intent(answer.tool, answer.upstream, answer.lane, b"", b"", b"", answer.at)
    halts = with_budget_halt(state.halts_with(entry), spending, intent)
    return replace(entry, verdict=spending, halts=halts, status=status_under(state.status, halts))


def provider_result(state: RunState, result: commands.ProviderResult, policy: CallPolicy) -> Entry:
    """A provider's failures are judged only for a dead key and for hammering."""
    seen = result.observation
    if not seen.classification.failed:
        return _recovery(state, result)
    graded = grade(state, seen, policy, b"", state.steps)
    if graded.signal and seen.classification.transient:
        # Only the request that hammers is paused: not a sibling that backs off, or one to another model.
        graded = replace(graded, signal=replace(graded.signal, reach=Reach.CALL))
    judgement = judge(graded, policy)
    if seen.classification.transient and not _is_hammering(state.lane(seen.intent.lane), seen):
        judgement = Judgement(ALLOW, is_told=judgement.is_told)
    return entry_for(state, graded, judgement, policy, None)


def _recovery(state: RunState, result: commands.ProviderResult) -> Entry:
    """An answer ends the provider's failures, and the halt of a key that this one has replaced."""
    intent, now = result.observation.intent, result.observation.ended
    lanes = (intent.lane, result.pace_lane)
    halts = tuple(halt for halt in state.halts if not halt.lets_try(intent))
    if halts == state.halts:
        return Entry(now, state.verdict, intent.lane, dropped_lanes=lanes)
    lifted = Entry(now, latest_verdict(halts), intent.lane, halts=halts, dropped_lanes=lanes)
    return replace(lifted, status=status_after_lifting(state, halts), refusals=Refusals())


def _is_hammering(lane: Lane, observation: Observation) -> bool:
    """SDKs retry in short bursts between an agent's own waits, so only the pace of many tries can tell."""
    intent, steps = observation.intent, lane.steps
    if (copies := copies_of(intent.call, steps)) > 1 and is_a_pools_pace(steps, copies, intent):
        return False  # As when one prompt is sampled many times.
    tries = steps[-_TRIES_FOR_PACE:]
    return bool(tries) and intent.started - tries[0].ended < _FAIR_PACE * len(tries)
