"""The lines of a recording. None holds content. Files outlive releases: new fields have defaults."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from headway_detectors.calls import Classification, Outcome, Transport
from headway_detectors.features import sketches
from headway_detectors.features.hints import AFTER_A_MENTION
from headway_detectors.features.observation import Form, Intent, Observation
from headway_detectors.features.sketches import FINGERPRINT_BYTES, Answer, Number, Question, Wording
from headway_detectors.state.conversations import Exchange
from headway_detectors.state.halts import Event
from headway_detectors.state.interventions import Grant
from headway_detectors.state.spend import Spend
from headway_detectors.state.steps import Step
from headway_detectors.verdict import Decision, Scope, Verdict

VERSION = 1
KIND_FIELD = "headway_recording"


class RecordedVerdict(Struct, frozen=True, omit_defaults=True):
    """A verdict without its words."""

    decision: Decision = Decision.ALLOW
    reason: str = ""
    scope: Scope | None = None
    until: float | None = None
    evidence: tuple[int, ...] = ()

    @classmethod
    def of(cls, verdict: Verdict) -> "RecordedVerdict":
        return cls(verdict.decision, str(verdict.reason), verdict.scope, verdict.until, verdict.evidence)


class RecordedFeatures(Struct, frozen=True, omit_defaults=True):
    """The rest of an observation. Lists of fingerprints are packed end to end."""

    form: str
    result: bytes
    exchange: bytes
    pieces: bytes
    names: bytes  # The first is the question's subject.
    echo_free_pieces: bytes | None = None  # None if they are the pieces.
    wording: Wording | None = None
    sampled: bool = False
    moved: bool = False
    is_short: bool = False
    progress_hint: bool | None = None
    sounds_unfinished: bool = False
    under_way: int = 0  # If it is set, the field before is not.
    paged: bool = False
    is_a_keystroke: bool = False
    is_refused: bool = False
    edges: dict[int, bytes] = {}
    asks_for_the_next: bool = False
    topic: bytes = b""
    question_tokens: bytes = b""
    tokens: bytes = b""
    is_prose: bool = False
    question_words: bytes = b""
    shape: bytes = b""
    words: bytes | None = None  # The answer's. None if they were not read.
    sample: sketches.Sketch = sketches.Sketch(b"", b"")
    followed: tuple[sketches.Number, ...] = ()
    is_large: bool = False


class Line(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field=KIND_FIELD):
    version: int
    run: str
    began: float  # An id may be used again once its run has expired.
    order: float  # When it was recorded, by the clock that all proxies on one store share.
    at: float


class StepLine(Line, frozen=True, kw_only=True, tag="step"):
    intent: Intent
    classification: Classification
    sketch: RecordedFeatures
    origin: str
    steps: int  # The run's, with this one.
    verdict: RecordedVerdict = RecordedVerdict()
    number: int = 0  # Zero if the call was exempt.
    profile: str | None = None
    upstream: str = ""  # The one whose settings applied, which a conversation's call does not name,
    pattern: str = ""  # and the tool pattern that matched.
    is_late: bool = False  # It was read from a history after the agent had gone on.
    is_after_clearing: bool = False  # Its conversation's window had just been cleared.
    is_plain_http: bool = False  # Said only of a run whose id was inferred.
    watch: float = 0.0  # Seconds that its request declared.


class RefusalLine(Line, frozen=True, kw_only=True, tag="refusal"):
    intent: Intent
    verdict: RecordedVerdict


class ProviderLine(Line, frozen=True, kw_only=True, tag="provider"):
    """A halt for the failures of a model's provider. Those before it leave no line, so it stands as it is."""

    intent: Intent
    verdict: RecordedVerdict


class AnswerLine(Line, frozen=True, kw_only=True, tag="answer"):
    """A model's."""

    lane: str
    spend: dict[str, Spend]
    degenerate: int = 0  # Answers in a row that were.
    verdict: RecordedVerdict = (
        RecordedVerdict()
    )  # Only if it was degenerate, used up a budget or showed a loop of rounds.
    opening: bytes = b""  # Of its conversation, once that is followed.
    counted: tuple[str, ...] = ()  # The budgets of tools that it was charged to.
    exchange: Exchange | None = None


