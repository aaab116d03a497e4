"""The record of a judged step, and its line in the log."""

import json
import logging

from msgspec import Struct

from headway_detectors.outcomes import Classification
from headway_detectors.verdict import Decision, Verdict

_log = logging.getLogger("headway")


class StepEvent(Struct, frozen=True):
    run_id: str
    number: int
    tool: str
    classification: Classification
    verdict: Verdict
    enforced: bool


def log_step(event: StepEvent) -> None:
    verdict = event.verdict
    if verdict.decision is Decision.ALLOW:
        return
    # Quoted as JSON, so that a caller's text cannot forge a line.
    _log.log(
        logging.WARNING if verdict.halts else logging.INFO,
        "%s%s run=%s step=%d tool=%s outcome=%s reason=%s detail=%s",
        verdict.decision,
        "" if event.enforced else " (observed)",
        json.dumps(event.run_id),
        event.number,
        json.dumps(event.tool),
        event.classification.outcome,
        verdict.reason,
        json.dumps(verdict.detail),
    )
