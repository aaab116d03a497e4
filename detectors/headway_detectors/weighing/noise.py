"""Learn from a run which changes in an answer are noise. Whatever might be news is left as news."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.observing.observation import ACTIONS, Observation
from headway_detectors.observing.outlines import Outline, Part, Slot
from headway_detectors.outcomes import Outcome
from headway_detectors.state.steps import FRUITLESS, Grade, Lane, Step
from headway_detectors.weighing.pacing import is_brisk

_SAMPLES = 8  # Enough to tell a trend, and few enough to notice a new one.
_UNLIKELY_RUN = 4  # Of three random numbers, one set in three is in order; of four, one in twelve.
_SETBACKS = 6  # A trend has more than this many pairs of values in order for each pair out of order.
_LEAP = 2  # Levels a call, or 9%. What is worth watching, as a price or a temperature is, moves less.
_SENTENCE = 4  # Words. With fewer beside them, the values that change are the answer.
_IDLE = FRUITLESS | {Grade.CHECK}


class _Change(Struct, frozen=True):
    part: Part
    place: bytes  # A fingerprint of the slot, the same in the answer to any call.
    values: Sequence[Slot]  # Oldest first.


def outline_to_keep(lane: Lane, observation: Observation) -> Outline | None:
    """Only for a failure, or for what has been asked before."""
    intent, classification = observation.intent, observation.classification
    if classification.cause is None:
        if (intent.call if observation.moved else intent.question) not in lane.seen:
            return None
        if observation.exchange in lane.seen and observation.form not in ACTIONS:
            return None  # An exact repeat hides nothing, and of those only an action matters to a series.
    is_waiting = classification.transient or classification.outcome is Outcome.PENDING
    if is_waiting or observation.sampled or observation.progress_hint is not None:
        return None
    return observation.question.outline()


def without_noise(lane: Lane, observation: Observation, outline: Outline) -> tuple[Observation, list[bytes]]:
    """If only noise has changed, the observation with its earlier answer, and the places of that noise."""
    intent, failed, steps = observation.intent, observation.classification.failed, lane.steps
    series = _series(steps, outline, failed=failed) if outline.parts else []
    if not series or series[-1].result == observation.result:
        return observation, []
    previous = series[-1]
    changes = _changes([*(step.outline for step in series if step.outline), outline])
    if not changes or not all(_is_scattered(one.values, is_known=one.place in lane.seen) for one in changes):
        return observation, []
    if failed:
        # After another call a number may be its score, so the failure must bear some stamp.
        is_noise = previous.question == intent.question or any(_is_a_stamp(one, outline) for one in changes)
    else:
        is_noise = (
            is_brisk([step for step in steps if step.number >= previous.number], intent)
            and not observation.tone.sounds_unfinished
            and _is_beside_the_point(changes, outline, steps)
        )
    if not is_noise:
        return observation, []
    # The exchange is now familiar just if the call is.
    steadied = replace(
        observation, result=previous.result, exchange=intent.call, pieces=[], echo_free_pieces=[]
    )
    return steadied, [change.place for change in changes]


def _series(steps: Sequence[Step], outline: Outline, *, failed: bool) -> list[Step]:
    """The answers of this shape, oldest first, since the run did anything that could explain a change."""
    series = []
    shapes = Counter(step.outline.shape for step in steps if step.outline) if failed else Counter()
    for step in reversed(steps):
        if step.outline is None:
            if step.grade not in _IDLE:
                break
        elif step.outline.shape == outline.shape:
            series.append(step)
        elif step.outline.is_bare and not failed:
            break  # Such as "done with this one" between two items of a queue.
        elif step.grade is Grade.PROGRESS and shapes[step.outline.shape] == 1:
            break  # Something happened between two failures that is no part of a cycle.
    return series[:_SAMPLES][::-1]


def _changes(outlines: Sequence[Outline]) -> list[_Change]:
    """Also of a slot that stands still just now, since a slow count moves only every few calls."""
    return [
        _Change(parts[-1], parts[-1].frame + index.to_bytes(2), values)
        for parts in zip(*(outline.parts for outline in outlines), strict=False)
        for index, values in enumerate(zip(*(part.slots for part in parts), strict=False))
        if len({value.mark for value in values}) > 1
    ]


def _is_scattered(values: Sequence[Slot], *, is_known: bool) -> bool:
    """Whether it changes most times, and is a random token or a number that leaps about and gets nowhere.

    `is_known` means that its place has held noise before, so a few values in order are taken for chance.
    """
    changes = sum(former.mark != later.mark or not later.mark for former, later in pairwise(values))
    if 2 * changes < len(values) and not is_known:
        return False
    levels = [value.level for value in values if value.level is not None]
    if len(levels) < len(values):
        return any(value.is_like_an_id and value.level is None for value in values)
    if sum(abs(later - former) for former, later in pairwise(levels)) < _LEAP * (len(levels) - 1):
        return False
    if is_known and len(set(levels)) < _UNLIKELY_RUN:
        return True
    return not (_has_a_trend(levels) or _is_a_wave(levels))


def _is_a_wave(levels: Sequence[int]) -> bool:
    """Whether it turns only once, as a queue that fills and drains does. Noise turns two times in three."""
    moves = [later > former for former, later in pairwise(levels) if later != former]
    return len(moves) > _UNLIKELY_RUN and sum(former != later for former, later in pairwise(moves)) <= 1


def _has_a_trend(levels: Sequence[int]) -> bool:
    rises = sum(later > former for former, later in combinations(levels, 2))
    falls = sum(later < former for former, later in combinations(levels, 2))
    return max(rises, falls) > _SETBACKS * min(rises, falls)


def _is_a_stamp(change: _Change, outline: Outline) -> bool:
    """A long number inside the message, as in "expected 4821", is what the failure has to say."""
    stands_apart = outline.words - change.part.labels >= _SENTENCE
    stamps = sum(value.is_like_an_id and (stands_apart or value.level is None) for value in change.values)
    return 2 * stamps >= len(change.values)


def _is_beside_the_point(changes: Sequence[_Change], outline: Outline, steps: Sequence[Step]) -> bool:
    """Whether those parts also come with other answers, or are tokens that the answer can do without.

    A number that comes with one answer alone may be a benchmark's or a simulation's result.
    """
    changed = {change.part for change in changes}
    are_tokens = all(any(value.level is None for value in change.values) for change in changes)
    if are_tokens and outline.words - sum(part.labels for part in changed) >= _SENTENCE:
        return True
    others = (step.outline for step in steps if step.outline and step.outline.body != outline.body)
    return {part.frame for other in others for part in other.parts}.issuperset(part.frame for part in changed)
