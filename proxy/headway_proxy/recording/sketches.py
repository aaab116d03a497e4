"""An observation as it is recorded, and back. What the judge would work out on demand is worked out ahead."""

from headway_detectors.classify import NO_RULES
from headway_detectors.observing.fingerprints import FINGERPRINT_BYTES
from headway_detectors.observing.observation import Form, Observation
from headway_detectors.observing.outlines import Outline
from headway_detectors.observing.tone import Tone
from headway_detectors.observing.wording import Question, Wording
from headway_proxy.recording.lines import Sketch, StepLine


def sketch_of(seen: Observation) -> Sketch:
    question = seen.question
    return Sketch(
        form=seen.form.name.lower(),
        result=seen.result,
        exchange=seen.exchange,
        pieces=b"".join(seen.pieces),
        names=b"".join(question.names),
        echo_free_pieces=None if seen.echo_free_pieces is seen.pieces else b"".join(seen.echo_free_pieces),
        said=b"".join(question.said()),
        heard=b"".join(question.heard()) if question.got_a_remark else b"",
        wording=question.wording(with_meaning=True),
        sampled=seen.sampled,
        moved=seen.moved,
        is_short=seen.is_short,
        progress_hint=seen.progress_hint,
        sounds_unfinished=seen.tone.sounds_unfinished,
        denies_its_subject=seen.tone.denies_its_subject,
        outline=question.outline(),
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
        tone=_RecordedTone("", False, sketch),
        rules=NO_RULES,
    )


def is_whole(line: StepLine) -> bool:
    """Whether its fingerprints have the sizes that the judge counts on."""
    sketch, intent = line.sketch, line.intent
    single = (intent.call, intent.question, sketch.result, sketch.exchange, sketch.names[:FINGERPRINT_BYTES])
    packed = (sketch.pieces, sketch.names, sketch.said, sketch.heard)
    return (
        sketch.form.upper() in Form.__members__
        and all(len(one) == FINGERPRINT_BYTES for one in single)
        and not any(len(some) % FINGERPRINT_BYTES for some in packed)
        and (sketch.echo_free_pieces is None or len(sketch.echo_free_pieces) == len(sketch.pieces))
    )


class _RecordedQuestion(Question):
    def __init__(self, sketch: Sketch) -> None:
        self._sketch, self.names = sketch, _unpacked(sketch.names)
        self.subject = self.names[0]

    @property
    def got_a_remark(self) -> bool:
        return bool(self._sketch.said)

    def said(self) -> list[bytes]:
        return _unpacked(self._sketch.said)

    def heard(self) -> list[bytes]:
        return _unpacked(self._sketch.heard)

    def outline(self) -> Outline | None:
        return self._sketch.outline

    def wording(self, *, with_meaning: bool) -> Wording | None:
        whole = self._sketch.wording
        return whole if with_meaning or whole is None else Wording(whole.subject, whole.words, b"")


class _RecordedTone(Tone, frozen=True):
    sketch: Sketch

    @property
    def sounds_unfinished(self) -> bool:
        return self.sketch.sounds_unfinished

    @property
    def denies_its_subject(self) -> bool:
        return self.sketch.denies_its_subject


def _unpacked(packed: bytes) -> list[bytes]:
    return [packed[at : at + FINGERPRINT_BYTES] for at in range(0, len(packed), FINGERPRINT_BYTES)]
