"""Finds the message, codes and wait in a JSON error, however it is nested."""

from headway_detectors.classify.excerpts import LINE_LENGTH
from headway_detectors.classify.fields import JsonObject, envelope_fields
from headway_detectors.classify.reading import Complaint, Voice
from headway_detectors.classify.waits import field_wait

_MAX_PARTS = 12
_MAX_MEMBERS = 4
_MESSAGE_ROLES = ("error_message", "message", "detail", "title", "error", "errors", "result")
_LABEL_ROLES = ("error_code", "code", "type", "status")
_NESTING_ROLES = ("error", "errors", "detail", "more", "result", "data")
_NO_ERROR = frozenset({"", "0", "ok", "none", "null", "false", "success", "no error", "noerror"})
# JSON-RPC 2.0, section 5.1.
_RPC_STATUSES = {-32700: 400, -32600: 400, -32601: 400, -32602: 400, -32603: 500}


def holds_error(value: object) -> bool:
    """Whether an error field is filled in. A number there is a count or a measurement."""
    if isinstance(value, str):
        return value[:LINE_LENGTH].lower() not in _NO_ERROR
    if isinstance(value, dict):
        fields = envelope_fields(value)
        if "code" in fields and fields["code"] in (0, "0", "ok", 200):
            return False
        return bool(fields.get("code")) or any(
            item and not isinstance(item, int | float) for item in value.values()
        )
    return value is True or (isinstance(value, list) and bool(value) and isinstance(value[0], str | dict))


def stated_status(fields: JsonObject) -> int | None:
    for role in ("status_code", "status", "code", "error_code"):
        value = fields.get(role)
        if type(value) is str and len(value) == 3 and value.isascii() and value.isdigit():
            value = int(value)
        if type(value) is int and (400 <= value < 600 or value in _RPC_STATUSES):
            return _RPC_STATUSES.get(value, value)
    return None


def find_complaint(value: object, voice: Voice) -> Complaint:
    if isinstance(value, dict) and envelope_fields(value).get("trace"):
        voice = Voice.PROGRAM
    messages: list[str] = []
    labels: list[str] = []
    status = wait = None
    parts = [value]
    for part in parts:
        if isinstance(part, str):
            messages.append(part)
        elif isinstance(part, list) and len(parts) < _MAX_PARTS:
            parts += part[:_MAX_MEMBERS]
        elif isinstance(part, dict):
            fields = envelope_fields(part)
            messages += _strings(fields, _MESSAGE_ROLES)
            labels += _strings(fields, _LABEL_ROLES)
            status = status or stated_status(fields)
            wait = field_wait(fields) if wait is None else wait
            if len(parts) < _MAX_PARTS:
                parts += [
                    fields[role] for role in _NESTING_ROLES if isinstance(fields.get(role), dict | list)
                ]
    message, *others = messages or labels or [""]
    rest = " | ".join(text[:LINE_LENGTH] for text in labels + others)
    return Complaint(voice, message[: 2 * LINE_LENGTH], rest, status, wait)


def _strings(fields: JsonObject, roles: tuple[str, ...]) -> list[str]:
    return [value for role in roles if isinstance(value := fields.get(role), str) and value]
