"""The `Headway-*` headers that tell a client what was decided."""

import math
import re
from urllib.parse import quote

from multidict import istr

from headway_detectors.outcomes import Classification
from headway_detectors.state.spend import Spend
from headway_detectors.verdict import Decision, Verdict
from headway_proxy.build import build_name

Headers = list[tuple[str, str]]

# On every answer. A multidict takes these as they are, where it would fold and hash a plain string.
_DECISION, _TRANSPORT, _OUTCOME, _RUN, _TOOL, _STEP, _BUILD = (
    istr(f"Headway-{name}") for name in ("Decision", "Transport", "Outcome", "Run", "Tool", "Step", "Build")
)
_UNSAFE = re.compile(r"[^ -~]+")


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
    """A total that is unknown is left out, so that it cannot be read as zero."""
    headers = []
    if spend.tokens or not spend.unmetered:
        headers.append(("Headway-Tokens", str(spend.tokens)))
    if spend.cost or not (spend.unpriced or spend.unmetered):
        headers.append(("Headway-Cost", f"{spend.cost:.6f}"))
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
