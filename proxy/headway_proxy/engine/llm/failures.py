"""Classify a model's answer. A failure is no step, and is judged only for a dead key and for hammering."""

from msgspec.structs import replace

from headway_detectors.calls import Cause, Classification, Outcome, Result, Transport
from headway_detectors.classify import NO_RULES, classify, read_payload
from headway_detectors.judging.commands import ProviderResult
from headway_detectors.state.run import RunState
from headway_detectors.verdict import ALLOW, Verdict
from headway_proxy.engine.llm.context import RequestContext
from headway_proxy.engine.plugin_threads import awaiting_plugins
from headway_proxy.engine.runs import RunService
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


def classify_completion(completion: Completion, context: RequestContext, now: float) -> Classification:
    if completion.ending is Ending.BROKEN:
        summary = "The stream stopped before its end."
        return Classification(completion.fault or _OK, Outcome.UPSTREAM, Cause.OUTAGE, summary=summary)
    if completion.ending is Ending.FAILED:
        result = Result(completion.error, 200, is_error=True)
        stated = classify(context.as_call(), result, read_payload(result), NO_RULES, now)
        if stated.failed and stated.outcome is not Outcome.RUNTIME:
            return stated
    return _BY_ENDING[completion.ending]


def has_been_failing(state: RunState, context: RequestContext) -> bool:
    if state.halts and any(halt.lane == _key_lane(context) for halt in state.halts):
        return True  # Its window may have been dropped since.
    return _key_lane(context) in state.lanes or context.match.pace_lane in state.lanes


async def judge_provider(
    run_service: RunService,
    context: RequestContext,
    failure: Result | None,
    classification: Classification,
    now: float,
) -> Verdict:
    """`failure` is None for an answer with a 2xx status, which may have failed all the same."""
    lane, run = _lane_for(context, failure, classification), context.run
    if lane is None:
        return ALLOW
    observation = await awaiting_plugins(run.observe, context.observer(lane), failure or Result(), now)
    result = ProviderResult(replace(observation, classification=classification), context.match.pace_lane)
    entry = (await run_service.execute(run.name, result, context.policy)).entry
    return entry.verdict if entry and classification.failed else ALLOW


def will_come_again(
    context: RequestContext, completion: Completion | None, failure: Result | None, reading: Classification
) -> bool:
    """Whether a request that got no answer leaves its step to its retry. Openings need not be retries."""
    if context.match.is_opening:
        return _lane_for(context, failure, reading) == context.match.pace_lane
    return completion is not None or failure is not None


def _lane_for(context: RequestContext, failure: Result | None, classification: Classification) -> str | None:
    if not classification.failed or classification.cause in (Cause.CREDENTIAL, Cause.CREDIT):
        return _key_lane(context)
    has_left = failure is None and classification.transport is Transport.TIMEOUT
    return context.match.pace_lane if classification.transient and not has_left else None


def _key_lane(context: RequestContext) -> str:
    return f"key {context.upstream}"
