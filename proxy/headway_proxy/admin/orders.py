"""What an operator may send with an order, and the budgets that a resume can add to."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from headway_detectors.judging.budgets import check_run_time, check_steps, spend_verdict
from headway_detectors.judging.commands import CallPolicy
from headway_detectors.limits import Budget, Limits
from headway_detectors.state.interventions import EXTRA_NEEDED, MOST_WAITING_NOTES, Grant
from headway_detectors.state.run import RunState
from headway_detectors.verdict import Scope, Verdict
from headway_proxy.config import parse_duration

_LONGEST_NOTE = MOST_WAITING_NOTES // 2  # Bytes.
_MOST = 10**12  # Sums of these must stay within the stored integers.
_Count = Annotated[int, Meta(ge=0, le=_MOST)]
_Amount = Annotated[float, Meta(ge=0, le=_MOST)]
OrderId = Annotated[
    str, Meta(max_length=200, description="Any unique text. The same order with it is carried out once.")
]


def fingerprint_of(terms: object) -> bytes:
    return hashlib.blake2s(msgspec.json.encode(terms), digest_size=12).digest()


class Order(Struct, forbid_unknown_fields=True):
    cause: Annotated[
        str, Meta(max_length=500, description="Who gave the order and why. The agent is not told.")
    ] = ""
    id: OrderId = ""
    if_revision: Annotated[
        int | None,
        Meta(description="The `revision` that was seen. After a later halt or order the answer is 409."),
    ] = None

    def fingerprint(self) -> bytes:
        """Empty without an id. The same id with other terms is another order."""
        return fingerprint_of(replace(self, if_revision=None)) if self.id else b""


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


def budgets_of(state: RunState) -> list[Budget]:
    """With what resumes have added, and the run's own first."""
    budgets = map(state.operator.grant.raising, state.operator.budgets)
    return sorted(budgets, key=lambda one: one.scope is not Scope.RUN)


def spent_budgets(state: RunState, now: float, unmet: Sequence[Verdict] = ()) -> list[Verdict]:
    """One verdict for each kind. `unmet` holds halts that were lifted with nothing added."""
    verdicts = [*(halt.verdict for halt in state.halts), *unmet, *_checks(state, now)]
    return list({one.reason: one for one in verdicts if one.halts and one.reason in EXTRA_NEEDED}.values())


def deadline(state: RunState, now: float) -> float:
    """The age from which extra time counts: the run's limit, or its present age if that is more."""
    limits = [one.max_run_time or 0.0 for one in budgets_of(state) if one.scope is Scope.RUN]
    return max(_age(state, now), state.operator.grant.run_time, *limits)


def _checks(state: RunState, now: float) -> Iterator[Verdict]:
    """The steps of one upstream or tool are counted in the store, so only a halt tells of those."""
    for budget in budgets_of(state):
        if budget.scope is Scope.RUN:
            yield check_steps(budget, state.steps)
            yield check_run_time(budget, _age(state, now))
        policy = CallPolicy(limits=Limits(budgets=(budget,)))
        yield spend_verdict(state, budget.counter.removeprefix("upstream:"), policy)


def _age(state: RunState, now: float) -> float:
    return 0.0 if state.started_at is None else now - state.started_at