class OrderLine(Line, frozen=True, kw_only=True, tag="order"):
    """A person's, or the application's report of progress or completion."""

    event: Event
    grant: Grant | None = None


class UserLine(Line, frozen=True, kw_only=True, tag="user"):
    """A user spoke in a conversation."""

    lane: str


class TimeLine(Line, frozen=True, kw_only=True, tag="time"):
    """A pause was found to have run out, or a silence to have ended a task."""

    active_at: float  # What the run then took for the latest sign of its agent.
    is_new_task: bool = False


class RecoveryLine(Line, frozen=True, kw_only=True, tag="recovery"):
    """A provider accepted a new key."""

    lane: str


class ReviewLine(Line, frozen=True, kw_only=True, tag="review"):
    """A reviewer's answer, without its reason, which may quote content."""

    lane: str
    asked: int
    answer: str


class GapLine(Struct, frozen=True, tag_field=KIND_FIELD, tag="gap"):
    version: int
    lost: int  # Lines, of any runs, that could not be written before this one.


RunLine = (
    StepLine
    | RefusalLine
    | ProviderLine
    | AnswerLine
    | OrderLine
    | UserLine
    | TimeLine
    | RecoveryLine
    | ReviewLine
)


# What `--record-bodies` adds to the replay format.

PARTS_VERSION = 1


class Circumstances(Struct, frozen=True, omit_defaults=True):
    """What the proxy knew of a step beyond the format's own fields."""

    ended: float
    settings: str = ""  # The upstream whose settings applied,
    pattern: str = ""  # and the tool pattern that matched.
    upstream: str = ""  # The call's own. One in a conversation has none.
    profile: str | None = None
    credential: str | None = None  # A stand-in.
    read_only: bool = False
    fault: Transport | None = None
    unread: str | None = None  # A checksum, if the result is not the whole answer.
    outcome_hint: Outcome | None = None
    progress_hint: bool | None = None
    account: str = ""  # A stand-in.
    watch: float = 0.0
    review: str = ""  # The reviewer's answer that came after it.


class Part(Struct, frozen=True, omit_defaults=True):
    version: int
    began: float  # An id may be used again once its run has expired.
    order: float
    lane: str
    cleared: tuple[str, ...] = ()  # Lanes whose windows start afresh here.
    review: str = ""  # The reviewer's answer, in a part with no step.


# An observation as it is recorded, and back. What the judge would work out on demand is worked out ahead.


def sketch_of(seen: Observation, step: Step | None) -> RecordedFeatures:
    """Of its numbers, only those that the step keeps."""
    question, content = seen.question, seen.content
    return RecordedFeatures(
        form=seen.form.name.lower(),
        result=seen.result,
        exchange=seen.exchange,
        pieces=b"".join(seen.pieces),
        names=b"".join(question.names),
        echo_free_pieces=None if seen.echo_free_pieces is seen.pieces else b"".join(seen.echo_free_pieces),
        wording=question.wording(with_meaning=True),
        sampled=seen.sampled,
        moved=seen.moved,
        is_short=seen.is_short,
        progress_hint=seen.progress_hint,
        under_way=seen.under_way,
        paged=seen.paged,
        is_a_keystroke=seen.is_a_keystroke,
        is_refused=seen.is_refused,
        edges=seen.edges,
        asks_for_the_next=seen.asks_for_the_next,
        is_large=seen.is_large,
        topic=question.topic,
        question_tokens=b"".join(question.tokens),
        tokens=content.tokens,
        is_prose=question.is_prose,
        question_words=b"".join(question.words),
        shape=seen.shape,
        words=None if content.words is None else b"".join(content.words),
        sample=content.sketch,
        followed=step.sketch.numbers if step and step.sketch else (),
    )


