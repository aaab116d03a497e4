"""All that a plug-in needs to import. See docs/extending.md."""

from headway_detectors.calls import Call, Result
from headway_detectors.classify import Payload
from headway_detectors.outcomes import Cause, Classification, Outcome
from headway_detectors.plugins.plugin import Answer, Plugin
from headway_detectors.signals.base import Level, Reach, Signal, Window
from headway_detectors.state.steps import Grade, Step

__all__ = [
    "Answer",
    "Call",
    "Cause",
    "Classification",
    "Grade",
    "Level",
    "Outcome",
    "Payload",
    "Plugin",
    "Reach",
    "Result",
    "Signal",
    "Step",
    "Window",
]
