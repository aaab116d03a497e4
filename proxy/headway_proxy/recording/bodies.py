"""Write an event in the replay format. A run has no known end, so each step is a line: a part of its run."""

import json

import msgspec

from headway_detectors.classify import read_payload
from headway_detectors.state.states import Event
from headway_proxy.engine.context import Sighting
from headway_proxy.events.record import RunEvent
from headway_proxy.recording.observations import settings_behind
from headway_proxy.recording.scrubbing import Scrubber, is_secret_header
from headway_proxy.replay.reading import PARTS_VERSION, Circumstances, Part

OPENING = b'{"id":'


def encode(event: RunEvent, order: float) -> bytes:
    """Empty for an event that the format has no place for."""
    entry, seen = event.entry, event.observation
    if isinstance(seen, Sighting):
        steps, cleared = [_step(seen)] if entry.step_id else [], tuple(entry.cleared_lanes)
    else:
        is_lapse = entry.intervention is not None and entry.intervention.event is Event.LAPSE
        steps, cleared = [], tuple(entry.cleared_lanes) if entry.progressed and not is_lapse else ()
    if not (steps or cleared):
        return b""
    part = msgspec.to_builtins(Part(PARTS_VERSION, event.started_at, order, entry.lane, cleared))
    line = json.dumps({"id": event.run_id, "steps": steps, "headway": part}, ensure_ascii=False, default=str)
    return line.encode("utf-8", "backslashreplace") + b"\n"  # Which is also JSON's escape for a surrogate.


def _step(seen: Sighting) -> dict[str, object]:
    call, result, prints = seen.call, seen.answer, seen.run.prints
    scrubber, payload = Scrubber(call.credential, prints), read_payload(result)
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
        credential=call.credential and scrubber.stand_in(call.credential),
        read_only=call.read_only,
        account=call.account and scrubber.stand_in(call.account),
        fault=result.fault,
        unread=unread,
        outcome_hint=result.outcome_hint,
        progress_hint=result.progress_hint,
    )
    return {
        "tool": call.tool,
        "args": scrubber.value(call.arguments),
        "result": scrubber.text(payload.text),
        "status": result.status,
        "headers": {
            name: scrubber.text(value) for name, value in result.headers.items() if not is_secret_header(name)
        },
        "is_error": result.is_error,
        "at": seen.intent.started,
        "headway": msgspec.to_builtins(circumstances),
    }
