"""Measure how much of an answer, and of its question, is new. It knows no word, field name or language."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import combinations, groupby, pairwise
from statistics import median

from headway_detectors.features.embedding import closeness
from headway_detectors.features.observation import Observation
from headway_detectors.features.sketches import (
    FINGERPRINT_BYTES,
    PRINT_BYTES,
    SCALE,
    UNREAD_TOTAL,
    Number,
    Question,
    Sketch,
    Wording,
    unpacked,
)
from headway_detectors.state.steps import Grade, Lane, Step

_NEWS_WORDS, _NEWS_SHARE = 4, 0.15  # Either is enough.
_ALIKE = 0.6
_TERSE = 3  # Words. Among more, one new word may be a token.
_WORDY = 7  # Words. With fewer, a number is what the answer has to say.
_INCIDENTAL, _FIGURES = 2, 6  # Numbers that move. So few may be a footer's, and so many are a table's.
_ROWS = 5  # Numbers with a trend. So many are the ids of rows.
_SAMPLES, _FEWEST_SAMPLES = 16, 6
_SIGNIFICANT = 3.3  # Standard deviations. Many numbers are tested on each step, so chance must be rare.
_SETBACKS = 6  # A count has at least this many moves its way for each that is not.
_HORIZON = 400  # Steps.
_RECENT = 5
_SMALL_STEP = 2
_MOVES = 3  # The changes before this one in which a row must have stood still.
_VARIED = 5  # Different calls.

# How a question stands to earlier ones: part of a cycle, the same in new words, or the next of a list.
_LONGEST_PERIOD = 12
_CLOSE = 0.5  # Unrelated texts score below 0.3, and rewordings mostly above 0.6.
_WIDEST_SLOT = 3


class Change(Enum):
    """What sets an answer apart from the earlier ones that it resembles."""

    NEWS = auto()  # New words.
    ADVANCE = auto()  # A number that is on its way to zero or to a total.
    COUNT = auto()  # A number that moves one way, and is what the answer has to say.
    FEW_WORDS = auto()
    TOO_EARLY = auto()  # Numbers, of which it is too early to tell where they go.
    INCIDENTAL_COUNT = auto()  # A number that moves one way, beside words that stay as they are.
    VALUES = auto()  # Numbers that get nowhere, or old words in a new order.
    INCIDENTAL_VALUES = auto()  # The same, beside a sentence that stays as it is.
    BOILERPLATE = auto()  # Only what changes in the answers to other calls too.


MOVING = (Change.NEWS, Change.ADVANCE)
NOISE = (Change.INCIDENTAL_COUNT, Change.INCIDENTAL_VALUES, Change.BOILERPLATE)


def new_pieces(lane: Lane, observation: Observation) -> list[int]:
    """Their places in the answer, apart from those of a harness's boilerplate."""
    seen, edges = lane.seen, observation.edges
    pairs = zip(observation.pieces, observation.echo_free_pieces, strict=True)
    found = [
        at
        for at, (piece, echo_free) in enumerate(pairs)
        if piece not in seen
        and (echo_free is piece or echo_free not in seen)
        and not (at in edges and edges[at] in seen)
    ]
    if not observation.is_large:
        return found
    last = len(observation.pieces) - 1  # Either of its last two checksums shows that the rows are old.
    return found if found[-2:] == [last - 1, last] else [at for at in found if at < last - 1]


def read_ahead(lane: Lane, observation: Observation) -> None:
    """Do now the slow reading that grading will ask for, if an old question got a changed large answer."""
    is_old = observation.is_large and observation.intent.question in lane.seen
    if is_old and len(observation.pieces) - 1 in new_pieces(lane, observation):
        _ = observation.content.sums


