"""A run as its agent and its operators see it."""

from headway_detectors.run import RunState
from headway_detectors.spend import total
from headway_detectors.steps import Step
from headway_detectors.verdict import Verdict


def describe_run(run_id: str, state: RunState) -> dict[str, object]:
    spend = total(state.spend)
    return {
        "run": run_id,
        "state": state.status,
        "steps": state.steps,
        "calls": state.wire_steps + spend.calls,
        "spend": {
            "input_tokens": spend.input_tokens,
            "output_tokens": spend.output_tokens,
            "tokens": spend.tokens,
            "cost": round(spend.cost, 6),
            "unpriced_models": spend.unpriced,
            "calls_without_usage": spend.unmetered,
        },
        "started_at": state.started_at,
        "progress_at": state.progress_at,
        **_describe_verdict(state.verdict),
        "halts": [_describe_verdict(halt.verdict) for halt in state.halts],
        "window": [_describe_step(name, step) for name, lane in state.lanes.items() for step in lane.steps],
    }


def _describe_verdict(verdict: Verdict) -> dict[str, object]:
    return {
        "decision": verdict.decision,
        "reason": verdict.reason or None,
        "detail": verdict.detail or None,
        "evidence": verdict.evidence,
        "scope": verdict.scope,
        "until": verdict.until,
    }


def _describe_step(lane: str, step: Step) -> dict[str, object]:
    return {
        "lane": lane,
        "step": step.number,
        "tool": step.tool,
        "transport": step.classification.transport,
        "outcome": step.classification.outcome,
        "grade": step.grade,
        "seconds": round(step.ended - step.started, 3),
        "summary": step.classification.summary,
    }
