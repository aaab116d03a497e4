"""Write an event as a line of a recording, with or without its bodies."""

import json
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from headway_detectors.classify import Payload, read_payload
from headway_detectors.classify.redaction import Redactor
from headway_detectors.features.observation import WIRE, Intent, Observation
from headway_detectors.judging.commands import (
    Admit,
    ModelAnswer,
    ProviderResult,
    SecondOpinion,
    Tick,
    UserMessage,
)
from headway_detectors.state.halts import Event
from headway_detectors.state.run import Entry
from headway_detectors.verdict import ALLOW, Decision, Reason, Verdict
from headway_proxy.engine.context import CapturedCall, RunContext
from headway_proxy.engine.events import RunEvent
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


def own_verdict(answer: ModelAnswer, entry: Entry, *, exempt: bool) -> Verdict:
    """Any other verdict on a model's answer is that of its request's steps."""
    if (answer.degenerate and not exempt) or (entry.verdict.halts and entry.verdict.reason in _SPENT):
        return entry.verdict
    return entry.rounds.verdict if entry.rounds else ALLOW


def _settings_behind(event: RunEvent, intent: Intent) -> tuple[str, str]:
    """The upstream and the tool pattern whose settings applied."""
    # A reported call that names no upstream stands for one of its own.
    return event.policy.section or ("" if intent.upstream == intent.tool else intent.upstream, "")


def _line(event: RunEvent, head: dict[str, Any]) -> lines.Line | None:
    entry, verdict = event.entry, RecordedVerdict.of(event.entry.verdict)
    match event.command:
        case _ if event.observation and event.content:
            return _step(event, event.observation, event.content.run, head)
        case Admit(intent):
            return lines.RefusalLine(**head, at=entry.at, intent=intent, verdict=verdict)
        case ModelAnswer() as answer:
            return _answer(answer, entry, head)
        case ProviderResult(seen) if not seen.classification.failed:
            return lines.RecoveryLine(**head, at=entry.at, lane=entry.lane)
        case ProviderResult(seen) if event.raised:
            return lines.ProviderLine(**head, at=entry.at, intent=seen.intent, verdict=verdict)
        case UserMessage() if entry.progressed:
            return lines.UserLine(**head, at=entry.at, lane=entry.lane)
        case SecondOpinion(review):
            return lines.ReviewLine(
                **head, at=event.at, lane=review.lane, asked=review.asked, answer=review.verdict
            )
        case Tick():
            at = max(entry.at, event.at)
            return lines.TimeLine(**head, at=at, active_at=entry.at, is_new_task=entry.progressed)
        case _ if order := entry.intervention:
            return lines.OrderLine(**head, at=order.at, event=order.event, grant=order.grant)
    return None


def _step(event: RunEvent, seen: Observation, run: RunContext, head: dict[str, Any]) -> lines.StepLine:
    entry, step, verdict = event.entry, event.entry.step, event.entry.verdict
    upstream, pattern = _settings_behind(event, seen.intent)
    was_spared = step is not None and verdict.decision is Decision.REPLAN and not step.told
    is_backdated = head["order"] - seen.ended > _LATE and not verdict.halts
    return lines.StepLine(
        **head,
        at=seen.ended,
        intent=seen.intent,
        classification=replace(seen.classification, summary=""),
        sketch=sketch_of(seen, step),
        origin=run.origin.name.lower(),
        steps=event.steps,
        verdict=RecordedVerdict.of(verdict),
        number=step.number if step else 0,
        profile=run.profile,
        upstream=upstream,
        pattern=pattern,
        is_late=seen.intent.lane != WIRE and (was_spared or is_backdated),
        is_after_clearing=entry.lane in entry.cleared_lanes,
        is_plain_http=run.is_plain_http and run.origin is not Origin.STATED,
        watch=run.watch,
    )


def _answer(answer: ModelAnswer, entry: Entry, head: dict[str, Any]) -> lines.AnswerLine:
    conversation = entry.conversation
    degenerate = conversation.degenerate if conversation and answer.degenerate else 0
    own = own_verdict(answer, entry, exempt=not degenerate)
    return lines.AnswerLine(
        **head,
        at=entry.at,
        lane=entry.lane,
        spend=entry.spend or {},
        degenerate=degenerate,
        verdict=RecordedVerdict.of(own),
        opening=conversation.opening if conversation else b"",
        exchange=entry.rounds.latest if entry.rounds else None,
        counted=tuple(entry.counted),
    )


# Write an event in the replay format. A run has no known end, so each step is a line: a part of its run.

BODIES_OPENING = b'{"id":'

_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_LETTERS = str.maketrans("0123456789abcdef", "ghjklmnpqrstvwxz")


def encode_with_bodies(event: RunEvent, order: float) -> bytes:
    """Empty for an event that the format has no place for."""
    entry = event.entry
    if event.observation and event.content:
        steps, cleared = (
            [_step_with_bodies(event, event.observation, event.content)],
            tuple(entry.cleared_lanes),
        )
    else:
        is_lapse = entry.intervention is not None and entry.intervention.event is Event.LAPSE
        steps, cleared = [], tuple(entry.cleared_lanes) if entry.progressed and not is_lapse else ()
    lane, answer = (
        (entry.review.lane, entry.review.verdict) if entry.review and entry.doubt else (entry.lane, "")
    )
    if not (steps or cleared or answer):
        return b""
    part = msgspec.to_builtins(Part(PARTS_VERSION, event.started_at, order, lane, cleared, answer))
    line = json.dumps({"id": event.run_id, "steps": steps, "headway": part}, ensure_ascii=False, default=str)
    return line.encode("utf-8", "backslashreplace") + b"\n"  # Which is also JSON's escape for a surrogate.


def _step_with_bodies(event: RunEvent, seen: Observation, content: CapturedCall) -> dict[str, object]:
    call, result, run = content.call, content.result, content.run

    def stand_in(secret: str) -> str:
        """Equal for equal secrets within a run, and in letters, since the judge masks random ids."""
        return f"[redacted-{run.prints.of(secret).hex()[:6].translate(_LETTERS)}]"

    redactor, payload = run.redactor(call, stand_in), read_payload(result)
    add_header_secrets(redactor, result.headers)
    redactor.learn([*result.headers.values()])
    answer = _redacted_answer(redactor, payload)  # First, since the arguments may hold its secrets too.
    unread = result.unread_checksum
    if payload.is_binary:
        unread = unread or seen.result.hex()
    upstream, pattern = _settings_behind(event, seen.intent)
    circumstances = Circumstances(
        ended=seen.ended,
        settings=upstream,
        pattern=pattern,
        upstream=call.upstream,
        profile=run.profile,
        credential=call.credential and stand_in(call.credential),
        read_only=call.read_only,
        account=call.account and stand_in(call.account),
        fault=result.fault,
        unread=unread,
        outcome_hint=result.outcome_hint,
        progress_hint=result.progress_hint,
        watch=run.watch,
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
    if payload.is_binary:
        return ""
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
