"""The judge: it decides whether a run is making headway. It does no I/O, and takes time as an argument.

The names here judge a run in the agent's own process; see docs/python.md. They are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headway_detectors.calls import Cause, Classification, Outcome, Result, ToolEvent, Transport
    from headway_detectors.classify import ToolRules
    from headway_detectors.features.embedding import load_embedder
    from headway_detectors.judging.local_run import JudgedStep
    from headway_detectors.library.guard import Guard
    from headway_detectors.library.tool_calls import HaltedError, ToolCall
    from headway_detectors.limits import Budget, Limits, Sensitivity
    from headway_detectors.state.steps import Grade
    from headway_detectors.verdict import Decision, Reason, Scope, Verdict

__all__ = [
    "Budget",
    "Cause",
    "Classification",
    "Decision",
    "Grade",
    "Guard",
    "HaltedError",
    "JudgedStep",
    "Limits",
    "Outcome",
    "Reason",
    "Result",
    "Scope",
    "Sensitivity",
    "ToolCall",
    "ToolEvent",
    "ToolRules",
    "Transport",
    "Verdict",
    "load_embedder",
]

_HOMES = {
    "Budget": "limits",
    "Cause": "calls",
    "Classification": "calls",
    "Decision": "verdict",
    "Grade": "state.steps",
    "Guard": "library.guard",
    "HaltedError": "library.tool_calls",
    "JudgedStep": "judging.local_run",
    "Limits": "limits",
    "Outcome": "calls",
    "Reason": "verdict",
    "Result": "calls",
    "Scope": "verdict",
    "Sensitivity": "limits",
    "ToolCall": "library.tool_calls",
    "ToolEvent": "calls",
    "ToolRules": "classify",
    "Transport": "calls",
    "Verdict": "verdict",
    "load_embedder": "features.embedding",
}

if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
