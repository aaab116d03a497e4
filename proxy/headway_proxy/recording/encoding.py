"""Write an event as a line of a recording, with or without its bodies."""

import json
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from headway_detectors.classify import Payload, read_payload
from headway_detectors.classify.redaction import Redactor
from headway_detectors.features.observation import WIRE
from headway_detectors.state.halts import Event
from headway_detectors.state.run import Entry
from headway_detectors.verdict import ALLOW, Decision, Reason
from headway_proxy.engine.context import CapturedCall
from headway_proxy.engine.events import Kind, RunEvent
from headway_proxy.protocols.identity import Origin, add_header_secrets, is_credential_header
from headway_proxy.recording import lines
from headway_proxy.recording.lines import (
    PARTS_VERSION,
    VERSION,
    Circumstances,
    Part,
    RecordedVerdict,
    sketch_of,
)

# Write an event as a line of a recording.

OPENING = b'{"%b":' % lines.KIND_FIELD.encode()

_LATE = 2.0  # Seconds. A conversation's latest step is dated as it is read, and earlier ones are backdated.
_SPENT = (Reason.TOKEN_BUDGET, Reason.COST_BUDGET)


def encode(event: RunEvent, order: float) -> bytes:
    """Empty for an event that does not bear on any verdict."""
    head = {"version": VERSION, "run": event.run_id, "began": event.started_at, "order": order}
    line = _line(event, head)
    return msgspec.json.encode(line) + b"\n" if line else b""


def encode_gap(lost: int) -> bytes:
    return msgspec.json.encode(lines.GapLine(VERSION, lost)) + b"\n"


def settings_behind(seen: CapturedCall) -> tuple[str, str]:
    """The upstream and the tool pattern whose settings applied."""
    intent = seen.intent
    # A reported call that names no upstream stands for one of its own.
    named = "" if intent.upstream == intent.tool else intent.upstream
    return seen.run.policies.section_of(seen.run.profile, seen.rules) or (named, "")


def _line(event: RunEvent, head: dict[str, Any]) -> lines.Line | None:
    entry, order = event.entry, event.entry.intervention
    if isinstance(event.observation, CapturedCall) and entry.step_id:
        return _step(event, event.observation, head)
    if event.observation and event.intent and event.raised:
        return lines.ProviderLine(
            **head, at=entry.at, intent=event.intent, verdict=RecordedVerdict.of(entry.verdict)
        )
    if event.kind is Kind.REFUSAL and event.intent:
        return lines.RefusalLine(
            **head, at=entry.at, intent=event.intent, verdict=RecordedVerdict.of(entry.verdict)
        )
    if entry.spend:
        return _answer(entry, head)
    if order and order.event is not Event.LAPSE:
        return lines.OrderLine(**head, at=order.at, event=order.event, grant=order.grant)
    if entry.progressed and entry.lane != WIRE:
        return lines.UserLine(**head, at=entry.at, lane=entry.lane)
    if order or entry.progressed:
        at = max(entry.at, event.at)
        return lines.TimeLine(**head, at=at, active_at=entry.at, is_new_task=entry.progressed)
    return lines.RecoveryLine(**head, at=entry.at, lane=entry.lane) if entry.dropped_lanes else None


def _step(event: RunEvent, seen: CapturedCall, head: dict[str, Any]) -> lines.StepLine:
    entry, step, verdict = event.entry, event.entry.step, event.entry.verdict
    upstream, pattern = settings_behind(seen)
    was_spared = step is not None and verdict.decision is Decision.REPLAN and not step.told
    is_backdated = head["order"] - seen.ended > _LATE and not verdict.halts
    return lines.StepLine(
        **head,
        at=seen.ended,
        intent=seen.intent,
        classification=replace(seen.classification, summary=""),
        sketch=sketch_of(seen, step),
        origin=seen.run.origin.name.lower(),
        steps=event.steps,
        verdict=RecordedVerdict.of(verdict),
        number=step.number if step else 0,
        profile=seen.run.profile,
        upstream=upstream,
        pattern=pattern,
        is_late=entry.lane != WIRE and (was_spared or is_backdated),
        is_after_clearing=entry.lane in entry.cleared_lanes,
        is_plain_http=seen.run.is_plain_http and seen.run.origin is not Origin.STATED,
    )


