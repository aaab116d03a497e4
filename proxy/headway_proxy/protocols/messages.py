"""Requests and responses as front ends, the engine and protocols pass them, and the `Headway-*` headers."""

import math
import re
from collections.abc import Sequence
from urllib.parse import quote

from msgspec import Struct
from multidict import MultiMapping, istr

from headway_detectors.calls import Classification, Transport
from headway_detectors.state.spend import Spend
from headway_detectors.verdict import Decision, Verdict
from headway_proxy.build import build_name

HeaderList = Sequence[tuple[str, str]]

Headers = list[tuple[str, str]]

# On every answer. A multidict takes these as they are, where it would fold and hash a plain string.
_DECISION, _TRANSPORT, _OUTCOME, _RUN, _TOOL, _STEP, _BUILD = (
    istr(f"Headway-{name}") for name in ("Decision", "Transport", "Outcome", "Run", "Tool", "Step", "Build")
)
_UNSAFE = re.compile(r"[^ -~]+")


class Body(Struct, frozen=True):
    """A bounded copy of a body, still in its content encoding."""

    data: bytes = b""
    # Set when `data` is only the start. It is equal for two bodies only if they are equal throughout.
    unread_checksum: str | None = None


class Request(Struct, frozen=True):
    upstream: str  # Its name in the configuration.
    method: str
    path: str  # Below the upstream's base URL, still percent-encoded. Empty, or it starts with a slash.
    query: str  # Still percent-encoded, without the question mark.
    headers: MultiMapping[str]  # As the client sent them; look-ups ignore case.
    body: Body = Body()
    run_id: str | None = None  # As stated in the address.
    caller: str = ""  # The client's network address, without the port.
    is_signed_again: bool = False  # The relay will renew its signature, so it may be edited.


class Response(Struct, frozen=True):
    """What the upstream answered. `status` is None if a fault came before any answer."""

    status: int | None
    headers: MultiMapping[str]
    body: Body = Body()
    fault: Transport | None = None  # TIMEOUT (a client that left, too) or UNREACHABLE.
    was_sent: bool = True  # False if the fault came before the upstream could have the whole request.


class Reply(Struct, frozen=True):
    """An answer of Headway's own, complete and ready to send."""

    status: int
    phrase: str
    headers: HeaderList
    body: bytes


class Annotation(Struct, frozen=True):
    """What to add to the upstream's answer."""

    headers: HeaderList
    body: bytes | None = None  # Replaces the body, unencoded, when a protocol wrote a note into it.


def header_text(text: str) -> str:
    """Printable ASCII, with anything else percent-encoded, so that a caller's text stays text."""
    if text.isascii() and text.isprintable():
        return text
    return _UNSAFE.sub(lambda found: quote(found[0], errors="replace"), text)


def call_headers(run_id: str, tool: str, step: int, *, observing: bool) -> Headers:
    headers: Headers = [
        (_RUN, header_text(run_id)),
        (_TOOL, header_text(tool)),
        (_STEP, str(step)),
        (_BUILD, build_name()),
    ]
    return [*headers, ("Headway-Mode", "observe")] if observing else headers


def unjudged_headers(run_id: str | None, why: str) -> Headers:
    headers = [("Headway-Unjudged", why), (_BUILD, build_name())]
    return [*headers, (_RUN, header_text(run_id))] if run_id else headers


def spend_headers(spend: Spend) -> Headers:
    headers = [("Headway-Tokens", str(spend.tokens)), ("Headway-Cost", f"{spend.cost:.6f}")]
    if spend.is_estimate:
        estimated = f"tokens={spend.estimated_tokens}, cost={spend.estimated_cost:.6f}"
        headers.append(("Headway-Estimated", estimated))
    if spend.unread:
        headers.append(("Headway-Unread", header_text(", ".join(spend.unread))))
    if spend.unpriced:
        headers.append(("Headway-Unpriced", header_text(", ".join(spend.unpriced))))
    if spend.unmetered:
        headers.append(("Headway-Unmetered", str(spend.unmetered)))
    return headers


def verdict_headers(verdict: Verdict) -> Headers:
    headers: Headers = [(_DECISION, verdict.decision)]
    if verdict.decision is not Decision.ALLOW:
        headers += [("Headway-Reason", verdict.reason), ("Headway-Detail", header_text(verdict.detail))]
    if verdict.scope is not None:
        headers.append(("Headway-Scope", verdict.scope))
    return headers


def classification_headers(classification: Classification) -> Headers:
    headers: Headers = [
        (_TRANSPORT, classification.transport),
        (_OUTCOME, classification.outcome),
    ]
    if classification.failed:
        headers.append(("Headway-Failure", "transient" if classification.transient else "permanent"))
    if classification.wait is not None:
        headers.append(("Headway-Wait", str(math.ceil(classification.wait))))
    if classification.truncated or classification.partial:
        headers.append(("Headway-Incomplete", "truncated" if classification.truncated else "partial"))
    return headers
