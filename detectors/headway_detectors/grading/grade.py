"""Grade one observation against what its lane has seen: did the run learn or change anything?"""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.calls import Cause, Outcome
from headway_detectors.features.observation import ACTIONS, Form, Observation
from headway_detectors.features.sketches import Sketch, Wording
from headway_detectors.grading import weights
from headway_detectors.grading.novelty import (
    MOVING,
    NOISE,
    Change,
    change_in,
    exchange_without,
    exchange_without_boilerplate,
    has_few_numbers,
    is_alike,
    is_rewording,
    keeps_an_order,
    moves_through_rows,
    new_pieces,
    passes_on_a_token,
    size_of,
    sums_have_moved,
    takes_a_small_step,
)
from headway_detectors.grading.retries import (
    PATIENT,
    Attribution,
    awaited_for,
    count_failures,
    is_fair_poll,
    is_fair_retry,
    one_an_attempt,
    signs_of_waiting,
    transient_failures,
    tries_before,
)
from headway_detectors.grading.weights import Weight
from headway_detectors.limits import Limits
from headway_detectors.state.steps import Lane, Step

_LATELY = 4  # Steps for which news excuses a second look.
_SHORT_REPLY, _PAGE = 7, 12  # Words.
_AS_IT_WAS = 0.75  # Of its words.
_SAMPLED = 4  # Pieces.
_TRIES = 40  # Steps.
_WANDERING = (Change.VALUES, Change.INCIDENTAL_VALUES)
_STATES = (Change.VALUES, Change.INCIDENTAL_VALUES, Change.INCIDENTAL_COUNT)
_OF_A_FORM = {Form.FULL: weights.LIKE_ITEM, Form.BRIEF: weights.NEW_FINDING}
_OF_A_CHANGE = {
    Change.COUNT: weights.CHANGE,
    Change.FEW_WORDS: weights.FEW_NEW_WORDS,
    Change.TOO_EARLY: weights.TOO_EARLY,
    Change.INCIDENTAL_COUNT: weights.DOUBTFUL,
    Change.VALUES: weights.DOUBTFUL,
    Change.INCIDENTAL_VALUES: weights.NEAR_REPEAT,
}


class Weighing(Struct):
    """A weight, and what was worked out on the way that the step must keep."""

    awaited_for: int
    weight: Weight = weights.NEWS
    waiting: int = 0
    repeats: int = 0
    failures: float = 0.0
    is_advancing: bool = False
    topic: bytes = b""  # Set if it stands for the question.
    tokens: bytes = b""
    wording: Wording | None = None
    sketch: Sketch | None = None
    learned: list[bytes] = []  # Fingerprints to remember besides the result's own.


def weigh(lane: Lane, observation: Observation, limits: Limits, attribution: Attribution | None) -> Weighing:
    """`attribution` is set for a failure."""
    found = Weighing(awaited_for(lane, observation))
    if observation.progress_hint or (attribution is None and _is_plainly_new(lane, observation)):
        return found
    if attribution is Attribution.NONE:
        return replace(found, weight=weights.WAIT, waiting=PATIENT)
    grader = _Grader(lane, observation, limits, found)
    is_transient = attribution and observation.classification.transient
    found.weight = grader.retry(in_a_pool=attribution is Attribution.OWN) if is_transient else grader.answer()
    return found


