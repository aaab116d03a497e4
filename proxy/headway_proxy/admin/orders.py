"""What an operator may send with an order, and the budgets that a resume can add to."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from headway_detectors.judging.budgets import check_run_time, check_steps, granted, spend_verdict
from headway_detectors.judging.commands import DEFAULT_POLICY, CallPolicy
from headway_detectors.limits import Budget
from headway_detectors.state.interventions import EXTRA_NEEDED, MOST_WAITING_NOTES, Grant
from headway_detectors.state.run import RunState
from headway_detectors.verdict import Verdict
from headway_proxy.config import Config, Policies, parse_duration

_LONGEST_NOTE = MOST_WAITING_NOTES // 2  # Bytes.
_MOST = 10**12  # Sums of these must stay within the stored integers.
_Count = Annotated[int, Meta(ge=0, le=_MOST)]
_Amount = Annotated[float, Meta(ge=0, le=_MOST)]


class Order(Struct, forbid_unknown_fields=True):
    cause: Annotated[
        str, Meta(max_length=500, description="Who gave the order and why. The agent is not told.")
    ] = ""
    id: Annotated[
        str, Meta(max_length=200, description="Any unique text. The same order with it is carried out once.")
    ] = ""
    if_revision: Annotated[
        int | None,
        Meta(description="The `revision` that was seen. After a later halt or order the answer is 409."),
    ] = None

    def fingerprint(self) -> bytes:
        """Empty without an id. The same id with other terms is another order."""
        terms = msgspec.json.encode(replace(self, if_revision=None))
        return hashlib.blake2s(terms, digest_size=12).digest() if self.id else b""


class Resume(Order):
    note: Annotated[str, Meta(description=f"Passed to the model. Up to {_LONGEST_NOTE} bytes of UTF-8.")] = ""
    extra_steps: Annotated[_Count, Meta(description="Added to each of the run's step budgets.")] = 0
    extra_tokens: Annotated[_Count, Meta(description="Added to each of its token budgets.")] = 0
    extra_cost: Annotated[_Amount, Meta(description="US dollars, added to each of its cost budgets.")] = 0.0
    extra_time: Annotated[
        _Amount | str,
        Meta(description="Seconds or a duration such as `10m`, from its time limit or from now if later."),
    ] = 0.0
    leave_alone: Annotated[
        bool | None,
        Meta(description="True stops judging the run for loops, false starts again. Budgets still count."),
    ] = None

    def __post_init__(self) -> None:
        if (size := len(self.note.encode())) > _LONGEST_NOTE:
            raise ValueError(f"note: it has {size} bytes; the most allowed is {_LONGEST_NOTE}")
        if isinstance(self.extra_time, str):
            try:
                self.extra_time = parse_duration(self.extra_time)
            except ValueError as error:
                raise ValueError(f"extra_time: {error}") from None

    def grant(self, so_far: Grant, deadline: float) -> Grant | None:
        """`deadline` is the age of the run from which extra time counts."""
        run_time = deadline + float(self.extra_time) if self.extra_time else 0.0
        left_alone = so_far.left_alone if self.leave_alone is None else self.leave_alone
        grant = Grant(self.extra_steps, self.extra_tokens, self.extra_cost, run_time, left_alone)
        return None if grant == Grant(left_alone=so_far.left_alone) else grant


class Budgets:
    """Tells what a run's budgets are and which are spent, so that nobody resumes it in vain."""

    def __init__(self, config: Config) -> None:
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config, self._policies = config, Policies(config)

    def spent(self, run_id: str, state: RunState, now: float, unmet: Sequence[Verdict] = ()) -> list[Verdict]:
        """One verdict for each kind. `unmet` holds halts that were lifted with nothing added."""
        verdicts = [*(halt.verdict for halt in state.halts), *unmet, *self._checks(run_id, state, now)]
        return list(
            {one.reason: one for one in verdicts if one.halts and one.reason in EXTRA_NEEDED}.values()
        )

    def in_force(self, run_id: str, state: RunState) -> list[Budget]:
        """Those of the run, and of the upstreams and tools that it has called lately, with what was added."""
        calls = {(step.upstream, step.tool) for lane in state.lanes.values() for step in lane.steps}
        calls |= {(step.upstream, step.tool) for _, step in state.operator.cleared_steps}
        calls |= {(upstream, "") for upstream in ("", *state.spend)}
        policies = (self._policy(run_id, state, *call) for call in sorted(calls))
        return list({one.counter: one for policy in policies for one in policy.limits.budgets}.values())

    def deadline(self, run_id: str, state: RunState, now: float) -> float:
        """The age from which extra time counts: the run's limit, or its present age if that is more."""
        policy = self._policy(run_id, state, "")
        limits = [budget.max_run_time or 0.0 for budget in policy.limits.budgets]
        return max(_age(state, now), state.operator.grant.run_time, *limits)

    def _checks(self, run_id: str, state: RunState, now: float) -> Iterator[Verdict]:
        """The steps of one upstream or tool are counted in the store, so only a halt tells of those."""
        for budget in self._policy(run_id, state, "").limits.budgets:
            yield check_steps(budget, state.steps)
            yield check_run_time(budget, _age(state, now))
        for upstream in state.spend:
            yield spend_verdict(state, upstream, self._policy(run_id, state, upstream))

    def _policy(self, run_id: str, state: RunState, upstream: str, tool: str = "") -> CallPolicy:
        """With no budgets if the run has none, or if its client may have picked a profile by header."""
        profile = self._config.profile_for(run_id, None)
        may_have_picked = profile is None and any(not one.runs for one in self._config.profiles.values())
        if may_have_picked or run_id.startswith("caller-"):
            return DEFAULT_POLICY
        names = [tool.removeprefix(f"{upstream} ")] if tool else []
        return granted(state, self._policies.for_call(profile, upstream, names))


def _age(state: RunState, now: float) -> float:
    return 0.0 if state.started_at is None else now - state.started_at
