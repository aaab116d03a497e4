"""The one line about a result that may be stored: its shape, or a failure's message without secrets."""

import re

from headway_detectors.classify.excerpts import LINE_LENGTH, first_line
from headway_detectors.classify.payload import Payload
from headway_detectors.classify.redaction import REDACTED, redact

_SUMMARY_LENGTH = 120
_SHORTEST_SECRET = 4
_CREDENTIAL_SEPARATOR = re.compile(r"[\s;,=:\"]+")
_SCHEMES = frozenset({"bearer", "basic", "token", "authorization"})
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def shape_of(payload: Payload) -> str:
    data = payload.data
    if isinstance(data, dict):
        return "object with 1 field" if len(data) == 1 else f"object with {len(data)} fields"
    if isinstance(data, list):
        return "list of 1 item" if len(data) == 1 else f"list of {len(data)} items"
    if payload.binary is not None:
        return f"binary, {len(payload.binary)} bytes"
    if not payload.text or payload.text.isspace():
        return "blank"
    lines = payload.text.count("\n") + (not payload.text.endswith("\n"))
    return "1 line" if lines == 1 else f"{lines} lines"


def failure_summary(message: str, credential: str | None) -> str:
    line = first_line(message)
    if len(line) >= LINE_LENGTH:
        # The cut may have left half a secret that no pattern would know.
        line = line.rpartition(" ")[0]
    for part in sorted(_CREDENTIAL_SEPARATOR.split(credential or ""), key=len, reverse=True):
        if len(part) >= _SHORTEST_SECRET and part.lower() not in _SCHEMES:
            line = line.replace(part, REDACTED)
    line = redact(_UNPRINTABLE.sub(" ", line[: 2 * LINE_LENGTH]))
    return line if len(line) <= _SUMMARY_LENGTH else line[: _SUMMARY_LENGTH - 3] + "..."