def _answer(entry: Entry, head: dict[str, Any]) -> lines.AnswerLine:
    thread, verdict = entry.thread, entry.verdict
    is_degenerate = thread and thread.answered and thread.advice.reason == Reason.DEGENERATE_OUTPUT
    degenerate = thread.degenerate if thread and is_degenerate else 0
    # Any other verdict is that of its request's steps.
    own = entry.rounds.verdict if entry.rounds else ALLOW
    own = verdict if degenerate or (verdict.halts and verdict.reason in _SPENT) else own
    return lines.AnswerLine(
        **head,
        at=entry.at,
        lane=entry.lane,
        spend=entry.spend or {},
        degenerate=degenerate,
        verdict=RecordedVerdict.of(own),
        opening=thread.opening if thread else b"",
        exchange=entry.rounds.latest if entry.rounds else None,
        counted=tuple(entry.counted),
    )


# Write an event in the replay format. A run has no known end, so each step is a line: a part of its run.

BODIES_OPENING = b'{"id":'

_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_LETTERS = str.maketrans("0123456789abcdef", "ghjklmnpqrstvwxz")


def encode_with_bodies(event: RunEvent, order: float) -> bytes:
    """Empty for an event that the format has no place for."""
    entry, seen = event.entry, event.observation
    if isinstance(seen, CapturedCall):
        steps, cleared = [_step_with_bodies(seen)] if entry.step_id else [], tuple(entry.cleared_lanes)
    else:
        is_lapse = entry.intervention is not None and entry.intervention.event is Event.LAPSE
        steps, cleared = [], tuple(entry.cleared_lanes) if entry.progressed and not is_lapse else ()
    if not (steps or cleared):
        return b""
    part = msgspec.to_builtins(Part(PARTS_VERSION, event.started_at, order, entry.lane, cleared))
    line = json.dumps({"id": event.run_id, "steps": steps, "headway": part}, ensure_ascii=False, default=str)
    return line.encode("utf-8", "backslashreplace") + b"\n"  # Which is also JSON's escape for a surrogate.


def _step_with_bodies(seen: CapturedCall) -> dict[str, object]:
    call, result, prints = seen.call, seen.answer, seen.run.prints

    def stand_in(secret: str) -> str:
        """Equal for equal secrets within a run, and in letters, since the judge masks random ids."""
        return f"[redacted-{prints.of(secret).hex()[:6].translate(_LETTERS)}]"

    redactor, payload = seen.run.redactor(call, stand_in), read_payload(result)
    add_header_secrets(redactor, result.headers)
    redactor.learn([*result.headers.values()])
    answer = _redacted_answer(redactor, payload)  # First, since the arguments may hold its secrets too.
    unread = result.unread_checksum
    if payload.binary is not None:
        unread = unread or seen.result.hex()
    upstream, pattern = settings_behind(seen)
    circumstances = Circumstances(
        ended=seen.ended,
        settings=upstream,
        pattern=pattern,
        upstream=call.upstream,
        profile=seen.run.profile,
        credential=call.credential and stand_in(call.credential),
        read_only=call.read_only,
        account=call.account and stand_in(call.account),
        fault=result.fault,
        unread=unread,
        outcome_hint=result.outcome_hint,
        progress_hint=result.progress_hint,
    )
    return {
        "tool": call.tool,
        "args": redactor.value(call.arguments),
        "result": answer,
        "status": result.status,
        "headers": {
            name: redactor.text(value)
            for name, value in result.headers.items()
            if not (is_credential_header(name) or redactor.is_secret(name, value))
        },
        "is_error": result.is_error,
        "at": seen.intent.started,
        "duration": round(max(seen.ended - seen.intent.started, 0), 6),
        "headway": msgspec.to_builtins(circumstances),
    }


def _redacted_answer(redactor: Redactor, payload: Payload) -> str:
    if not payload.is_json:
        redactor.learn(payload.text)
        return redactor.text(payload.text)
    # Most answers hold no secret, and their text is far quicker to search than their values.
    written = json.dumps(payload.data, ensure_ascii=False)
    if all(redactor.text(text) == text for text in {written, _ESCAPED_SPACE.sub(" ", written)}):
        return payload.text
    redactor.learn(payload.data)
    data = redactor.value(payload.data)
    return payload.text if data == payload.data else json.dumps(data, ensure_ascii=False)
