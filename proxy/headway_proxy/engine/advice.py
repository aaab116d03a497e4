"""The words that a model is given. They never quote a call or a result, so neither gains authority."""

from headway_detectors.limits import Limits
from headway_detectors.outcomes import Classification, Transport
from headway_detectors.verdict import Verdict


def doubt_about(subject: str, classification: Classification, limits: Limits, *, flagged: bool | None) -> str:
    """`flagged` is the protocol's own error flag, which tells the model already."""
    if not limits.mark_failures:
        return ""
    if classification.failed and classification.transport is Transport.OK and not flagged:
        return f"{subject} reports a failure, so it is not evidence, not even that nothing was found."
    if classification.truncated or classification.partial:
        return f"{subject} is incomplete, so it is not evidence that anything is absent."
    return ""


def wrap_up_note(verdict: Verdict) -> str:
    return (
        f"{verdict.detail} The task has been stopped, and tools are off for this reply. Give your best answer"
        " from what you already have, and say plainly what is missing or was not checked."
    )
