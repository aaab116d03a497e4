"""The state machine. The proxy, the library and replay all change a run through `decide`, and no other way.

A call's commands come in this order: `Tick`, `Admit`, and a step once it is answered. A request to a model
brings its steps with it, so there they come first, and `ModelAnswer` follows `Admit`.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from headway_detectors.features.observation import OBSERVED, WIRE
from headway_detectors.judging import commands, conversations, reviews, steps
from headway_detectors.judging.budgets import budget_at_admission, granted, with_budget_halt, with_budgets_met
from headway_detectors.judging.commands import DEFAULT_POLICY, CallPolicy, Command
from headway_detectors.judging.halts import standing_verdict, status_after_lifting
from headway_detectors.state.conversations import Rounds, Stuck
from headway_detectors.state.halts import Event, Halt, Status, latest_verdict, move, status_under
from headway_detectors.state.interventions import Intervention
from headway_detectors.state.ledger import Milestone
from headway_detectors.state.run import Entry, Refusals, RunState
from headway_detectors.state.steps import Watch
from headway_detectors.verdict import Decision, Reason, Scope, Verdict, most_severe

_BURST = 0.1  # Seconds. Refusals are instant, so calls this close together may have been sent in parallel.
_BURST_WEIGHT = 0.2
_FAIR_RETRY = 10.0  # Seconds between tries that may be a fair way to wait out a timed pause.
_SLACK_FOR_REFUSALS = 2
# Between milestones that follow nothing but fruitless calls: 100 with new names, or 10 without.
_MOST_DOUBT = 100
_DOUBT_IF_UNNAMED = 10


def decide(state: RunState, command: Command, policy: CallPolicy = DEFAULT_POLICY) -> Entry | None:
    """The entry that records the command, or None if it changes nothing. The state is left as it is."""
    if type(command) is commands.ModelAnswer and command.afresh:
        state = RunState()
    if policy.observes_upstream and type(command) is not commands.Tick:
        return _on_an_observed_upstream(state, command, policy)
    if state.operator.grant.rules:
        policy = _under_rules(state, command, policy)
    entry = _HANDLERS[type(command)](state, command, granted(state, policy))
    if (policy.limits.budgets or state.operator.budgets) and entry and (entry.step_id or entry.spend):
        entry = with_budgets_met(state, entry, policy)
    return entry if policy.enforce or entry is None else replace(entry, observed=True)


def admission_verdict(state: RunState, call: commands.Admit, policy: CallPolicy) -> Verdict:
    """Also the warnings, and the halts that are only observed, which `decide` has no entry for."""
    state = _as_if_enforced(state) if policy.observes_upstream else state
    return _admission_verdict(state, call, granted(state, policy))


def _under_rules(state: RunState, command: Command, policy: CallPolicy) -> CallPolicy:
    """Those that a person gave this run with a false alarm."""
    if not isinstance(command, (*commands.STEPS, commands.StoredStep)):
        return policy
    call = command.step if isinstance(command, commands.StoredStep) else command.observation.intent
    for rule in state.operator.grant.rules:
        if rule.covers(call.upstream, call.tool):
            policy = replace(
                policy, limits=rule.loosening(policy.limits), exempt=policy.exempt or rule.exempt
            )
    return policy


def _on_an_observed_upstream(state: RunState, command: Command, policy: CallPolicy) -> Entry | None:
    """Its calls are judged in a lane of their own, and its halts kept apart, so that they refuse nothing."""
    if isinstance(command, commands.ReportedStep):  # The application would act on any verdict.
        return decide(state, command, replace(policy, enforce=True, observes_upstream=False, exempt=True))
    if isinstance(command, commands.RelayedStep):
        seen = command.observation
        command = replace(command, observation=replace(seen, intent=replace(seen.intent, lane=OBSERVED)))
    whole = _as_if_enforced(state)
    entry = decide(whole, command, replace(policy, observes_upstream=False))
    if entry is None:
        return None
    halts = whole.halts_with(entry)
    # The run's own budgets count its calls too.
    real = tuple(
        one for one in halts if one in state.halts or (one.is_budget and one.verdict.scope is Scope.RUN)
    )
    observed = tuple(one for one in halts if one not in real)
    status = status_after_lifting(state, real)
    status = status_under(move(status, Event.CALL) if entry.step_id else status, real)
    return replace(
        entry,
        upstream_observed=True,
        advised=False,
        status=None if status is state.status else status,
        halts=None if real == state.halts else real,
        observed_halts=None if observed == state.observed_halts else observed,
    )


def _as_if_enforced(state: RunState) -> RunState:
    return replace(state, halts=(*state.halts, *state.observed_halts))


def _admission_verdict(state: RunState, call: commands.Admit, policy: CallPolicy) -> Verdict:
    verdict = standing_verdict(state.halts, call.intent, policy, call.intent.started)
    return verdict if verdict.halts else budget_at_admission(state, call, policy)


def _admit(state: RunState, call: commands.Admit, policy: CallPolicy) -> Entry | None:
    verdict = _admission_verdict(state, call, policy)
    if not (verdict.halts and policy.enforce):
        return None
    now, halts = call.intent.started, with_budget_halt(state.halts, verdict, call.intent)
    refusals = _counted(state.refusals, verdict, now)
    is_shared = policy.inferred and call.intent.lane == WIRE
    is_narrow = verdict.scope in (Scope.CALLS, Scope.UPSTREAM)
    # An agent that does nothing but run into a narrow halt is stuck as a whole.
    if is_narrow and not is_shared and refusals.count >= _SLACK_FOR_REFUSALS * policy.limits.most_failures:
        # What would have ended the narrow halt, a new credential, ends the wide one too.
        is_dead = verdict.reason == Reason.PERMANENT_FAILURE
        cause = next((halt for halt in halts if is_dead and halt.verdict == verdict), None)
        verdict = Verdict(
            Decision.PAUSE if verdict.until else policy.limits.on_stuck,
            Reason.REFUSALS_IGNORED,
            f"The agent kept sending calls that were refused ({verdict.reason}) and did nothing else.",
            advice=verdict.advice,
            scope=Scope.RUN,
            until=verdict.until,
        )
        halts = (*halts, replace(cause, verdict=verdict) if cause else Halt(verdict))
    status = status_under(state.status, halts)
    entry = Entry(now, verdict, status=status, halts=halts, refusals=refusals, refunded=call.reserved)
    return replace(entry, refused=call.intent.tool)


def _counted(refusals: Refusals, verdict: Verdict, now: float) -> Refusals:
    pause = now - refusals.last
    if refusals.count and pause < _BURST:
        return Refusals(refusals.count + _BURST_WEIGHT, refusals.last)
    return Refusals(1 if verdict.until and pause >= _FAIR_RETRY else refusals.count + 1, now)


def _hold(state: RunState, hold: commands.Hold, _: CallPolicy) -> Entry | None:
    return None if state.started_at is None else Entry(state.updated_at, state.verdict, held=hold.call)


def _quota_renewed(state: RunState, renewed: commands.QuotaRenewed, _: CallPolicy) -> Entry | None:
    ended = (Reason.QUOTA, renewed.upstream)
    halts = tuple(halt for halt in state.halts if (halt.verdict.reason, halt.upstream) != ended)
    if halts == state.halts:
        return None
    return Entry(
        renewed.at,
        latest_verdict(halts),
        status=status_under(move(state.status, Event.LAPSE), halts),
        halts=halts,
        refusals=Refusals(),
        intervention=Intervention(renewed.at, Event.LAPSE, "The quota has room again."),
    )


def _refund(state: RunState, refund: commands.Refund, _: CallPolicy) -> Entry:
    return Entry(refund.at, state.verdict, refunded=refund.counters)


def _operator_action(state: RunState, action: commands.OperatorAction, _: CallPolicy) -> Entry:
    return _intervene(state, action.intervention)


def _intervene(state: RunState, intervention: Intervention) -> Entry:
    return replace(_moved(state, intervention.event, intervention.at), intervention=intervention)


def _moved(state: RunState, event: Event, now: float) -> Entry:
    lanes = list(state.lanes)
    match event:
        case Event.PROGRESS:
            rounds = Rounds(stuck=Stuck(at=now), recent=state.rounds.recent)
            return Entry(
                now, latest_verdict(state.halts), cleared_lanes=lanes, progressed=True, rounds=rounds
            )
        case Event.RESUME:
            status = move(state.status, event)
            entry = Entry(now, cleared_lanes=lanes, progressed=True, status=status, refusals=Refusals())
            return replace(entry, halts=(), observed_halts=(), watch=state.watch and Watch())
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


def _progress(state: RunState, progress: commands.Progress, _: CallPolicy) -> Entry | None:
    """None once the run's reports are no longer believed, so that they cannot hide a loop for ever."""
    ledger, name = state.ledger, progress.name
    if ledger.doubt >= _MOST_DOUBT or (progress.step_id and progress.step_id in state.step_ids):
        return None
    doubt = 1 if name and name not in ledger.milestones else _DOUBT_IF_UNNAMED
    entry = _intervene(state, Intervention(progress.at, Event.PROGRESS, "The application reported progress."))
    return replace(entry, milestone=Milestone(name, doubt if ledger.wasted else 0))


