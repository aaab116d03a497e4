"""The completion gate, and the report by which a stopped run can be salvaged."""

from collections.abc import Collection, Iterable, Sequence

from headway_detectors.calls import Outcome
from headway_detectors.state.halts import Status
from headway_detectors.state.ledger import HIDDEN_FAILURE, INCOMPLETE, Ledger, Requirement, Tally, worth_of
from headway_detectors.state.run import RunState
from headway_proxy.engine.evidence import names_the_tool

Item = dict[str, object]

_SHORTFALLS = {
    INCOMPLETE: "was cut short or not read in full",
    HIDDEN_FAILURE: "reported a failure inside a successful response",
    Outcome.PENDING: "was still pending",
}


def find_missing(
    state: RunState, required: Sequence[Requirement], detached: Collection[int] = ()
) -> list[Item]:
    """All that keeps the run from completing. `detached` are the steps whose jobs nobody waits for."""
    ledger, missing = state.ledger, list[Item]()
    if state.status in (Status.PAUSED, Status.STOPPED):
        why = state.halts[-1].verdict.detail if state.halts else ""
        missing.append({"kind": "halt", "detail": f"The run is {state.status}. {why}".strip()})
    missing += filter(None, (_shortfall(ledger, one) for one in dict.fromkeys(required)))
    for job in ledger.jobs.values():
        if job.step not in detached:
            detail = f"{job.tool} was pending at step {job.step}, and no later call found it finished."
            missing.append({"kind": "pending", "detail": detail, "tool": job.tool, "step": job.step})
    if ledger.replan:
        detail = f"No progress has followed the request to change course: {ledger.replan.text}"
        missing.append({"kind": "replan", "detail": detail})
    if ledger.note:
        detail = f"No progress has followed the note of the person who oversees this run: {ledger.note.text}"
        missing.append({"kind": "note", "detail": detail, "note": ledger.note.text})
    return missing


def describe_latest(ledger: Ledger) -> Item:
    added = ledger.idle_steps == 0 and any(tally.new for tally in _tallies(ledger))
    return {"added_anything": added, "calls_since_progress": ledger.idle_steps}


def describe_report(state: RunState, required: Sequence[Requirement]) -> Item:
    ledger = state.ledger
    answers = (
        tally for tally in ledger.results.values() if tally.classification.outcome is not Outcome.PENDING
    )
    return {
        "verdict": state.status,
        "reason": state.halts[-1].verdict.reason if state.halts else None,
        "learned": _described(answers),
        "failed": _described(ledger.failures.values()),
        "left_out": ledger.dropped,
        "missing": find_missing(state, required),
        "latest": describe_latest(ledger),
    }


def _tallies(ledger: Ledger) -> list[Tally]:
    return [*ledger.results.values(), *ledger.failures.values()]


def _shortfall(ledger: Ledger, requirement: Requirement) -> Item | None:
    found = dict(ledger.proofs.get(requirement.key, {}))
    # Tallies keep no arguments, but they do reach back to before the requirement was declared.
    of_the_tool = {
        worth_of(tally.classification): tally.last_step
        for tally in _tallies(ledger)
        if names_the_tool(requirement.tool, tally.tool)
    }
    if not requirement.arguments:
        found = of_the_tool | found
    if any(outcome in found for outcome in requirement.outcomes):
        return None
    accepted = " or ".join(requirement.outcomes)
    if found:
        worth = max(found, key=found.__getitem__)
        why, said = str(worth), f"its result at step {found[worth]} {_SHORTFALLS.get(worth, f'was {worth}')}"
    elif of_the_tool and requirement.key in ledger.declared_late:
        why = "unchecked"
        said = "the arguments of calls made before this was declared were not kept; call it again"
    else:
        why, said = "not-called", "no call has matched"
    return {
        "kind": "evidence",
        "detail": f"{requirement.tool} needs a whole result with outcome {accepted}, but {said}.",
        "tool": requirement.tool,
        "arguments": dict(requirement.arguments),
        "outcomes": requirement.outcomes,
        "why": why,
    }


def _described(tallies: Iterable[Tally]) -> list[Item]:
    return [
        {
            "tool": tally.tool,
            "outcome": tally.classification.outcome,
            "summary": tally.classification.summary,
            "incomplete": worth_of(tally.classification) == INCOMPLETE,
            "calls": tally.calls,
            "new": tally.new,
            "first_step": tally.first_step,
            "last_step": tally.last_step,
        }
        | ({"excerpt": tally.excerpt} if tally.excerpt else {})
        for tally in sorted(tallies, key=lambda tally: tally.first_step)
    ]