def observation_in(line: StepLine) -> Observation:
    sketch = line.sketch
    pieces, echo_free = _unpacked(sketch.pieces), sketch.echo_free_pieces
    return Observation(
        intent=line.intent,
        ended=line.at,
        classification=line.classification,
        form=Form[sketch.form.upper()],
        result=sketch.result,
        exchange=sketch.exchange,
        pieces=pieces,
        echo_free_pieces=pieces if echo_free is None else _unpacked(echo_free),
        sampled=sketch.sampled,
        moved=sketch.moved,
        is_short=sketch.is_short,
        progress_hint=sketch.progress_hint,
        question=_RecordedQuestion(sketch),
        content=_RecordedAnswer(sketch),
        shape=sketch.shape or sketch.result,
        paged=sketch.paged,
        is_a_keystroke=sketch.is_a_keystroke,
        under_way=sketch.under_way or AFTER_A_MENTION * sketch.sounds_unfinished,
        is_refused=sketch.is_refused or line.classification.failed,
        edges=sketch.edges,
        asks_for_the_next=sketch.asks_for_the_next,
        is_large=sketch.is_large,
    )


def is_whole(line: StepLine) -> bool:
    """Whether its fingerprints have the sizes that the judge counts on."""
    sketch, intent = line.sketch, line.intent
    single = (
        intent.call,
        intent.question,
        sketch.result,
        sketch.exchange,
        sketch.names[:FINGERPRINT_BYTES],
        *sketch.edges.values(),
    )
    packed = (
        sketch.pieces,
        sketch.names,
        sketch.question_words,
        sketch.words or b"",
        sketch.shape,
    )
    return (
        sketch.form.upper() in Form.__members__
        and all(len(one) == FINGERPRINT_BYTES for one in single)
        and not any(len(some) % FINGERPRINT_BYTES for some in packed)
        and (sketch.echo_free_pieces is None or len(sketch.echo_free_pieces) == len(sketch.pieces))
    )


class _RecordedQuestion(Question):
    def __init__(self, sketch: RecordedFeatures) -> None:
        self._wording, self.is_prose = sketch.wording, sketch.is_prose
        self.topic, self.tokens = sketch.topic or sketch.exchange, _unpacked(sketch.question_tokens)
        self.names, self.words = _unpacked(sketch.names), _unpacked(sketch.question_words)

    @property
    def has_text(self) -> bool:
        return self._wording is not None

    def wording(self, *, with_meaning: bool) -> Wording | None:
        whole = self._wording
        return whole if with_meaning or whole is None else Wording(whole.subject, whole.words, b"")


class _RecordedAnswer(Answer):
    def __init__(self, sketch: RecordedFeatures) -> None:
        self._numbers, self.sketch = sketch.followed, sketch.sample
        self.tokens = sketch.tokens
        self.words = None if sketch.words is None else _unpacked(sketch.words)

    def numbers(self, places: Sequence[int]) -> tuple[Number, ...]:
        return self._numbers if places else ()


def _unpacked(packed: bytes) -> list[bytes]:
    return [packed[at : at + FINGERPRINT_BYTES] for at in range(0, len(packed), FINGERPRINT_BYTES)]


# Read a line that `--record` wrote.

_LATEST = 1e11  # Seconds.


def is_recorded(value: dict[str, Any]) -> bool:
    return KIND_FIELD in value


def check_version(version: object, known: int) -> None:
    if isinstance(version, int) and version > known:
        raise ValueError(
            f"a recording of version {version}, but this release reads up to {known}; upgrade Headway"
        )


def recorded_line(value: dict[str, Any]) -> RunLine | GapLine:
    """Raises ValueError with what is wrong."""
    check_version(value.get("version"), VERSION)
    line: RunLine | GapLine = msgspec.convert(value, RunLine | GapLine, str_keys=True)
    if isinstance(line, GapLine):
        return line
    if not all(abs(time) < _LATEST for time in (line.at, line.began, line.order)):
        raise ValueError("a time in this line of a recording is damaged")
    if isinstance(line, StepLine) and not is_whole(line):
        raise ValueError("the fingerprints in this line of a recording are damaged")
    return line
