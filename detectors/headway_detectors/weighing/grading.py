"""Grade one observation against what its lane has seen: did the run learn or change anything?"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.limits import Terms
from headway_detectors.observing.observation import ACTIONS, Form, Observation
from headway_detectors.observing.wording import Question, Wording
from headway_detectors.outcomes import Cause, Outcome
from headway_detectors.state.crowd import copies_of
from headway_detectors.state.steps import FRESH, FRUITLESS, Grade, Lane, Step
from headway_detectors.weighing.likeness import (
    got_a_like_answer,
    is_close_in_meaning,
    is_next_of_a_list,
    only_adds_words,
    reuses_its_words,
)
from headway_detectors.weighing.pacing import (
    is_backing_off,
    is_fair_poll,
    is_fair_retry,
    is_patient_poll,
    one_an_attempt,
    transient_failures,
)
from headway_detectors.weighing.pools import Blame
from headway_detectors.weighing.waste import (
    streak_of,
    waste_of_a_guess,
    waste_of_a_repeat,
    waste_of_a_second_look,
    waste_of_a_variant,
    waste_of_an_idle_change,
)

_VARIANTS = (Grade.REWORDED, Grade.STALE)
_JUST_ASKED = 3  # Steps.
_TOGETHER = 1.0  # Seconds between the calls of workers that were started together.


class Weighing(Struct, frozen=True):
    grade: Grade
    waste: float = 0.0
    wording: Wording | None = None
    learned: Sequence[bytes] = ()  # Fingerprints to remember besides the result's own.
    weak: bool = False


_NEWS = Weighing(Grade.PROGRESS)


def weigh(lane: Lane, observation: Observation, terms: Terms, blame: Blame | None) -> Weighing:
    """The grade rests on all that the lane has seen; the attempt just before can add to the waste.

    `blame` is set for a failure.
    """
    if blame and not observation.progress_hint:
        if blame is Blame.NONE:
            return Weighing(Grade.WAIT)
        if observation.classification.transient:
            return Weighing(_grade_retry(lane, observation, in_a_pool=blame is Blame.OWN))
    weighing = _weigh_alone(lane, observation, terms)
    if weighing is _NEWS and observation.classification.cause is None:
        return weighing
    before = lane.latest[-1] if lane.latest else None
    if before is None or before.attempt == lane.attempt_of(observation.intent.started):
        return weighing
    if weighing.grade is Grade.PROGRESS and _is_another_guess(before, observation):
        return replace(weighing, waste=waste_of_a_guess(terms.limits), weak=True)
    if weighing.grade in _VARIANTS and not weighing.weak and _changed_nothing(before, observation):
        return replace(weighing, waste=waste_of_an_idle_change(terms.limits))
    return weighing


def _is_another_guess(before: Step, observation: Observation) -> bool:
    return (
        observation.classification.failed and before.classification.failed and not observation.progress_hint
    )


def _changed_nothing(before: Step, observation: Observation) -> bool:
    """Not failures or empty answers, on which successful runs try variants, nor pages, which may be alike."""
    answered = not observation.classification.failed and observation.form is not Form.NOTHING
    return answered and not observation.moved and before.result == observation.result


def _weigh_alone(lane: Lane, observation: Observation, terms: Terms) -> Weighing:
    classification = observation.classification
    if observation.progress_hint:
        return _NEWS
    is_repeat = observation.exchange in lane.seen
    if not is_repeat and observation.progress_hint is None and _has_news(lane, observation):
        return _weigh_news(lane, observation, terms)
    if classification.outcome is Outcome.PENDING:
        return Weighing(_grade_poll(lane, observation))
    if is_repeat:
        return _weigh_repeat(lane, observation, terms)
    if observation.progress_hint is False:
        return Weighing(Grade.STALE, waste_of_a_variant(observation, terms.limits))
    if observation.form is Form.UNREAD or observation.sampled:
        return Weighing(Grade.QUIET)  # What was not read may have been new.
    if observation.intent.question in lane.seen:
        return _weigh_old_question(lane, observation, terms)
    return _weigh_new_question(lane, observation, terms)


def _has_news(lane: Lane, observation: Observation) -> bool:
    seen = lane.seen
    for piece, echo_free in zip(observation.pieces, observation.echo_free_pieces, strict=True):
        if piece not in seen and (echo_free is piece or echo_free not in seen):
            return True
    # The same call with another answer: something is gone from it, or lies outside the sample.
    return observation.intent.call in seen and not _is_a_reply(lane, observation.question)


def _weigh_news(lane: Lane, observation: Observation, terms: Terms) -> Weighing:
    """New words are progress, unless both sides of a conversation only say again what they have said."""
    question = observation.question
    if not observation.is_short:
        return _NEWS
    # The wording is kept, so that the very next variation of the call can be recognised.
    wording, grade = question.wording(with_meaning=question.got_a_remark), Grade.PROGRESS
    if wording and question.got_a_remark and not _names_something_new(lane, question):
        earlier, is_reply = _earlier_wordings(lane, observation, wording), _is_a_reply(lane, question)
        is_alike = is_close_in_meaning(wording, earlier) and got_a_like_answer(wording, earlier)
        if is_reply and (is_alike or _was_all_said_before(lane, observation)):
            grade = Grade.REWORDED
        elif is_alike and not wording.answer_is_partial:
            grade = _grade_rewording(wording, earlier, is_answer=True)
    return _weighed(grade, wording, observation, terms)


def _grade_retry(lane: Lane, observation: Observation, *, in_a_pool: bool) -> Grade:
    """A worker of a pool answers only for the tries of its own call."""
    intent = observation.intent
    attempt = lane.attempt_of(intent.started)
    series = transient_failures(lane.steps, intent.upstream, intent.tool)
    failures = one_an_attempt(
        step for step in series if step.attempt < attempt and (step.call == intent.call or not in_a_pool)
    )
    return Grade.WAIT if not failures or is_fair_retry(failures, intent, in_a_pool=in_a_pool) else Grade.HASTY


def _grade_poll(lane: Lane, observation: Observation) -> Grade:
    previous = _previous_same_call(lane, observation)
    if previous is None and observation.intent.question not in lane.seen:
        return Grade.QUIET
    return Grade.WAIT if previous is None or is_fair_poll(previous, observation.intent) else Grade.HASTY


def _weigh_repeat(lane: Lane, observation: Observation, terms: Terms) -> Weighing:
    previous = _previous_same_call(lane, observation)
    if previous and (
        _is_waiting(lane, previous, observation) or is_backing_off(lane.steps, observation.intent)
    ):
        return Weighing(Grade.WAIT)
    if _is_a_reply(lane, observation.question):
        return Weighing(Grade.REPEAT, waste_of_a_variant(observation, terms.limits))
    if previous and any(step.grade in FRESH and step.attempt > previous.attempt for step in lane.steps):
        return Weighing(Grade.CHECK, waste_of_a_second_look(terms.limits), weak=True)
    if _is_second_look(lane, observation):
        return Weighing(Grade.REPEAT, waste_of_a_second_look(terms.limits), weak=True)
    pause = observation.intent.started - previous.ended if previous else 0.0
    shared = terms.inferred or (pause < _TOGETHER and copies_of(observation.intent.call, lane.steps) > 1)
    return Weighing(Grade.REPEAT, waste_of_a_repeat(observation, pause, terms.limits, shared=shared))


def _is_waiting(lane: Lane, previous: Step, observation: Observation) -> bool:
    """Any two signs will do: a patient pace, an unfinished tone, and a gauge that moves by itself."""
    if observation.classification.failed:
        return False
    between = (step for step in lane.steps if step.number > previous.number)
    is_live = previous.result != observation.result and all(step.grade is Grade.WAIT for step in between)
    signs = is_live + is_patient_poll(previous, observation.intent)
    return signs > 1 or (signs == 1 and observation.tone.sounds_unfinished)  # The tone is costly to read.


def _weigh_old_question(lane: Lane, observation: Observation, terms: Terms) -> Weighing:
    """Only the page, a time or a comment has changed, and the answer holds nothing new."""
    if observation.moved and observation.form in ACTIONS:
        return Weighing(Grade.QUIET)  # Such as the next part of an upload.
    if _is_second_look(lane, observation) or _follows_a_change(lane, observation):
        return Weighing(Grade.STALE, waste_of_a_second_look(terms.limits), weak=True)
    return Weighing(Grade.STALE, waste_of_a_variant(observation, terms.limits))


def _follows_a_change(lane: Lane, observation: Observation) -> bool:
    """Whether it is the first idle look at part of something since an action, as when checking an edit."""
    for step in reversed(lane.steps):
        if step.grade is Grade.QUIET:
            return observation.moved
        if step.question == observation.intent.question and step.grade is not Grade.PROGRESS:
            break
    return False


def _weigh_new_question(lane: Lane, observation: Observation, terms: Terms) -> Weighing:
    """The answer is familiar, so all depends on whether the question is really another."""
    question, form = observation.question, observation.form
    is_reply = _is_a_reply(lane, question) and not _is_routine(lane, observation)
    wording = question.wording(with_meaning=is_reply or form not in ACTIONS)
    # A short answer to a distinct question is news even if it was heard before; a long one hardly is.
    grade = Grade.PROGRESS if form in (Form.NOTHING, Form.BRIEF) else Grade.QUIET
    if wording:
        earlier = _earlier_wordings(lane, observation, wording)
        if only_adds_words(wording, earlier) or (is_reply and earlier):
            grade = Grade.REWORDED
        elif is_close_in_meaning(wording, earlier) and not _names_something_new(lane, question):
            grade = _grade_rewording(wording, earlier, is_answer=form is Form.BRIEF)
    if grade is Grade.REWORDED or observation.classification.cause in (None, Cause.RESOURCE, Cause.CHALLENGE):
        return _weighed(grade, wording, observation, terms)
    if question.subject in lane.seen:
        return _weighed(Grade.STALE, wording, observation, terms)
    if observation.tone.denies_its_subject:
        return _weighed(Grade.PROGRESS, wording, observation, terms)
    # An old failure about a new subject may be one bad record in a batch; the failure cap counts those.
    return Weighing(Grade.STALE, waste_of_a_second_look(terms.limits), wording, question.names, weak=True)


def _weighed(grade: Grade, wording: Wording | None, observation: Observation, terms: Terms) -> Weighing:
    waste = waste_of_a_variant(observation, terms.limits) if grade in _VARIANTS else 0.0
    return Weighing(grade, waste, wording, [*observation.question.names, *observation.question.said()])


def _is_a_reply(lane: Lane, question: Question) -> bool:
    """Whether the call passes on an earlier answer and gets a remark back, as when two agents talk."""
    return question.got_a_remark and any(phrase in lane.seen for phrase in question.heard())


def _was_all_said_before(lane: Lane, observation: Observation) -> bool:
    """Then only what comes with the remark is new, such as a count of turns or tokens."""
    said = observation.question.said()
    return observation.intent.call in lane.seen and all(remark in lane.seen for remark in said)


def _is_routine(lane: Lane, observation: Observation) -> bool:
    """Whether the call before got this very answer, as when earlier answers are filed one by one."""
    return bool(lane.latest) and lane.latest[-1].result == observation.result


def _grade_rewording(wording: Wording, earlier: Sequence[Wording], *, is_answer: bool) -> Grade:
    """Texts that get a real, brief answer, as from a labelling tool, may just share a topic."""
    if is_next_of_a_list(wording, earlier) or (is_answer and not reuses_its_words(wording, earlier)):
        return Grade.QUIET
    return Grade.REWORDED


def _names_something_new(lane: Lane, question: Question) -> bool:
    return any(name not in lane.seen for name in question.names)


def _earlier_wordings(lane: Lane, observation: Observation, wording: Wording) -> list[Wording]:
    call = observation.intent.call
    return [
        step.wording
        for step in lane.steps
        if step.wording and step.wording.subject == wording.subject and step.call != call
    ]


def _previous_same_call(lane: Lane, observation: Observation) -> Step | None:
    call, attempt = observation.intent.call, lane.attempt_of(observation.intent.started)
    return next((step for step in reversed(lane.steps) if step.call == call and step.attempt < attempt), None)


def _is_second_look(lane: Lane, observation: Observation) -> bool:
    """Whether the agent has been elsewhere since it asked this, and has not yet asked it again in vain."""
    question, attempt = observation.intent.question, lane.attempt_of(observation.intent.started)
    streak = [step for step in streak_of(lane.steps, lane.progress_attempt) if step.grade in FRUITLESS]
    just_answered = [step for step in lane.steps[-_JUST_ASKED:] if step.grade is Grade.PROGRESS]
    recent = (*lane.latest[-1:], *just_answered, *streak)
    return not any(step.question == question and step.attempt < attempt for step in recent)
