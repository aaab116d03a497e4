"""All that a plug-in needs to import. See docs/python.md."""

from headway_detectors.calls import Call, Cause, Classification, Outcome, Result
from headway_detectors.classify import Payload
from headway_detectors.grading.signals import Level, Reach, Signal, Window
from headway_detectors.plugins.hooks import Answer, Plugin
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
