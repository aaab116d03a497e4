"""Judged steps, and the lanes that keep a window of them. They are stored: new fields go last."""

import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from itertools import chain

from msgspec import Struct, field, msgpack

from headway_detectors.calls import Classification
from headway_detectors.features.observation import Intent
from headway_detectors.features.sketches import Sketch, Wording
from headway_detectors.state.reviews import Doubt

_BUCKETS = 32


def _empty_buckets() -> list[bytes]:
    return [b""] * _BUCKETS


class FingerprintSet(Struct, array_like=True, gc=False):
    """An exact, bounded set of fingerprints. Forgetting can only make something look new.

    It keeps two generations and drops the older when the younger fills. What is evicted therefore depends
    on order alone, never on the fingerprints' values. Buckets are packed bytes: a tenth the size of a set.
    """

    generation_size: int
    young: list[bytes] = field(default_factory=_empty_buckets)
    old: list[bytes] = field(default_factory=_empty_buckets)
    young_count: int = 0

    def __contains__(self, fingerprint: bytes) -> bool:
        bucket = fingerprint[0] % _BUCKETS
        # On bytes, `in` first tries to read its operand as a number, and is slower than `find`.
        return self.young[bucket].find(fingerprint) >= 0 or self.old[bucket].find(fingerprint) >= 0

    def add(self, fingerprints: Iterable[bytes]) -> None:
        young, count = self.young, self.young_count
        for fingerprint in fingerprints:
            bucket = fingerprint[0] % _BUCKETS
            if (known := young[bucket]).find(fingerprint) < 0:
                young[bucket] = known + fingerprint
                count += 1
        if count >= self.generation_size:
            self.young, self.old, count = _empty_buckets(), young, 0
        self.young_count = count


_CONTENT_GENERATION = 2048
_STEPS_KEPT_PER_ATTEMPT = 8
_EXCHANGE_GENERATION = 256
_BLOCK = 8  # Steps that are packed together.
_ZLIB_OPENING = 0x78  # No msgpack list opens with it.


class Grade(StrEnum):
    """What a step did for the run."""

    PROGRESS = "progress"
    QUIET = "quiet"  # A new action with a familiar acknowledgement, or the next item of a list.
    CHECK = "check"  # An old call again, after something that could have changed its answer.
    WAIT = "wait"  # Still pending or unavailable, asked at a fair pace.
    HASTY = "hasty"  # The same, asked too soon.
    REPEAT = "repeat"  # An old call with its old answer.
    REWORDED = "reworded"  # An old question in new words, and nothing new.
    STALE = "stale"  # A different call, and nothing new.


_PROGRESS = Grade.PROGRESS  # Bound once, since looking up a member of an enum is slow.
FRESH = frozenset({Grade.PROGRESS, Grade.QUIET})  # The run learned or changed something.
FRUITLESS = frozenset({Grade.REPEAT, Grade.REWORDED, Grade.STALE})


class Step(Struct, frozen=True, array_like=True, gc=False):
    number: int
    attempt: int  # Shared by calls that began before the first of them was answered.
    upstream: str
    tool: str
    call: bytes
    question: bytes
    result: bytes
    credential: bytes
    started: float
    ended: float
    classification: Classification
    grade: Grade
    waste: float = 0.0  # What it adds to its lane's waste, where 1 halts.
    weak: bool = False  # Its waste can bring a question but never a halt.
    wording: Wording | None = None
    told: bool = False  # Its verdict asked the agent to change course.
    reserved: object = None  # Stored steps may hold a value here, which nothing reads.
    total: float = 0.0  # The lane's waste with this step.
    shape: bytes = b""  # Equal for answers that differ only in their digits.
    edges: tuple[bytes, ...] = ()  # The same for its first and last lines.
    is_news: bool = False  # It may explain a change in the answer to an old question.
    is_a_keystroke: bool = False
    is_under_way: bool = False  # The call or its answer says that something is.
    awaited_for: int = 0  # New questions after which what is under way is no longer taken to be awaited.
    is_advancing: bool = False  # A number in its answer is on its way to an end.
    waiting: int = 0  # How many signs of a wait there were.
    repeats: int = 0  # Of this call with this answer, with nothing new between and no sign of a wait.
    failures: float = 0.0  # Tries that have met this failure, of which those far apart count less.
    asks_for_the_next: bool = False
    tokens: bytes = b""  # Of an answer that was much like an earlier one.
    sketch: Sketch | None = None  # Of a failure, or of the answer to an old question.
    is_copy: bool = False  # Of progress in the run's other relayed lane.

    def same_tool(self, other: "Step | Intent") -> bool:
        return self.tool == other.tool and self.upstream == other.upstream


