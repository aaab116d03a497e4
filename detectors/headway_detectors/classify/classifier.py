"""Puts the evidence about one response in order."""

from headway_detectors.calls import Call, Result
from headway_detectors.classify.payload import Payload
from headway_detectors.classify.rules import ToolRules
from headway_detectors.outcomes import FAILURES, Cause, Classification, Outcome, Transport


def classify(call: Call, result: Result, payload: Payload, rules: ToolRules, now: float) -> Classification:
    status = result.status or 200
    if result.fault:
        return Classification(result.fault, Outcome.UPSTREAM, Cause.OUTAGE)
    if status >= 500:
        return Classification(Transport.SERVER_ERROR, Outcome.UPSTREAM, Cause.OUTAGE)
    if status in (404, 410):
        return Classification(Transport.CLIENT_ERROR, Outcome.EMPTY)
    if status >= 400:
        cause = {401: Cause.CREDENTIAL, 403: Cause.RESOURCE, 429: Cause.THROTTLE}.get(status, Cause.OTHER)
        return Classification(Transport.CLIENT_ERROR, Outcome.REJECTED, cause)
    outcome = result.outcome_hint or rules.match(payload) or Outcome.SUCCESS
    if result.unread_checksum:
        outcome = Outcome.UNKNOWN
    return Classification(Transport.OK, outcome, Cause.OTHER if outcome in FAILURES else None)
