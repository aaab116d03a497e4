"""Turn signals into one decision, and a decision to halt into a halt as narrow as its cause."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from headway_detectors.features.observation import WIRE, Intent
from headway_detectors.grading.signals import Level, Reach, Signal
from headway_detectors.limits import Halting, Limits, Terms
from headway_detectors.state.halts import Halt
from headway_detectors.state.steps import Grade, Step
from headway_detectors.verdict import ALLOW, SEVERITY, Decision, Reason, Scope, Verdict

_MOST_EVIDENCE = 12
_MOST_TIMED_HALTS = 32


def most_severe(verdicts: Iterable[Verdict]) -> Verdict:
    """Of equals, the first."""
    found = None
    for verdict in verdicts:  # Nearly all are `ALLOW`, and need no ranking.
        if found is None or (verdict is not ALLOW and SEVERITY[verdict.decision] > SEVERITY[found.decision]):
            found = verdict
    return found or ALLOW


def verdict_for(
    signals: Sequence[Signal], intent: Intent, terms: Terms, now: float
) -> tuple[Verdict, Halt | None]:
    """Of signals at one level the first wins, so detectors are listed from specific to general."""
    signal = max(signals, key=lambda candidate: candidate.level)
    evidence = tuple(step.number for step in signal.evidence[-_MOST_EVIDENCE:])
    if signal.level is Level.WARN:
        return Verdict(Decision.WARN, signal.reason, signal.detail, evidence), None
    told = Verdict(Decision.REPLAN, signal.reason, signal.detail, evidence, signal.advice)
    if signal.level is Level.TELL or terms.halting is Halting.NOTHING:
        return told, None
    if signal.pause is not None:
        verdict = replace(told, decision=Decision.PAUSE, until=now + signal.pause)
    else:
        decision = Decision.STOP if signal.reach is Reach.CREDENTIAL else terms.limits.on_stuck
        verdict = lapsing_if_inferred(replace(told, decision=decision), terms, now)
    halt = _halt(signal, verdict, intent, terms)
    if terms.halting is Halting.REPEATED_CALLS:
        counts = Counter(step.question for step in signal.evidence)
        if counts[intent.question] < 2 and signal.reason != Reason.REPEAT:
            return told, None
        repeated = tuple(one for one, count in counts.items() if count > 1 or one == intent.question)
        halt = replace(halt, verdict=replace(verdict, scope=Scope.CALLS), tools=(), questions=repeated)
    return halt.verdict, halt


def with_halt(halts: tuple[Halt, ...], new: Halt) -> tuple[Halt, ...]:
    """A run goes on past pauses of single calls, so the oldest of those make room."""
    timed = [halt for halt in halts if halt.verdict.until and halt.verdict.scope is Scope.CALLS]
    oldest = timed[0] if len(timed) >= _MOST_TIMED_HALTS else None
    return (*(halt for halt in halts if halt is not oldest), new)


def lapsing_if_inferred(verdict: Verdict, terms: Terms, now: float) -> Verdict:
    """The next task under an inferred id must not inherit a halt, so it becomes a timed pause."""
    if not terms.inferred:
        return verdict
    return replace(verdict, decision=Decision.PAUSE, until=now + terms.limits.cool_down)


def with_failed_credentials(halt: Halt, failed: Sequence[bytes], limits: Limits) -> Halt:
    """Each failure uses up a try. At the cap no credential gets another."""
    return replace(halt, failed_credentials=tuple(failed) if len(failed) < limits.most_failures else ())


def _halt(signal: Signal, verdict: Verdict, intent: Intent, terms: Terms) -> Halt:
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
            latest = used[-terms.limits.credential_failures :]
            failed = [*dict.fromkeys(credential for credential in used if credential not in latest), *latest]
            return with_failed_credentials(scoped(Scope.UPSTREAM), failed, terms.limits)
        case Reach.LANE if intent.lane != WIRE:
            return scoped(Scope.CONVERSATION)
        case Reach.LANE if terms.inferred:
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