def boilerplate_in(lane: Lane, observation: Observation) -> list[bytes]:
    """The lines that stand, with other digits, at the edge of several different answers in a row.

    It takes more different calls than a game has moves, or else the state of the game would be one.
    """
    seen, edges, last = lane.seen, observation.edges.values(), lane.latest[-1] if lane.latest else None
    known = [edge for edge in edges if edge in seen]
    shared = [edge for edge in edges if last and edge in last.edges and edge not in known]
    if not shared:
        return known
    steps = lane.steps[1 - _VARIED :]
    questions = {observation.intent.question, *(step.question for step in steps)}
    if len(questions) < _VARIED or len({step.shape for step in steps}) < _VARIED - 2:
        return known
    return known + [edge for edge in shared if all(edge in step.edges for step in steps)]


def exchange_without_boilerplate(lane: Lane, observation: Observation) -> bytes:
    """A fingerprint of the call with the rest of its answer. Empty if there is no boilerplate."""
    places = {at for at, edge in observation.edges.items() if edge in lane.seen}
    return exchange_without(observation, places) if places else b""


def exchange_without(observation: Observation, places: Collection[int]) -> bytes:
    rest = (piece for at, piece in enumerate(observation.echo_free_pieces) if at not in places)
    total = sum(map(int.from_bytes, (observation.intent.call, *rest)), 1)
    return total.to_bytes(2 * FINGERPRINT_BYTES)[FINGERPRINT_BYTES:]


def change_in(
    lane: Lane, observation: Observation, sketch: Sketch, earlier: Sequence[Step], new_count: int
) -> Change:
    """`earlier` holds the steps that it may be repeating, oldest first."""
    has_old_words = observation.is_large and any(one in lane.seen for one in observation.pieces[-3:-2])
    words = [] if has_old_words or observation.shape in lane.seen else observation.content.words
    if words is None:  # What was not read may have been new.
        return Change.FEW_WORDS if 0 < new_count <= _INCIDENTAL and not observation.sampled else Change.NEWS
    new_words = sum(word not in lane.seen for word in words)
    # One new word among old ones may be a token, unless the call is meant to bring up another thing.
    may_be_a_token = new_words == 1 and len(words) > _TERSE and not observation.steers
    if new_words >= max(min(_NEWS_WORDS, _NEWS_SHARE * len(words)), 1) and not may_be_a_token:
        return Change.NEWS
    change = _change_in_numbers(lane, observation, sketch, [step.sketch for step in earlier if step.sketch])
    is_a_token = may_be_a_token and any(step.grade is Grade.REPEAT for step in earlier[-_RECENT:])
    is_wordy = new_words and not is_a_token and change not in (Change.ADVANCE, Change.COUNT)
    return Change.FEW_WORDS if is_wordy else change


def is_alike(sketch: Sketch, other: Sketch | None, share: float = _ALIKE) -> bool:
    return other is not None and (sketch.words == other.words or _share(sketch.words, other.words) >= share)


def has_few_numbers(sketch: Sketch) -> bool:
    return len(sketch.numbers) <= _INCIDENTAL + 1


def takes_a_small_step(sketch: Sketch, last: Sketch | None) -> bool:
    """Whether a number is next to what it just was, as a position is and a random value is not."""
    moves = (_series(number, [last] if last else []) for number in sketch.numbers)
    return any(0 < abs(series[-1].rank - series[0].rank) <= _SMALL_STEP * SCALE for series in moves)


def sums_have_moved(sketch: Sketch, earlier: Sequence[Step]) -> bool:
    """Whether numbers explain a change in the rows of a large answer."""
    sketches = (sketch, *(step.sketch for step in reversed(earlier) if step.sketch))
    sums = ([number for number in one.numbers if number.total == UNREAD_TOTAL] for one in sketches)
    own = next(sums)
    return bool(own) and next(filter(None, sums), own) != own


