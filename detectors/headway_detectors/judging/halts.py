"""Turn a signal into a verdict, and a decision to halt into a halt as narrow as its cause."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Cause
from headway_detectors.features.observation import DIRECT, Intent, Observation
from headway_detectors.grading.signals import Level, Reach, Signal
from headway_detectors.judging.commands import CallPolicy, Halting
from headway_detectors.limits import Limits
from headway_detectors.state.halts import Event, Halt, Status, move, status_under
from headway_detectors.state.run import RunState
from headway_detectors.state.steps import Grade, Step
from headway_detectors.verdict import Decision, Reason, Scope, Verdict, most_severe

MOST_EVIDENCE = 12

_MOST_TIMED_HALTS = 32
_SPEND_REASONS = (Reason.TOKEN_BUDGET, Reason.COST_BUDGET)
_REFUSALS = (Cause.CREDENTIAL, Cause.CREDIT)


class Judgement(Struct, frozen=True):
    """What follows from a step's signal."""

    verdict: Verdict
    halt: Halt | None = None
    is_told: bool = False  # The detectors take the agent to have been asked to change course.


def standing_verdict(halts: Sequence[Halt], intent: Intent, policy: CallPolicy, now: float) -> Verdict:
    """The verdict of the gravest, and then the latest, halt that refuses this call."""
    return most_severe(
        halt.verdict
        for halt in reversed(halts)
        if halt.refuses(intent, policy.full_name) and not halt.has_lapsed(now)
        if halt.binds_exempt_calls or not policy.exempt
        if halt.verdict.reason != Reason.QUOTA  # It may have been added to, and only model calls use it.
        # Other patterns may lead to the same model, so a tool's spend is looked up for each request.
        if not (halt.verdict.scope is Scope.CALLS and halt.verdict.reason in _SPEND_REASONS)
    )


def judgement_of(signal: Signal, intent: Intent, policy: CallPolicy, now: float) -> Judgement:
    if signal.level is Level.WARN:
        return Judgement(replace(request_to_replan(signal), decision=Decision.WARN, advice=""))
    told = Judgement(request_to_replan(signal), is_told=True)
    if signal.level is Level.TELL or policy.halting is Halting.NOTHING:
        return told
    if signal.pause is not None:
        verdict = replace(told.verdict, decision=Decision.PAUSE, until=now + signal.pause)
    else:
        decision = Decision.STOP if signal.reach is Reach.CREDENTIAL else policy.limits.on_stuck
        verdict = lapsing_if_inferred(replace(told.verdict, decision=decision), policy, now)
    halt = _halt(signal, verdict, intent, policy)
    if policy.halting is Halting.REPEATED_CALLS:
        counts = Counter(step.question for step in signal.evidence)
        if counts[intent.question] < 2 and signal.reason != Reason.REPEAT:
            return told
        repeated = tuple(one for one, count in counts.items() if count > 1 or one == intent.question)
        halt = replace(halt, verdict=replace(verdict, scope=Scope.CALLS), tools=(), questions=repeated)
    return Judgement(halt.verdict, halt)


def request_to_replan(signal: Signal) -> Verdict:
    evidence = tuple(step.number for step in signal.evidence[-MOST_EVIDENCE:])
    return Verdict(Decision.REPLAN, signal.reason, signal.detail, evidence, signal.advice)


def with_halt(halts: tuple[Halt, ...], new: Halt) -> tuple[Halt, ...]:
    """A run goes on past pauses of single calls, so the oldest of those make room."""
    timed = [halt for halt in halts if halt.verdict.until and halt.verdict.scope is Scope.CALLS]
    oldest = timed[0] if len(timed) >= _MOST_TIMED_HALTS else None
    return (*(halt for halt in halts if halt is not oldest), new)


def lapsing_if_inferred(verdict: Verdict, policy: CallPolicy, now: float) -> Verdict:
    """The next task under an inferred id must not inherit a halt, so it becomes a timed pause."""
    if not policy.inferred:
        return verdict
    return replace(verdict, decision=Decision.PAUSE, until=now + policy.limits.cool_down)


def status_after_lifting(state: RunState, halts: Sequence[Halt]) -> Status:
    """`halts` are those that are left. A new credential that works may have ended a halt of the whole run."""
    before, after = (sum(halt.verdict.scope is Scope.RUN for halt in some) for some in (state.halts, halts))
    return status_under(move(state.status, Event.RESUME), halts) if after < before else state.status


def after_a_new_credential(
    halts: tuple[Halt, ...], observation: Observation, limits: Limits
) -> tuple[Halt, ...]:
    """A new credential has had its one try: it joins those that failed, or ends their halt."""
    intent, classification = observation.intent, observation.classification
    kept = []
    for halt in halts:
        if not halt.lets_try(intent) or classification.transient:
            kept.append(halt)
        elif classification.cause in _REFUSALS:
            kept.append(_with_failed_credentials(halt, [*halt.failed_credentials, intent.credential], limits))
    return tuple(kept)


def _with_failed_credentials(halt: Halt, failed: Sequence[bytes], limits: Limits) -> Halt:
    """Each failure uses up a try. At the cap no credential gets another."""
    return replace(halt, failed_credentials=tuple(failed) if len(failed) < limits.most_failures else ())


def _halt(signal: Signal, verdict: Verdict, intent: Intent, policy: CallPolicy) -> Halt:
    def scoped(scope: Scope) -> Halt:
        return Halt(replace(verdict, scope=scope), intent.lane, intent.upstream)

    match signal.reach:
        case Reach.CALL:
            return replace(scoped(Scope.CALLS), questions=(intent.question,))
        case Reach.TOOL:
            return replace(scoped(Scope.CALLS), tools=(intent.tool,))
        case Reach.UPSTREAM:
            return scoped(Scope.UPSTREAM)
        case Reach.CREDENTIAL:
            used = [step.credential for step in signal.evidence]
            latest = used[-policy.limits.credential_failures :]
            failed = [*dict.fromkeys(credential for credential in used if credential not in latest), *latest]
            return _with_failed_credentials(scoped(Scope.UPSTREAM), failed, policy.limits)
        case Reach.LANE if intent.lane not in DIRECT:
            return scoped(Scope.CONVERSATION)
        case Reach.LANE if policy.inferred:
            return _narrowed(scoped(Scope.CALLS), signal.evidence, intent)
        case Reach.LANE:
            return scoped(Scope.RUN)


def _narrowed(halt: Halt, looping: Sequence[Step], intent: Intent) -> Halt:
    # A rewording never comes twice, so only halting its tool can catch the next one.
    reworded = (
        step.tool for step in looping if step.grade is Grade.REWORDED and step.upstream == intent.upstream
    )
    return replace(
        halt,
        tools=tuple(dict.fromkeys(reworded)),
        questions=tuple(dict.fromkeys(step.question for step in looping)),
    )