_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(list[Step]).decode


def _pack(steps: list[Step], *, tightly: bool) -> bytes:
    return zlib.compress(_encode(steps), 1) if tightly else _encode(steps)


@lru_cache(maxsize=256)  # A step without news reads the window, of which only the end is new.
def _unpack(block: bytes) -> list[Step]:
    return _decode(zlib.decompress(block) if block[0] == _ZLIB_OPENING else block)


@lru_cache(maxsize=1)  # Judging one step reads the window several times.
def _steps_in(blocks: tuple[bytes, ...]) -> list[Step]:
    return list(chain.from_iterable(map(_unpack, blocks)))


def _exchange(call: bytes, result: bytes) -> bytes:
    return call[:3] + result[:3]


class Wait(Struct, frozen=True, array_like=True, gc=False):
    """Calls that waited and found no change, which can outlast the window."""

    since: float
    polls: int


class Watch(Struct, frozen=True, array_like=True, gc=False):
    """The seconds for which a run's repeats were excused as a watch."""

    spent: float = 0.0  # News gives some of it back,
    declared: float = 0.0  # but none of what the run claimed for itself.
    until: float = 0.0  # Up to when they have been counted.


class Lane(Struct, array_like=True):
    """The recent steps of one conversation, or of the wire.

    A step that brings news is judged without the window, so all but its end is kept packed, in a fifth of
    the space.
    """

    latest: list[Step] = []  # The end of the window. It is empty only if the window is.
    seen: FingerprintSet = field(default_factory=lambda: FingerprintSet(_CONTENT_GENERATION))
    capacity: int = 0
    count: int = 0
    attempt: int = 0
    attempt_size: int = 0
    attempt_answered: float = 0.0
    reserved: int = 0  # Stored lanes hold a number here, which nothing reads.
    success_attempt: int = 0  # The latest attempt whose progress was not a new failure.
    quiet_steps: int = 0  # Since the last progress.
    wait: Wait | None = None  # Since the last progress.
    blocks: list[bytes] = []  # The steps before `latest`.
    packed: int = 0  # How many of those are still in the window.
    waste: float = 0.0  # The slow detector's evidence, where 1 halts.
    fresh_attempt: int = 0  # The latest that learned or changed something.
    news_attempt: int = 0
    # Kept apart, since the lines of a few long answers push them out of `seen`.
    exchanges: FingerprintSet = field(default_factory=lambda: FingerprintSet(_EXCHANGE_GENERATION))
    doubt: Doubt | None = None  # Kept only where a reviewer may be asked.

    @property
    def steps(self) -> list[Step]:
        """The window, oldest first."""
        if not self.packed:
            return self.latest
        return _steps_in(tuple(self.blocks))[-self.packed :] + self.latest

    def attempt_of(self, started: float) -> int:
        """Measured against the attempt's first answer alone, so that overlapping calls never chain."""
        return self.attempt if self.attempt_size and started < self.attempt_answered else self.attempt + 1

    def has_had(self, call: bytes, result: bytes) -> bool:
        return _exchange(call, result) in self.exchanges

    def wait_after(self, step: Step) -> Wait | None:
        if step.is_news:
            return None
        if step.grade not in (Grade.WAIT, Grade.HASTY):
            return self.wait
        if self.wait is None:
            return Wait(step.started, 1)
        return Wait(self.wait.since, self.wait.polls + (step.attempt != self.attempt))

    def append(self, step: Step, window: int) -> None:
        self.wait = self.wait_after(step)
        if step.attempt != self.attempt:
            self.attempt, self.attempt_size, self.attempt_answered = step.attempt, 0, step.ended
        self.attempt_size += 1
        self.count += 1
        self.waste = step.total
        if not step.classification.transient:
            self.exchanges.add((_exchange(step.call, step.result),))
        if step.grade in FRESH:
            self.fresh_attempt = step.attempt
        if step.is_news:
            self.news_attempt = step.attempt
        if step.grade is _PROGRESS:
            self.quiet_steps = 0 if step.is_news else self.quiet_steps
            if not step.classification.failed:
                self.success_attempt = step.attempt
        elif step.grade is Grade.QUIET:
            self.quiet_steps += 1
        # A wide fan-out must not push the attempts before it out of the window.
        if self.attempt_size <= _STEPS_KEPT_PER_ATTEMPT:
            self.capacity = max(self.capacity, window)
            self._keep(step)

    def _keep(self, step: Step) -> None:
        latest = self.latest
        latest.append(step)
        if not self.packed:
            del latest[: -self.capacity]
        elif self.packed + len(latest) > self.capacity:
            self.packed -= 1
            if self.packed % _BLOCK == 0:
                del self.blocks[0]
        if len(latest) > _BLOCK:
            with suppress(UnicodeEncodeError):  # A name with half a surrogate pair waits unpacked.
                # Compressing takes time, and only a long run needs the room for its memory of content.
                self.blocks.append(_pack(latest[:_BLOCK], tightly=self.count > self.capacity))
                self.packed += _BLOCK
                del latest[:_BLOCK]

    def clear_window(self) -> None:
        """Start counting afresh. What the lane has seen stays seen."""
        self.latest, self.blocks, self.packed = [], [], 0
        self.attempt_size, self.quiet_steps, self.wait, self.waste = 0, 0, None, 0.0
        self.doubt = None