def moves_through_rows(sketch: Sketch, earlier: Sequence[Step]) -> bool:
    """Whether each large answer changes other rows. Noise keeps to its rows, or soon falls back.

    So does a mark that goes from row to row, but that leaves the numbers as they were.
    """
    stripes = [*(step.sketch.stripes for step in earlier[-_MOVES - 1 :] if step.sketch), sketch.stripes]
    moves = [
        {at for at, (one, other) in enumerate(zip(*pair, strict=False)) if one != other}
        for pair in pairwise(stripes)
    ]
    fresh = moves[-1].difference(*moves[:-1]) if len(moves) > 1 else None
    if not fresh:
        return False
    return fresh == moves[-1] or (len(moves[-1]) == 2 and not sums_have_moved(sketch, earlier))


def size_of(sketch: Sketch) -> int:
    """In distinct words, up to the size of the sample."""
    return len(sketch.words) // PRINT_BYTES


def cycles_in(items: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """Each period with which their end goes round at least twice, and the length of that end."""
    for period in range(1, len(items) // 2 + 1):
        breaks = (at for at in range(period, len(items)) if items[~at] != items[~(at - period)])
        if (length := next(breaks, len(items))) >= 2 * period:
            yield period, length


def keeps_an_order(steps: Sequence[Step], question: bytes) -> bool:
    """Whether the latest questions come round in one order."""
    questions = [*(step.question for step in steps[-2 * _LONGEST_PERIOD :]), question]
    return any(
        length >= min(_LONGEST_PERIOD + period, len(questions)) for period, length in cycles_in(questions)
    )


def passes_on_a_token(lane: Lane, question: Question) -> bool:
    """Whether it is an old question but for a token that one of the last answers handed out."""
    if question.topic not in lane.seen:
        return False
    handed = {one for step in lane.steps[-2:] if not step.asks_for_the_next for one in unpacked(step.tokens)}
    return any(token[:PRINT_BYTES] in handed for token in question.tokens if token not in lane.seen)


def is_rewording(lane: Lane, observation: Observation, wording: Wording) -> bool:
    """Whether it asks, about nothing new, what earlier calls asked in other words."""
    question = observation.question
    if any(name not in lane.seen for name in question.names):
        return False
    earlier = [
        step.wording
        for step in lane.steps
        if step.wording and step.wording.subject == wording.subject and step.call != observation.intent.call
    ][-_RECENT:]
    if not earlier:
        return False
    words, others = wording.word_list(), [other.word_list() for other in earlier]
    if words and any(other and set(words) >= set(other) for other in others[-1:]):
        return True  # It only adds words, and so is about the same things.
    if not question.is_prose:
        return False
    if all(word in lane.seen for word in question.words):
        in_a_template = [_fills_slots(*pair) for pair in pairwise([*others, words])]
        return sum(in_a_template) < max(len(in_a_template) - 1, 1)
    scores = [closeness(wording.meaning, one.meaning) for one in earlier if one.meaning and wording.meaning]
    is_close = bool(scores) and max(scores[-1], median(scores)) >= _CLOSE
    return is_close and not any(_fills_slots(other, words) for other in others)


def _change_in_numbers(
    lane: Lane, observation: Observation, sketch: Sketch, sketches: list[Sketch]
) -> Change:
    moved = [series for number in sketch.numbers if _has_moved(series := _series(number, sketches))]
    own = [series for series in moved if not _counts_every_call(series[-1], lane, observation)]
    trends = [(series, stride) for series in own if (stride := _stride(series))]
    if any(_is_near_an_end(*trend) for trend in trends):
        return Change.ADVANCE
    if trends:
        is_incidental = (
            len(trends) < _ROWS
            and _stays_as_it_is(sketch, sketches[-1])
            and not any(_has_a_total(one) for one, _ in trends)
        )
        return Change.INCIDENTAL_COUNT if is_incidental else Change.COUNT
    if len(own) >= _FIGURES and size_of(sketch) < _WORDY:
        return Change.COUNT
    if moved and not own:
        return Change.BOILERPLATE
    if sketch.numbers and len(sketches) < _FEWEST_SAMPLES - 1:
        return Change.TOO_EARLY
    is_incidental = len(own) <= _INCIDENTAL and any(
        _share(sketch.sentences, one.sentences) for one in sketches[-_RECENT:]
    )
    return Change.INCIDENTAL_VALUES if is_incidental else Change.VALUES


def _stays_as_it_is(sketch: Sketch, last: Sketch) -> bool:
    if not is_alike(sketch, last):
        return False
    return size_of(sketch) >= _WORDY or _share(sketch.sentences, last.sentences) > 0


def _share(sample: bytes, other: bytes) -> float:
    """How much of the larger sample the two have in common."""
    first, second = unpacked(sample), unpacked(other)
    return len(first & second) / max(len(first), len(second), 1)


def _series(number: Number, sketches: Iterable[Sketch]) -> list[Number]:
    return [*(other for one in sketches for other in one.numbers if other.place == number.place), number]


def _has_moved(series: Sequence[Number]) -> bool:
    return len(series) > 1 and series[-1].rank != series[-2].rank


def _stride(series: Sequence[Number]) -> float:
    """How far it moves a step if it has a trend, and zero if not."""
    runs = [(value, len([*same])) for value, same in groupby(one.rank for one in series)][-_SAMPLES:]
    values, count = [value for value, _ in runs], len(runs)
    moves = [later - former for former, later in pairwise(values)]
    if count < _FEWEST_SAMPLES:
        return moves[0] if len(moves) > 1 and len(set(moves)) == 1 else 0
    # The Mann-Kendall test, or else nearly every move one way, as a month's are although it wraps round.
    order = sum((later > former) - (later < former) for former, later in combinations(values, 2))
    if abs(order) < _SIGNIFICANT * math.sqrt(count * (count - 1) * (2 * count + 5) / 18):
        order = sum(1 if move > 0 else -1 for move in moves)
        if abs(order) * (_SETBACKS + 1) < len(moves) * (_SETBACKS - 1):
            return 0
    return math.copysign(median(map(abs, moves)) * count / sum(steps for _, steps in runs), order)


def _has_a_total(series: Sequence[Number]) -> bool:
    """Whether a larger number stands with it, and stays as it is."""
    return bool(series[-1].total) and len({one.total for one in series[-_FEWEST_SAMPLES:]}) == 1


def _is_near_an_end(series: Sequence[Number], stride: float) -> bool:
    bits = series[-1].bits if stride < 0 else series[-1].bits_to_total * _has_a_total(series)
    return bits > 0 and (1 << bits) / 2 <= _HORIZON * abs(stride)


def _counts_every_call(number: Number, lane: Lane, observation: Observation) -> bool:
    """Whether it moves on in the answers to other calls too, and so says nothing about any of them."""
    steps = [
        step
        for step in lane.steps[-_SAMPLES:]
        if step.sketch and any(other.place == number.place for other in step.sketch.numbers)
    ]
    others = [step for step in steps if step.question != observation.intent.question]
    series = _series(number, (step.sketch for step in steps if step.sketch))
    if not (others and len({one.rank for one in series}) == len(series) and (stride := _stride(series))):
        return False
    return not (_is_near_an_end(series, stride) and all(step.shape == observation.shape for step in others))


def _fills_slots(former: Sequence[bytes], later: Sequence[bytes]) -> bool:
    """Whether one or two things stand in place of others and all else is the same, as in a list."""
    if (
        len(former) == len(later)
        and 0 < sum(one != other for one, other in zip(former, later, strict=True)) <= 2
    ):
        return set(former) != set(later)
    size = min(len(former), len(later))
    head = next((at for at in range(size) if former[at] != later[at]), size)
    tail = next((at for at in range(size - head) if former[~at] != later[~at]), size - head)
    replaced, slot = former[head : len(former) - tail], later[head : len(later) - tail]
    widest = max(len(slot), len(replaced))
    return bool(replaced and set(slot).difference(former)) and widest <= min(head + tail, _WIDEST_SLOT)
