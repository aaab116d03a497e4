"""Reads one response and says what became of the call. docs/reference.md lists the outcomes."""

from headway_detectors.classify.classifier import classify
from headway_detectors.classify.payload import Payload, read_payload
from headway_detectors.classify.redaction import redact
from headway_detectors.classify.rules import NO_RULES, ToolRules

__all__ = ["NO_RULES", "Payload", "ToolRules", "classify", "read_payload", "redact"]
