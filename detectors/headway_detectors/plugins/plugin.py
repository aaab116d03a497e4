"""What a package offers under the entry point group `headway.plugins`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from headway_detectors.calls import Call, Result
from headway_detectors.classify import Payload
from headway_detectors.outcomes import Classification, Outcome
from headway_detectors.signals.base import Detector, Signal, Window


class Answer(Struct, frozen=True):
    """What a classifier is asked about."""

    call: Call
    result: Result
    payload: Payload  # The result's body, decoded and parsed.
    classification: Classification  # The reading so far.


@dataclass(frozen=True, slots=True, kw_only=True)
class Plugin:
    """Any of five functions. One that returns None leaves things as they were."""

    classifier: Callable[[Answer], Outcome | Classification | None] | None = None
    embedder: Callable[[str], Sequence[float] | None] | None = None
    detector: Detector | None = None
    policy: Callable[[Sequence[Signal], Window], Sequence[Signal] | None] | None = None
    advice: Callable[[Signal, Window], str | None] | None = None
