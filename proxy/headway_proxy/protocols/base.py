"""The seam between the engine and a protocol."""

from collections.abc import Sequence
from typing import Protocol as Interface

from msgspec import Struct

from headway_detectors.calls import Call, Result
from headway_detectors.observation import WIRE
from headway_detectors.verdict import Verdict
from headway_proxy.messages import Annotation, HeaderList, Reply, Request, Response


class ReportedStep(Struct, frozen=True):
    """A finished call that a request tells of, as a conversation does of its tool calls."""

    id: str  # The same each time the step is reported, so that it is judged once.
    call: Call
    result: Result
    parallel: bool = False  # Made together with the step before it.
    after_user_message: bool = False


class Reading(Struct, frozen=True):
    """What a protocol found in a request."""

    request: Request
    call: Call  # The request itself, as a call.
    names: Sequence[str]  # What the configuration's tool patterns are matched against.
    lane: str = WIRE
    steps: Sequence[ReportedStep] = ()  # Judged before the request is forwarded.
    carries_steps_only: bool = False  # The request counts against budgets, but is itself no step of a loop.
    session: str | None = None  # An id that the client sent in the body.
    conversation: str | None = None  # Tells this conversation from others, for want of any id.
    parsed: object = None  # For the protocol's own use.


class Refusal(Struct, frozen=True):
    run_id: str
    verdict: Verdict
    seconds_left: float | None  # Of a timed pause.
    is_first: bool  # This request itself brought the halt.
    headers: HeaderList  # The decision headers.


class Protocol(Interface):
    name: str

    def read_request(self, request: Request) -> Reading | None:
        """None if the request is not in this protocol."""

    def read_response(self, reading: Reading, response: Response) -> Result: ...

    def advise_in_request(self, reading: Reading, verdict: Verdict) -> Request:
        """The request to forward, given the verdict on the steps that it reported."""

    def advise_in_response(self, reading: Reading, response: Response, verdict: Verdict) -> Annotation:
        """What to add to a response whose verdict carries advice."""

    def refuse(self, reading: Reading, refusal: Refusal) -> Reply | Request:
        """An answer in the caller's protocol, or a last request to forward in place of the refused one."""
