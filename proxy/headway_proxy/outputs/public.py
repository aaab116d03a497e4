"""The public form of an event, shared by every output that leaves the process. Add to it, never rename."""

import json
from typing import Any

import msgspec

from headway_detectors.features.observation import Intent
from headway_detectors.state.interventions import Finding
from headway_detectors.state.spend import Spend
from headway_detectors.verdict import Verdict
from headway_proxy.build import build_name
from headway_proxy.engine.events import Kind, RunEvent
from headway_proxy.engine.reports import report_review

VERSION = 1

Document = dict[str, Any]

_encode = msgspec.json.Encoder().encode


def heading(kind: str) -> Document:
    return {"version": VERSION, "build": build_name(), "type": kind}


def describe_event(event: RunEvent) -> Document:
    """Fields are picked one by one, since the record also holds the call and its result."""
    spent, review = event.entry.spend, event.entry.review
    return {
        **heading(event.kind.value),
        "at": event.at,
        "run": event.run_id,
        **({"team": event.team} if event.team else {}),
        "mode": mode_name(event.is_only_reported),
        "state": event.status.value,
        "final": event.is_final,
        "steps": event.steps,
        "spend": _spend(event.spend),
        **_verdict(event.verdict),
        "call": event.intent and _call(event, event.intent),
        "usage": next(({"upstream": name, **_spend(spent[name])} for name in spent), None) if spent else None,
        "signal": _signal(event) if event.kind is Kind.SIGNAL else None,
        **({"review": msgspec.to_builtins(report_review(review))} if review else {}),
        "raised": [describe_finding(finding) for finding in event.raised],
        "resolved": [describe_finding(finding) for finding in event.resolved],
    }


def describe_finding(finding: Finding) -> Document:
    return {"number": finding.number, "at": finding.at, **_verdict(finding.verdict)}


def mode_name(observed: bool) -> str:
    return "observe" if observed else "enforce"


def signal_of(event: RunEvent) -> tuple[str, str]:
    """The name of a signal, and its cause."""
    entry = event.entry
    if entry.intervention:
        return entry.intervention.event.value, entry.intervention.cause
    if entry.silence:
        return "silence", entry.silence.detail
    if entry.launch:
        return "command", "The command has ended." if entry.launch.ended_at else "The command is running."
    if not entry.progressed:
        return "finding", "The model's provider gave a different answer." if event.observation else ""
    if entry.conversation:
        return "message", "The user spoke again."
    return "new-task", "The run was idle for its cool-down, so a new task is taken to have begun."


def to_json(document: Document) -> bytes:
    """One line of ASCII, so that no reader finds a line break or a terminal's escape in a caller's text."""
    try:
        if (line := _encode(document)).isascii():
            return line
    except UnicodeEncodeError:  # A lone surrogate.
        pass
    return json.dumps(document, separators=(",", ":")).encode()


def _verdict(verdict: Verdict) -> Document:
    return {
        "decision": verdict.decision.value,
        "reason": str(verdict.reason) or None,
        "detail": verdict.detail or None,
        "evidence": verdict.evidence,
        "scope": verdict.scope and verdict.scope.value,
        "until": verdict.until,
    }


def _spend(spend: Spend) -> Document:
    return {
        "input_tokens": spend.input_tokens,
        "output_tokens": spend.output_tokens,
        "cost": round(spend.cost, 6),
        "estimated_tokens": spend.estimated_tokens,
        "estimated_cost": round(spend.estimated_cost, 6),
    }


def _call(event: RunEvent, intent: Intent) -> Document:
    step, seen = event.entry.step, event.observation
    return {
        "tool": intent.tool,
        "upstream": intent.upstream or None,
        "lane": intent.lane,
        "step": step and step.number,
        "transport": seen.classification.transport.value if seen else "not-sent",
        "outcome": seen and seen.classification.outcome.value,
        "grade": step and step.grade.value,
        "seconds": seen and round(seen.ended - intent.started, 6),
    }


def _signal(event: RunEvent) -> Document:
    name, cause = signal_of(event)
    action = event.entry.intervention
    return {"name": name, "cause": cause or None, "has_note": bool(action and action.note)}
