"""How a model's own answer is classified."""

from headway_detectors.calls import Result
from headway_detectors.classify import NO_RULES, classify, read_payload
from headway_detectors.outcomes import Cause, Classification, Outcome, Transport
from headway_proxy.conversations.asking import Asking
from headway_proxy.protocols.llm.base import Completion, Ending

_OK = Transport.OK
_BY_ENDING = {
    Ending.FINISHED: Classification(_OK, Outcome.SUCCESS),
    Ending.EMPTY: Classification(_OK, Outcome.EMPTY, summary="The model said nothing."),
    Ending.CUT_OFF: Classification(
        _OK, Outcome.SUCCESS, truncated=True, summary="Cut off at the token limit."
    ),
    Ending.REFUSED: Classification(_OK, Outcome.REJECTED, Cause.OTHER, summary="The model refused."),
    Ending.FAILED: Classification(_OK, Outcome.UPSTREAM, Cause.OUTAGE, summary="The answer held an error."),
    Ending.DEGENERATE: Classification(
        _OK, Outcome.RUNTIME, Cause.OTHER, summary="One phrase, over and over."
    ),
}


def classify_completion(completion: Completion, asking: Asking, now: float) -> Classification:
    if completion.ending is Ending.BROKEN:
        summary = "The stream stopped before its end."
        return Classification(completion.fault or _OK, Outcome.UPSTREAM, Cause.OUTAGE, summary=summary)
    if completion.ending is Ending.FAILED:
        result = Result(completion.error, 200, is_error=True)
        stated = classify(asking.as_call(), result, read_payload(result), NO_RULES, now)
        if stated.failed and stated.outcome is not Outcome.RUNTIME:
            return stated
    return _BY_ENDING[completion.ending]
