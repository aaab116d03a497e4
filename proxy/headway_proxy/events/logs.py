"""Events as lines in the log."""

import json
import logging
from collections.abc import Sequence

from headway_detectors.verdict import ALLOW, Decision
from headway_proxy.events.public import describe_event, signal_of, to_json
from headway_proxy.events.record import Kind, RunEvent
from headway_proxy.events.standard_error import JSON_LOGGER

_log = logging.getLogger("headway")
_json_log = logging.getLogger(JSON_LOGGER)


def log_as_json(events: Sequence[RunEvent]) -> None:
    for event in events:
        level = logging.WARNING if event.raised else logging.INFO
        if _json_log.isEnabledFor(level):
            _json_log.log(level, "%s", to_json(describe_event(event)).decode())


def log_as_text(events: Sequence[RunEvent]) -> None:
    """Values are quoted as JSON, so that a caller's text cannot forge a line."""
    for event in events:
        entry = event.entry
        if entry.intervention or (entry.progressed and event.kind is Kind.SIGNAL):
            _log_signal(event)
        elif (entry.verdict is not ALLOW or entry.silence) and event.decides:
            _log_decision(event)


def _log_signal(event: RunEvent) -> None:
    name, cause = signal_of(event)
    _log.log(
        logging.WARNING if event.raised else logging.INFO,
        "signal=%s run=%s state=%s cause=%s",
        name,
        json.dumps(event.run_id),
        event.status,
        json.dumps(cause),
    )


def _log_decision(event: RunEvent) -> None:
    verdict, step, seen = event.verdict, event.entry.step, event.observation
    if verdict.decision is Decision.ALLOW:
        return
    _log.log(
        logging.WARNING if verdict.halts or event.raised else logging.INFO,
        "%s%s run=%s step=%d%s reason=%s detail=%s",
        verdict.decision,
        " (observed)" if event.observed else "",
        json.dumps(event.run_id),
        step.number if step else event.steps,
        f" tool={json.dumps(seen.intent.tool)} outcome={seen.classification.outcome}" if seen else "",
        verdict.reason,
        json.dumps(verdict.detail),
    )
