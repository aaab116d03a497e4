"""When to ask a reviewing model for a second opinion, and what its answer changes.

The judge asks nobody. It marks a step's entry, and whoever stored that entry asks and comes back with a
`SecondOpinion`. So a question is put once, however many proxies there are, and no call waits for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from headway_detectors.grading.detectors import BOTH_WAYS
from headway_detectors.grading.retries import PATIENT
from headway_detectors.grading.signals import Level, Signal
from headway_detectors.judging.commands import CallPolicy, SecondOpinion
from headway_detectors.state.reviews import FINE, LONGEST_TIMEOUT, STUCK, Doubt
from headway_detectors.state.run import Entry, RunState
from headway_detectors.state.steps import Grade, Lane, Step
from headway_detectors.verdict import Reason

SHOWN_STEPS = 10

_ASK_AT = 16  # Familiar attempts. It doubles with each question that finds nothing,
_MOST_DOUBLINGS = 4  # up to this often.
_AFTER_NEWS = 0.98  # What news leaves of the doubt. Many loops make something new in each round.
_NEAR_A_HALT = 0.5
_MOST_SPARED = 120  # Steps of a lane, however often the reviewer says `fine`.
# In attempts:
_BETWEEN_QUESTIONS = SHOWN_STEPS + 2  # So that a second `stuck` rests only on what followed the note.
_STUCK_HOLDS = 10
_SOON = 24  # A doubt that takes longer to come back had much news in it.
_NOTE_HOLDS = 100
_PATIENCE = 60
_LEAD = 20  # By which a question comes before the patience ends.

_NO_DOUBT = Doubt()


class Doubted(NamedTuple):
    signals: Sequence[Signal]
    doubt: Doubt | None  # None if it is unchanged.
    asks: bool


def doubted(
    state: RunState, lane: Lane, step: Step, signals: Sequence[Signal], policy: CallPolicy
) -> Doubted:
    """The rules' signals as the reviewer's answers so far leave them. `lane` does not hold the step yet."""
    if any(rule.covers(step.upstream, step.tool) for rule in state.operator.grant.rules):
        return Doubted(signals, None, False)  # A person has vouched for these calls.
    doubt, asks = lane.doubt or _NO_DOUBT, False
    is_a_wait = (step.waiting >= PATIENT or step.grade is Grade.HASTY) and not step.waste
    is_familiar = not (is_a_wait or _is_clear_progress(lane, step))
    if step.attempt != lane.attempt and not is_a_wait:
        doubt = replace(doubt, level=doubt.level + 1 if is_familiar else doubt.level * _AFTER_NEWS)
    is_patient = step.attempt <= doubt.patient_until and doubt.spared < _MOST_SPARED
    if is_patient and any(map(_is_weak_halt, signals)):
        signals = [replace(one, level=Level.WARN) if _is_weak_halt(one) else one for one in signals]
        doubt = replace(doubt, spared=doubt.spared + 1)
    if not is_familiar or any(signal.level is Level.HALT for signal in signals):
        pass
    elif step.attempt <= doubt.stuck_until and not _has_moved_on(doubt, step):
        if not _has_had_its_chance(doubt):
            signals = [*signals, _signal(lane, step, Level.TELL)]
            doubt = replace(doubt, level=0.0, stuck_until=0, notes=doubt.notes + 1, told=step.attempt)
        elif not step.waiting:
            signals, doubt = [_signal(lane, step, Level.HALT)], replace(doubt, stuck_until=0, notes=0)
    elif state.reviews.questions < policy.max_questions and _is_due(doubt, step, policy):
        doubt, asks = replace(doubt, level=0.0, asked=step.attempt, open_since=step.ended), True
    return Doubted(signals, None if doubt == (lane.doubt or _NO_DOUBT) else doubt, asks)


def second_opinion(state: RunState, opinion: SecondOpinion, _: CallPolicy) -> Entry | None:
    """It touches no halt. If the lane has started afresh since the question, it is only put on record."""
    if state.started_at is None:
        return None
    review, lane = opinion.review, state.lane(opinion.review.lane)
    entry, doubt = Entry(state.updated_at, state.verdict, review=review), lane.doubt
    if doubt is None or doubt.open_since is None or doubt.asked != review.asked:
        return entry
    if review.verdict == STUCK:
        notes = doubt.notes if doubt.asked - doubt.told <= _NOTE_HOLDS else 0
        until = lane.attempt + _STUCK_HOLDS
        doubt = replace(doubt, idle_questions=0, stuck_until=until, notes=notes, patient_until=0)
    else:
        until = lane.attempt + _PATIENCE if review.verdict == FINE else doubt.patient_until
        doubt = replace(doubt, idle_questions=doubt.idle_questions + 1, notes=0, patient_until=until)
    return replace(entry, doubt=replace(doubt, open_since=None))


def _is_clear_progress(lane: Lane, step: Step) -> bool:
    """An answer that differs from an earlier one only in its digits is not, unless they near an end."""
    is_news = step.grade is Grade.PROGRESS and step.is_news and not step.waste
    return is_news and (step.is_advancing or step.shape not in lane.seen)


def _has_had_its_chance(doubt: Doubt) -> bool:
    """Ordinary work mixes news with edits and checks, so such a run gets a second note."""
    return doubt.notes >= (1 if doubt.asked - doubt.told <= _SOON else 2)


def _has_moved_on(doubt: Doubt, step: Step) -> bool:
    """Whether the steps since the question, which the reviewer did not see, were mostly progress."""
    return doubt.level < min((step.attempt - doubt.asked) / 4, SHOWN_STEPS)


def _is_weak_halt(signal: Signal) -> bool:
    return signal.is_weak and signal.level is Level.HALT


def _is_due(doubt: Doubt, step: Step, policy: CallPolicy) -> bool:
    if step.repeats:  # A plain loop needs no second opinion.
        return False
    if doubt.open_since is not None and step.ended - doubt.open_since < 2 * LONGEST_TIMEOUT:
        return False
    if doubt.asked and step.attempt - max(doubt.asked, doubt.told) < _BETWEEN_QUESTIONS:
        return False
    if doubt.level >= _ASK_AT << min(doubt.idle_questions, _MOST_DOUBLINGS):
        return True
    nearness = max(
        step.total, 0 if policy.limits.failure_cap else step.failures / policy.limits.most_like_failures
    )
    is_covered = doubt.patient_until - step.attempt > _LEAD
    return nearness >= _NEAR_A_HALT and doubt.spared < _MOST_SPARED and not is_covered


def _signal(lane: Lane, step: Step, level: Level) -> Signal:
    still = "still " if level is Level.HALT else ""
    detail = f"A model that read the latest calls judged that they are {still}getting nowhere."
    return Signal(Reason.STALL, level, detail, BOTH_WAYS, [*lane.steps[1 - SHOWN_STEPS :], step])