_BURST, _BURST_TIME = 3, 1.0  # Distinct calls, and seconds. One model does not call that fast.
_MOST_WATCHED = 32
FEW_TRIES_TIME = 3.0  # Seconds over which the tries of a shared call are counted, unless a wait is stated.
_GONE = 10.0  # Seconds after which a call that has not come again is not being hammered.


def copies_of(call: bytes, steps: Iterable[Step]) -> int:
    """The most that were under way at once."""
    return max(Counter(step.attempt for step in steps if step.call == call).values(), default=0)


class Concurrency(Struct, array_like=True):
    """What a run has shown of how many workers make its calls."""

    widest: int = 1  # The most calls that were under way at once.
    is_quick: bool = False  # Distinct calls have come in a burst.
    watched: list[Step] = []  # The tries of one failing call, which a wide pool pushes out of the window.
    shared: bytes = b""  # The latest failing call that several workers make, as in asking a queue for work.
    # A wide pool is allowed more tries than the window holds, so they are counted here.
    first_tries: int = 0  # Attempts in a row that found the service unavailable, with no retry among them.
    shared_tries: int = 0
    shared_since: float = 0.0

    def note(self, lane: Lane, step: Step, *, is_new: bool) -> None:
        """`lane` has just taken the step."""
        self.widest = max(self.widest, lane.attempt_size)
        watched = self.watched
        if not step.classification.transient:
            if watched and (step.same_tool(watched[-1]) or step.ended - watched[-1].ended >= _GONE):
                self.forget_tries()
            return
        if watched and step.call == watched[-1].call:
            self.watched = [*watched[1 - _MOST_WATCHED :], step]
        elif not watched or step.ended - watched[-1].ended >= _GONE:
            self.watched = [step]
        steps = lane.steps
        if step.call != self.shared and copies_of(step.call, steps) > 1:
            self.shared, self.shared_tries = step.call, 0
        self.first_tries = self.first_tries + (lane.attempt_size == 1) if is_new else 0
        if step.call == self.shared:
            self._count_a_shared_try(step)
        if not self.is_quick:
            self.is_quick = any(
                burst[-1].ended - burst[0].ended < _BURST_TIME and len({one.call for one in burst}) == _BURST
                for burst in zip(*(steps[start:] for start in range(_BURST)), strict=False)
            )

    def forget_tries(self) -> None:
        self.watched, self.first_tries, self.shared_tries = [], 0, 0

    def _count_a_shared_try(self, step: Step) -> None:
        span = max(step.classification.wait or 0.0, FEW_TRIES_TIME)
        if not self.shared_tries or step.ended - self.shared_since >= span:
            self.shared_tries, self.shared_since = 0, step.ended
        self.shared_tries += 1
