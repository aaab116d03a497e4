"""Grade one observation against what its lane has seen: did the run learn or change anything?"""

from collections.abc import Sequence

from msgspec import Struct

from headway_detectors.observation import Form, Observation
from headway_detectors.outcomes import Cause, Outcome
from headway_detectors.pacing import is_fair_poll, is_fair_retry, transient_failures
from headway_detectors.steps import FRUITLESS, Grade, Lane, Step
from headway_detectors.wording import Question, Wording

_FULL = 1.0
# An action that may work unseen, such as a key press, or a look after a long pause. With the default
# threshold this weight halts an exact loop at its tenth call, the latest that Headway promises.
_DOUBTFUL = 0.56
_SECOND_LOOK = 0.25  # Going back to something once is ordinary, as after the agent's context is compacted.
_LONG_PAUSE = 60.0
_FRESH_STEPS_THAT_END_A_STREAK = 3
_FRESH = frozenset({Grade.QUIET, Grade.WAIT, Grade.HASTY})


class Weighing(Struct, frozen=True):
    grade: Grade
    waste: float = 0.0
    wording: Wording | None = None
    learned: Sequence[bytes] = ()  # Fingerprints to remember besides the result's own.


def streak_of(steps: Sequence[Step], progress_attempt: int) -> list[Step]:
    """The fruitless steps since the last progress, oldest first.

    A few new actions or waits end it too, or the odd duplicate in a long batch would add up to a halt.
    """
    streak, fresh = [], 0
    for step in reversed(steps):
        fresh += step.grade in _FRESH
        if step.attempt <= progress_attempt or fresh == _FRESH_STEPS_THAT_END_A_STREAK:
            break
        if step.grade in FRUITLESS:
            streak.append(step)
    return streak[::-1]


def weigh(lane: Lane, observation: Observation) -> Weighing:
    classification = observation.classification
    if observation.progress_hint:
        return Weighing(Grade.PROGRESS)
    if classification.transient:
        return Weighing(_retry_grade(lane, observation))
    is_repeat = observation.exchange in lane.seen
    if not is_repeat and observation.progress_hint is None and _has_news(lane, observation):
        return _weigh_news(lane, observation)
    if classification.outcome is Outcome.PENDING:
        return Weighing(_poll_grade(lane, observation))
    if is_repeat:
        return _weigh_repeat(lane, observation)
    if observation.progress_hint is False:
        return Weighing(Grade.STALE, _FULL)
    return _weigh_familiar(lane, observation)


def _has_news(lane: Lane, observation: Observation) -> bool:
    seen = lane.seen
    for piece, echo_free in zip(observation.pieces, observation.echo_free_pieces, strict=True):
        if piece not in seen and echo_free not in seen:
            return True
    # The same call with another answer: something is gone from it, or lies outside the sample.
    return observation.intent.call in seen


def _weigh_news(lane: Lane, observation: Observation) -> Weighing:
    if not observation.is_conversation:
        return Weighing(Grade.PROGRESS)
    question = observation.sketch_question()
    wording, learned = question.wording, [question.subject, *question.names]
    is_paraphrase = (
        wording is not None
        and observation.intent.question not in lane.seen
        and _grade_question(lane, observation, question) is Grade.REWORDED
        and any(
            wording.means_the_same(earlier) and wording.got_the_same_answer(earlier)
            for earlier in _earlier_wordings(lane, observation)
        )
    )
    return (
        Weighing(Grade.REWORDED, _FULL, wording, learned)
        if is_paraphrase
        else Weighing(Grade.PROGRESS, 0.0, wording, learned)
    )


def _retry_grade(lane: Lane, observation: Observation) -> Grade:
    intent = observation.intent
    attempt = lane.attempt_of(intent.started)
    failures = [
        step
        for step in transient_failures(lane.steps, intent.upstream, intent.tool)
        if step.attempt < attempt
    ]
    return Grade.WAIT if not failures or is_fair_retry(failures, intent) else Grade.HASTY


def _poll_grade(lane: Lane, observation: Observation) -> Grade:
    previous = _previous_same_call(lane, observation)
    if previous is None and observation.intent.question not in lane.seen:
        return Grade.QUIET
    return Grade.WAIT if previous is None or is_fair_poll(previous, observation.intent) else Grade.HASTY


def _weigh_repeat(lane: Lane, observation: Observation) -> Weighing:
    previous = _previous_same_call(lane, observation)
    if previous and any(step.grade in _FRESH and step.attempt > previous.attempt for step in lane.steps):
        return Weighing(Grade.CHECK)
    after_long_pause = previous is not None and observation.intent.started - previous.ended >= _LONG_PAUSE
    doubtful = observation.form is Form.ACKNOWLEDGEMENT or (
        after_long_pause and not observation.classification.failed
    )
    return Weighing(
        Grade.REPEAT, min(_waste_of_asking_again(lane, observation), _DOUBTFUL if doubtful else _FULL)
    )


def _weigh_familiar(lane: Lane, observation: Observation) -> Weighing:
    """A call that the lane has not seen, with an answer that it has."""
    form, classification = observation.form, observation.classification
    if form in (Form.ACKNOWLEDGEMENT, Form.RECEIPT, Form.UNREAD) or observation.sampled:
        return Weighing(Grade.QUIET)
    if observation.intent.question in lane.seen:
        return Weighing(Grade.STALE, _waste_of_asking_again(lane, observation))
    question = observation.sketch_question()
    learned = [question.subject, *question.names]
    grade = _grade_question(lane, observation, question)
    if classification.failed and classification.cause is not Cause.RESOURCE and grade is not Grade.REWORDED:
        return Weighing(Grade.STALE, _SECOND_LOOK, question.wording, learned)
    if grade is Grade.PROGRESS and form is Form.FULL:
        grade = Grade.QUIET
    return Weighing(grade, _FULL if grade is Grade.REWORDED else 0.0, question.wording, learned)


def _grade_question(lane: Lane, observation: Observation, question: Question) -> Grade:
    """Progress for a distinct question, quiet for what may be the next item of a list, else reworded."""
    wording = question.wording
    if wording is None or any(name not in lane.seen for name in (question.subject, *question.names)):
        return Grade.PROGRESS
    earlier = _earlier_wordings(lane, observation)
    if not any(map(wording.means_the_same, earlier)):
        return Grade.PROGRESS
    if any(map(wording.slot_filled_since, earlier[-2:])):
        return Grade.QUIET
    used = {word for other in earlier for word in other.word_list()}
    return (
        Grade.QUIET if any(wording.slot_filled_since(other) - used for other in earlier) else Grade.REWORDED
    )


def _earlier_wordings(lane: Lane, observation: Observation) -> list[Wording]:
    intent = observation.intent
    return [
        step.wording
        for step in lane.steps
        if step.wording and step.upstream == intent.upstream and step.tool == intent.tool
    ]


def _previous_same_call(lane: Lane, observation: Observation) -> Step | None:
    intent = observation.intent
    attempt = lane.attempt_of(intent.started)
    return next(
        (step for step in reversed(lane.steps) if step.call == intent.call and step.attempt < attempt), None
    )


def _waste_of_asking_again(lane: Lane, observation: Observation) -> float:
    question = observation.intent.question
    just_asked = bool(lane.steps) and lane.steps[-1].question == question
    again = just_asked or any(
        step.question == question for step in streak_of(lane.steps, lane.progress_attempt)
    )
    return _FULL if again else _SECOND_LOOK
