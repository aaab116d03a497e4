"""Events as lines in the log."""

import json
import logging
from collections.abc import Sequence

from headway_detectors.verdict import Decision
from headway_proxy.events.record import RunEvent

_log = logging.getLogger("headway")


def log_events(events: Sequence[RunEvent]) -> None:
    for event in events:
        verdict, step = event.entry.verdict, event.entry.step
        if verdict.decision is Decision.ALLOW or event.observation is None:
            continue
        # Quoted as JSON, so that a caller's text cannot forge a line.
        _log.log(
            logging.WARNING if verdict.halts else logging.INFO,
            "%s%s run=%s step=%d tool=%s outcome=%s reason=%s detail=%s",
            verdict.decision,
            " (observed)" if event.observed else "",
            json.dumps(event.run_id),
            step.number if step else event.steps,
            json.dumps(event.observation.intent.tool),
            event.observation.classification.outcome,
            verdict.reason,
            json.dumps(verdict.detail),
        )