def _declare(state: RunState, declare: commands.Declare, _: CallPolicy) -> Entry | None:
    """Declarations only ever add, so an agent cannot talk its way out of one."""
    added = tuple(one for one in declare.requirements if one not in state.ledger.declared)
    return Entry(declare.at, state.verdict, declared=added) if added else None


def _complete(state: RunState, asked: commands.Complete, _: CallPolicy) -> Entry | None:
    if not asked.is_met:
        # The gate's answer quotes a person's note, which is thereby passed on.
        has_note = state.ledger.note and state.operator.note_for_wire
        return Entry(asked.at, state.verdict, advised=True) if has_note else None
    if state.status is Status.COMPLETED:
        return None
    entry = _intervene(state, Intervention(asked.at, Event.COMPLETE, "The run passed the completion gate."))
    return replace(entry, verdict=latest_verdict(state.halts), detached=tuple(state.ledger.jobs))


def _tick(state: RunState, tick: commands.Tick, policy: CallPolicy) -> Entry | None:
    """End the timed pauses that have run out. Under an inferred id, a long silence starts a new task."""
    now, lapsed = tick.at, [halt for halt in state.halts if halt.has_lapsed(tick.at)]
    is_new_task = tick.may_start_a_task and policy.inferred and bool(state.lanes)
    is_new_task = is_new_task and now - state.updated_at >= policy.limits.cool_down
    if not lapsed and not is_new_task:
        return _observed_pauses_ended(state, now)
    halts = tuple(halt for halt in state.halts if not halt.has_lapsed(now))
    ended = max((halt.verdict.until or now for halt in lapsed), default=now)
    progressed = is_new_task or any(halt.verdict.reason == Reason.PROGRESS_BUDGET for halt in lapsed)
    return Entry(
        now if progressed or tick.active_at is None else tick.active_at,
        latest_verdict(halts),
        cleared_lanes=list(state.lanes),
        progressed=progressed,
        status=status_under(move(state.status, Event.LAPSE), halts),
        halts=halts,
        refusals=Refusals(),
        intervention=Intervention(ended, Event.LAPSE, "The pause ran out.") if lapsed else None,
    )