def _is_plainly_new(lane: Lane, seen: Observation) -> bool:
    """Nearly every step of a healthy run is, and a look at a few of its pieces shows it."""
    memory, pieces = lane.seen, seen.echo_free_pieces
    if not pieces or seen.is_refused or seen.progress_hint is not None or seen.intent.question in memory:
        return False
    if seen.shape in memory or (seen.is_short and seen.question.has_text):
        return False
    if lane.has_had(seen.intent.call, seen.result):
        return False
    if len(pieces) < 2 * _SAMPLED:  # One of several may be an envelope's.
        return sum(map(memory.__contains__, pieces)) <= len(pieces) // _SAMPLED
    return not any(map(memory.__contains__, pieces[:: len(pieces) // _SAMPLED]))


class _Grader:
    def __init__(self, lane: Lane, observation: Observation, limits: Limits, found: Weighing) -> None:
        self._found = found
        self._lane, self._seen, self._limits = lane, observation, limits
        self._attempt = lane.attempt_of(observation.intent.started)
        self._new_pieces, self._question = new_pieces(lane, observation), observation.intent.question

    def retry(self, *, in_a_pool: bool) -> Weight:
        """A worker of a pool answers only for the tries of its own call."""
        intent = self._seen.intent
        series = transient_failures(self._lane.steps, intent.upstream, intent.tool)
        failures = one_an_attempt(
            step
            for step in series
            if step.attempt < self._attempt and (step.call == intent.call or not in_a_pool)
        )
        is_fair = not failures or is_fair_retry(failures, self._seen, in_a_pool=in_a_pool)
        self._found.waiting = PATIENT if is_fair or in_a_pool else 1
        return weights.WAIT if is_fair else weights.HASTY if in_a_pool else weights.BRISK_RETRY

    def answer(self) -> Weight:
        seen, memory = self._seen, self._lane.seen
        is_repeat = seen.exchange in memory or self._lane.has_had(seen.intent.call, seen.result)
        is_old = is_repeat or seen.intent.question in memory
        # If the same call has another answer and no new piece, something is gone from it or was not read.
        is_changed = bool(self._new_pieces) or seen.intent.call in memory
        is_changed = is_changed and not is_repeat and seen.progress_hint is None
        if seen.is_refused and self._is_an_old_failure() and is_changed:
            return self._again(weights.REPEAT) if is_old else weights.OLD_FAILURE
        if not is_old and seen.progress_hint is None and self._is_the_same_topic():
            is_as_it_was = seen.shape in memory and not self._new_pieces
            return self._again(weights.NEAR_REPEAT) if is_as_it_was else self._changed_answer()
        if is_changed:
            return self._changed_answer() if is_old else self._new_answer()
        if seen.classification.outcome is Outcome.PENDING:
            return self._poll()
        if is_repeat:
            return self._repeat()
        if seen.progress_hint is False:
            return weights.STALE
        if seen.form is Form.UNREAD or (seen.sampled and not seen.is_large):
            return weights.NEW_ITEM  # What was not read may have been new.
        return self._old_question() if is_old else self._new_question()

    def _is_familiar(self) -> bool:
        seen = self._seen
        return seen.shape in self._lane.seen or 2 * len(self._new_pieces) <= len(seen.pieces)

    def _is_the_same_topic(self) -> bool:
        """A page may hand out a fresh token, that leads to the same page, without end."""
        seen, found = self._seen, self._found
        if seen.form is not Form.FULL or not self._is_familiar() or not seen.question.tokens:
            return False
        found.learned += [seen.question.topic, *seen.question.tokens]
        found.tokens = seen.content.tokens
        if not (passes_on_a_token(self._lane, seen.question) and size_of(seen.content.sketch) >= _PAGE):
            return False
        found.topic = self._question = seen.question.topic
        return True

    def _new_answer(self) -> Weight:
        """A new question got an answer with something new in it."""
        seen, lane, question, is_familiar = self._seen, self._lane, self._seen.question, self._is_familiar()
        is_receipt = seen.form in ACTIONS  # Its numbers are not what was asked for.
        may_be_reworded = (is_familiar or seen.is_short) and question.has_text
        is_reworded = may_be_reworded and self._is_rewording(with_meaning=False)
        is_a_page = is_familiar and seen.form is Form.FULL
        if not is_reworded:
            return self._like_page() if is_a_page and seen.pieces == seen.echo_free_pieces else weights.NEWS
        change, sketch = self._change([step for step in lane.steps if step.tool == seen.intent.tool])
        if change in MOVING or (change is Change.COUNT and not is_receipt):
            return weights.NEWS
        if change is Change.FEW_WORDS:
            return weights.FEW_NEW_WORDS
        is_noise = change in NOISE and (change is not Change.INCIDENTAL_VALUES or has_few_numbers(sketch))
        return weights.NEAR_REWORDING if is_noise or is_receipt or not sketch.numbers else weights.CHANGE

    def _like_page(self) -> Weight:
        """Its numbers are not followed, since they may be those of one record after another."""
        change, _ = self._change(self._lane.latest[-1:], follow_numbers=False)
        if change in MOVING:
            return weights.NEWS
        if change is not Change.FEW_WORDS and self._is_recombined():
            return weights.OLD_WORDS
        return weights.LIKE_ITEM if change in NOISE else weights.NEW_FINDING

    def _changed_answer(self) -> Weight:
        """An old question got an answer that it has not had before."""
        seen, lane = self._seen, self._lane
        earlier = [step for step in lane.steps if step.question == self._question]
        change, sketch = self._change(earlier)
        self._found.tokens = seen.content.tokens
        if seen.form is Form.RECEIPT and change is not Change.NEWS:
            change = Change.INCIDENTAL_VALUES  # Whatever comes with a receipt, the same thing was done again.
        self._found.is_advancing = change is Change.ADVANCE
        if change in MOVING or self._is_another_page(change, sketch):
            return weights.NEW_FINDING if change is Change.ADVANCE else weights.NEWS
        if self._follows_news(self._previous(of_question=True)):
            return weights.CHECK if change is Change.BOILERPLATE else weights.CHANGE
        if change is Change.BOILERPLATE:
            return self._wait() or weights.REPEAT
        # Noise changes every time. What changes after standing still is an event.
        stood_still = len(earlier) > 2 and earlier[-1].result == earlier[-2].result and not earlier[-1].sketch
        if stood_still and self._new_pieces and seen.form not in ACTIONS:
            return weights.NEW_FINDING
        return self._doubtful_change(change, sketch)

    def _is_another_page(self, change: Change, sketch: Sketch) -> bool:
        """Rows may differ from those of the last page in nothing but their numbers."""
        seen, new = self._seen, len(self._new_pieces)
        if seen.intent.call in self._lane.seen or not (seen.paged or self._found.topic):
            return False
        return 2 * new > len(seen.pieces) > 2 or (seen.paged and bool(sketch.numbers) and change not in NOISE)

    def _doubtful_change(self, change: Change, sketch: Sketch) -> Weight:
        seen, wait = self._seen, self._wait()
        is_a_gauge = wait is weights.WAIT and seen.classification.outcome is not Outcome.PENDING
        if is_a_gauge or (wait and change in (Change.COUNT, Change.INCIDENTAL_COUNT)):
            return weights.WATCHED
        if (wait and change not in _WANDERING) or self._moves_on(change, sketch):
            return weights.CHANGE
        if change in _STATES and self._is_steering(change, sketch):
            return weights.NEW_STATE
        if change is Change.VALUES and not sketch.numbers:
            return wait or (weights.NEAR_REPEAT if seen.question.is_prose else weights.REARRANGED)
        return wait or _OF_A_CHANGE[change]

    def _moves_on(self, change: Change, sketch: Sketch) -> bool:
        """Whether this call or the last asks for the next thing, and no page comes back as it was."""
        last, previous = self._lane.latest[-1:], self._previous(of_question=True)
        is_a_page = change in _WANDERING and size_of(sketch) >= _PAGE
        if is_a_page and previous and is_alike(sketch, previous.sketch, _AS_IT_WAS):
            return False
        return self._seen.asks_for_the_next or any(
            step.asks_for_the_next and step.is_a_keystroke for step in last
        )

    def _is_recombined(self) -> bool:
        """Whether it only tries old values in a new mix. So does a sweep, which never tries one twice."""
        seen, memory, question = self._seen, self._lane.seen, self._seen.question
        self._found.learned += [*question.names, *question.words]
        if not all(term in memory for term in (*question.names[1:], *question.words)):
            return False
        own = [step.question for step in self._lane.steps[-_TRIES:] if step.tool == seen.intent.tool]
        repeated = [question for question, count in Counter(own).items() if count > 1]
        return question.names[0] in memory or len(repeated) > 1

    def _is_steering(self, change: Change, sketch: Sketch) -> bool:
        """Whether moves that keep no order lead to ever new states of one thing, as in a game."""
        steps, seen = self._lane.steps, self._seen
        if seen.is_refused or seen.question.is_prose or keeps_an_order(steps, self._question):
            return False
        is_one_line = change is Change.INCIDENTAL_VALUES and len(self._new_pieces) == 1
        if is_one_line and not any(takes_a_small_step(sketch, step.sketch) for step in steps[-2:]):
            return False
        others = (step for step in steps[-2 * _LATELY :] if step.question != self._question)
        is_terse = change is Change.VALUES
        return any(
            step.is_a_keystroke or step.shape == seen.shape or (is_terse and step.tool == seen.intent.tool)
            for step in others
        )

    def _poll(self) -> Weight:
        intent, previous = self._seen.intent, self._previous()
        if previous is None and intent.question not in self._lane.seen:
            return weights.NEW_ITEM
        self._found.waiting = PATIENT
        return weights.WAIT if previous is None or is_fair_poll(previous, self._seen) else weights.HASTY

    def _repeat(self) -> Weight:
        seen, lane, previous = self._seen, self._lane, self._previous()
        follows_a_change = previous is None or previous.attempt < lane.fresh_attempt
        if self._follows_news(previous) or (seen.is_a_keystroke and previous and follows_a_change):
            return weights.CHECK
        wait = self._wait()
        is_doubtful = seen.is_a_keystroke and not self._limits.halts_early
        same = (
            step
            for step in reversed(lane.steps)
            if step.call == seen.intent.call and step.result == seen.result
        )
        if (last := next(same, None)) and last.attempt >= lane.fresh_attempt:
            counts = last.attempt < self._attempt and not (wait or is_doubtful)
            self._found.repeats = last.repeats + counts
        if wait or is_doubtful:
            return wait or weights.DOUBTFUL
        return weights.NEAR_REPEAT if follows_a_change else weights.REPEAT

    def _old_question(self) -> Weight:
        """Only the page, a time or a comment has changed, and the answer holds nothing new."""
        seen = self._seen
        if seen.form in ACTIONS and size_of(seen.content.sketch) < _SHORT_REPLY:
            # Such as the next part of an upload.
            return weights.NEW_ITEM if seen.moved else self._again(weights.NEAR_REPEAT)
        if self._found.failures > 1:
            return self._again(weights.OLD_FAILURE)
        is_timed = seen.moved and not seen.paged  # Its times may be those of things that are close together.
        return self._again(weights.NEAR_REPEAT if is_timed else weights.STALE)

    def _new_question(self) -> Weight:
        """The answer is familiar, so all depends on whether the question is really another."""
        seen, memory, question = self._seen, self._lane.seen, self._seen.question
        if self._is_rewording(with_meaning=seen.form not in ACTIONS) and self._found.failures <= 1:
            return weights.NEAR_REWORDING if seen.form in ACTIONS else weights.REWORDED
        if self._found.failures > 1 or seen.classification.cause is Cause.OTHER:
            return weights.OLD_FAILURE
        if self._is_recombined():
            return weights.OLD_WORDS
        if seen.form is Form.NOTHING:
            return weights.EMPTY_FINDING
        if all(name in memory for name in question.names):
            return weights.NEW_WORDS
        return _OF_A_FORM.get(seen.form, weights.NEW_ITEM)

    def _is_an_old_failure(self) -> bool:
        series = tries_before(self._lane, self._seen)
        own, of_tool, _ = series
        change, sketch = self._change(own if len(own) > _LATELY else of_tool)
        lasts = [steps[-1] for steps in series if steps]
        self._found.failures, is_same = count_failures(
            self._lane, self._seen, self._limits, sketch, change, lasts
        )
        return is_same

    def _change(self, earlier: Sequence[Step], *, follow_numbers: bool = True) -> tuple[Change, Sketch]:
        lane, seen, found = self._lane, self._seen, self._found
        if found.sketch is None:
            found.sketch = replace(
                seen.content.sketch, numbers=seen.content.numbers(self._new_pieces if follow_numbers else ())
            )
            if seen.shape not in lane.seen:
                found.learned += seen.content.words or ()
        if (stripped := exchange_without_boilerplate(lane, seen)) and stripped in lane.seen:
            return Change.BOILERPLATE, found.sketch
        change = change_in(lane, seen, found.sketch, earlier, len(self._new_pieces))
        is_unread = seen.is_large and len(seen.pieces) - 1 in self._new_pieces
        if is_unread and change not in (*MOVING, Change.COUNT):
            if moves_through_rows(found.sketch, earlier):
                return Change.COUNT, found.sketch
            if not (seen.is_refused or sums_have_moved(found.sketch, earlier)):
                return Change.FEW_WORDS, found.sketch  # What was not read is not known to be noise.
        if change is Change.BOILERPLATE and not self._has_had_the_rest():
            return Change.VALUES, found.sketch
        return change, found.sketch

    def _has_had_the_rest(self) -> bool:
        """Whether the pieces that are not new came together before. A board's rows may not have."""
        rest = exchange_without(self._seen, self._new_pieces)
        self._found.learned.append(rest)
        return rest in self._lane.seen

    def _is_rewording(self, *, with_meaning: bool) -> bool:
        question, found = self._seen.question, self._found
        found.wording = question.wording(with_meaning=with_meaning)
        found.learned += [*question.names, *question.words]
        return found.wording is not None and is_rewording(self._lane, self._seen, found.wording)

    def _again(self, weight: Weight) -> Weight:
        """The weight of a question that is asked again in vain, unless it has an excuse."""
        return (
            weights.CHECK if self._follows_news(self._previous(of_question=True)) else self._wait() or weight
        )

    def _wait(self) -> Weight | None:
        is_pending = self._seen.classification.outcome is Outcome.PENDING
        is_awaiting = self._found.awaited_for > 0
        signs = PATIENT if is_pending else signs_of_waiting(self._lane, self._seen, is_awaiting=is_awaiting)
        self._found.waiting = signs
        if signs >= PATIENT:
            return weights.WAIT
        return weights.BRISK_WAIT if signs and not self._limits.halts_early else None

    def _follows_news(self, previous: Step | None) -> bool:
        """Whether there was news since then, and not long ago."""
        news = self._lane.news_attempt
        return previous is not None and previous.attempt < news and self._attempt - news <= _LATELY

    def _previous(self, *, of_question: bool = False) -> Step | None:
        intent = self._seen.intent
        for step in reversed(self._lane.steps):
            is_same = step.question == self._question if of_question else step.call == intent.call
            if is_same and step.attempt < self._attempt:
                return step
        return None
