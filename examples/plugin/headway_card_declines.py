"""A domain rule: two declined payments in a row halt the tool, since more tries can get a card blocked.

The gateway reports a decline inside a 200, as `{"response_code": "51"}`, which no general rule can read.
"""

from itertools import takewhile

from headway_detectors.plugins import (
    Answer,
    Cause,
    Classification,
    Level,
    Outcome,
    Plugin,
    Reach,
    Signal,
    Step,
    Window,
)

DECLINES = ("05", "41", "43", "51", "54")  # ISO 8583 response codes.
MOST_DECLINES = 2


def read_decline(answer: Answer) -> Classification | None:
    body = answer.payload.data
    if not isinstance(body, dict) or body.get("response_code") not in DECLINES:
        return None
    transport = answer.classification.transport
    return Classification(transport, Outcome.REJECTED, Cause.RESOURCE, summary="card declined")


def is_decline(step: Step) -> bool:
    return step.classification.outcome is Outcome.REJECTED and step.classification.cause is Cause.RESOURCE


def detect_declines(window: Window) -> Signal | None:
    if "charge" not in window.step.tool or not is_decline(window.step):
        return None
    charges = (step for step in reversed(window.steps) if step.same_tool(window.step))
    declines = list(takewhile(is_decline, charges))[::-1]
    return Signal(
        reason="card-declined",
        level=Level.HALT if len(declines) >= MOST_DECLINES else Level.TELL,
        detail=f"Payments declined in a row: {len(declines)}.",
        advice="Another amount will not help. Ask the customer for another way to pay.",
        evidence=declines,
        reach=Reach.TOOL,
    )


plugin = Plugin(classifier=read_decline, detector=detect_declines)