def _observed_pauses_ended(state: RunState, now: float) -> Entry | None:
    if not (lanes := [halt.lane for halt in state.observed_halts if halt.has_lapsed(now)]):
        return None
    left = tuple(halt for halt in state.observed_halts if not halt.has_lapsed(now))
    return Entry(state.updated_at, cleared_lanes=lanes, upstream_observed=True, observed_halts=left)


def _check_silence(state: RunState, check: commands.CheckSilence, _: CallPolicy) -> Entry | None:
    is_running, since = state.started_at is not None and state.status is Status.RUNNING, state.last_heard
    if not is_running or state.halts or state.operator.silence or check.at < since + check.limit:
        return None
    detail = (
        f"Nothing has been heard of the run for {check.at - since:.0f} s; its limit is {check.limit:g} s."
    )
    return Entry(state.updated_at, state.verdict, silence=Verdict(Decision.WARN, Reason.SILENCE, detail))


def _start(state: RunState, start: commands.Start, _: CallPolicy) -> Entry | None:
    return Entry(start.at, state.verdict, start.lane) if state.started_at is None else None


def _set_launch(state: RunState, known: commands.SetLaunch, _: CallPolicy) -> Entry | None:
    return None if state.started_at is None else Entry(state.updated_at, state.verdict, launch=known.launch)


def _mark_alerted(state: RunState, mark: commands.MarkAlerted, _: CallPolicy) -> Entry | None:
    is_due = any(one.number == mark.number and not one.alerted for one in state.operator.findings)
    return Entry(state.updated_at, state.verdict, alerted=mark.number) if is_due else None


def _set_halts(state: RunState, known: commands.SetHalts, _: CallPolicy) -> Entry:
    halts = known.halts
    return Entry(known.at, latest_verdict(halts), status=status_under(state.status, halts), halts=halts)


_HANDLERS: dict[type[Command], Callable[[RunState, Any, CallPolicy], Entry | None]] = {
    commands.Admit: _admit,
    commands.Hold: _hold,
    commands.QuotaRenewed: _quota_renewed,
    commands.Refund: _refund,
    commands.RelayedStep: steps.relayed_step,
    commands.ReportedStep: steps.reported_step,
    commands.StoredStep: steps.stored_step,
    commands.ConversationStep: conversations.step,
    commands.UserMessage: conversations.user_message,
    commands.SaveConversation: conversations.save,
    commands.ClaimWrapUp: conversations.claim_wrap_up,
    commands.WithdrawNotes: conversations.withdraw_notes,
    commands.ModelAnswer: conversations.model_answer,
    commands.ProviderResult: conversations.provider_result,
    commands.SecondOpinion: reviews.second_opinion,
    commands.OperatorAction: _operator_action,
    commands.Progress: _progress,
    commands.Declare: _declare,
    commands.Complete: _complete,
    commands.Tick: _tick,
    commands.CheckSilence: _check_silence,
    commands.Start: _start,
    commands.SetLaunch: _set_launch,
    commands.MarkAlerted: _mark_alerted,
    commands.SetHalts: _set_halts,
}
