"""What an agent may ask and say about its own run. None of it lifts a halt."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from headway_detectors.reported import judge_milestone
from headway_detectors.state.evidence import Requirement
from headway_detectors.state.ledger import MOST_DECLARED, Receipt
from headway_detectors.state.oversight import Intervention
from headway_detectors.state.run import Entry, RunState
from headway_detectors.state.states import Event, Status
from headway_detectors.steering import latest_verdict, steer
from headway_detectors.verdict import SEVERITY
from headway_proxy.agent_api import bodies
from headway_proxy.agent_api.bodies import RequestError
from headway_proxy.agent_api.gate import Item, describe_latest, describe_report, find_missing
from headway_proxy.agent_api.steps import StepJudge, advice_in
from headway_proxy.config import Mode
from headway_proxy.decision_headers import call_headers, classification_headers, header_text, verdict_headers
from headway_proxy.engine.context import RunContext
from headway_proxy.messages import HeaderList, Reply
from headway_proxy.problems import json_reply, problem_reply
from headway_proxy.reports import describe_run
from headway_proxy.services import Services
from headway_proxy.stores.base import StoreError

_DISBELIEVED = (
    "The window was not reset: many reports in a row have followed calls that brought nothing new."
    " Reports count again after a call that does."
)


class RunActions:
    def __init__(self, services: Services) -> None:
        self._config, self._clock = services.config, services.clock
        self._referee, self._runs = services.engine.referee, services.engine.runs

    async def report(self, run: RunContext) -> Reply:
        return json_reply(self._describe(run, await self._known(run)))

    async def progress(self, run: RunContext, body: dict[str, Any]) -> Reply:
        asked, now = bodies.parse(body, bodies.Progress), self._clock()
        name = b"" if asked.milestone is None else run.prints.of(f"milestone\0{asked.milestone}")
        await self._referee.read(run.name, now)
        await self._declare(run, asked.evidence or (), now)
        entry = await self._referee.commit(run.name, lambda state: judge_milestone(state, name, now))
        said = {"reset": True} if entry else {"reset": False, "warning": _DISBELIEVED}
        return json_reply(self._describe(run, await self._known(run)) | said)

    async def steps(self, run: RunContext, body: dict[str, Any]) -> Reply:
        steps = bodies.parse_steps(body)
        answers = await StepJudge(self._referee, run, self._config.inspect_limit).judge(steps, self._clock())
        receipts = [receipt for receipt, _ in answers]
        # A halt of one tool must not be hidden by a later call to another.
        halted = (one for one in reversed(receipts) if one.verdict.halts)
        deciding = max(halted, key=lambda one: SEVERITY[one.verdict.decision], default=receipts[-1])
        deciding = replace(deciding, note=next((one.note for one in receipts if one.note), ""))
        observing = _mode_of(run) is not Mode.ENFORCE
        headers = [
            *verdict_headers(deciding.verdict),
            *classification_headers(deciding.classification),
            *call_headers(run.own_id, deciding.tool, deciding.number, observing=observing),
        ]
        if not observing and (advice := advice_in(deciding)):
            headers.append(("Headway-Advice", header_text(advice)))
        if deciding.verdict.until is not None and not observing:
            headers.append(("Retry-After", str(max(math.ceil(deciding.verdict.until - self._clock()), 1))))
        if all(resent for _, resent in answers):
            headers.append(("Headway-Resent", "true"))
        each = [{"id": step.id} | _answer(one, observing) for step, one in zip(steps, receipts, strict=True)]
        answer = {"run": run.own_id, "mode": _mode_of(run), **_answer(deciding, observing), "steps": each}
        return _with_headers(json_reply(answer), headers)

    async def complete(self, run: RunContext, body: dict[str, Any]) -> Reply:
        asked, now = bodies.parse(body, bodies.Completion), self._clock()
        state = await self._known(run)
        await self._declare(run, asked.evidence or (), now)
        missing: list[Item] = []

        def propose(latest: RunState) -> Entry | None:
            nonlocal state, missing
            state, missing = latest, find_missing(latest, self._required(run, latest), asked.detached or ())
            if missing:
                # The answer quotes a person's note, which is thereby passed on.
                has_note = latest.ledger.note and latest.oversight.note_for_wire
                return Entry(now, latest.verdict, advised=True) if has_note else None
            if latest.status is Status.COMPLETED:
                return None
            entry = steer(latest, Intervention(now, Event.COMPLETE, "The run passed the completion gate."))
            return replace(entry, verdict=latest_verdict(latest.halts), detached=tuple(latest.ledger.jobs))

        await self._referee.commit(run.name, propose)
        latest_calls = describe_latest(state.ledger)
        if not missing:
            return json_reply(self._describe(run, state) | {"missing": [], "latest": latest_calls})
        return problem_reply(
            409,
            "incomplete",
            " ".join(["The run is not complete.", *(str(item["detail"]) for item in missing)]),
            proxy_error="proxy_internal_response",
            headers=[("Cache-Control", "no-store")],
            members={
                "run": run.own_id,
                "mode": _mode_of(run),
                "state": state.status,
                "missing": missing,
                "latest": latest_calls,
            },
        )

    async def _known(self, run: RunContext) -> RunState:
        state = await self._referee.read(run.name, self._clock())
        if state is None:
            raise RequestError(
                "No call has come with this run id, or the run has expired.", 404, "unknown-run"
            )
        return state

    async def _declare(self, run: RunContext, evidence: Sequence[bodies.Declared], now: float) -> None:
        """Declarations only ever add, so an agent cannot talk its way out of one."""
        wanted = dict.fromkeys(one.requirement() for one in evidence)

        def propose(state: RunState) -> Entry | None:
            added = tuple(one for one in wanted if one not in state.ledger.declared)
            if len(added) + len(state.ledger.declared) > MOST_DECLARED:
                raise RequestError(f"A run can have {MOST_DECLARED} declared pieces of evidence at most.")
            return Entry(now, state.verdict, declared=added) if added else None

        if wanted and not await self._referee.commit(run.name, propose) and propose(await self._known(run)):
            raise StoreError("the evidence was not recorded")

    def _required(self, run: RunContext, state: RunState) -> list[Requirement]:
        return [*run.evidence, *self._runs.evidence_for(state.ledger.profile), *state.ledger.declared]

    def _describe(self, run: RunContext, state: RunState) -> dict[str, object]:
        return describe_run(run.own_id, state) | {
            "mode": _mode_of(run),
            "report": describe_report(state, self._required(run, state)),
        }


def _mode_of(run: RunContext) -> Mode:
    return run.policy("", []).mode


def _answer(receipt: Receipt, observing: bool) -> dict[str, object]:
    verdict = receipt.verdict
    return {
        "step": receipt.number,
        "tool": receipt.tool,
        "outcome": receipt.classification.outcome,
        "decision": verdict.decision,
        "reason": verdict.reason or None,
        "detail": verdict.detail or None,
        "advice": None if observing else advice_in(receipt) or None,
        "scope": verdict.scope,
        "until": verdict.until,
    }


def _with_headers(reply: Reply, headers: HeaderList) -> Reply:
    return replace(reply, headers=list(dict([*reply.headers, *headers]).items()))
