"""Caps on spend that hold under races: a call reserves its likely cost, and settles at its real one."""

import asyncio
import re
import secrets
import weakref
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.observation import Intent
from headway_detectors.judging.budgets import check_spend, granted, spent_against
from headway_detectors.judging.commands import Admit, CallPolicy, QuotaRenewed, Start
from headway_detectors.limits import Budget, Quota
from headway_detectors.state.run import RunState
from headway_detectors.state.spend import Spend
from headway_detectors.verdict import ALLOW, Reason, Verdict, most_severe
from headway_proxy.config.model import Runs
from headway_proxy.engine.accounts import Accounts
from headway_proxy.engine.context import RunContext, RunFinder
from headway_proxy.engine.llm.metering import BilledCall
from headway_proxy.engine.quotas import QuotaAccount, Quotas, QuotaUse
from headway_proxy.engine.runs import RunService
from headway_proxy.protocols.identity import Origin, find_credential
from headway_proxy.stores.accounts import HOP_LENGTH, LEASE, NOTHING, AccountChange, Amount, Balance
from headway_proxy.stores.base import Clock
from headway_proxy.stores.cache import Lru

_RENEW_EVERY = LEASE / 3
_MOST_MODELS = _MOST_RUNS = 1024
_FADING = 0.95  # Of a dear call's weight in what is typical, with each later call.
# Multiples of what is typical. Cheap answers come first, so the first few say little of those in flight.
_MARGIN, _FIRST_MARGIN = 2, 8
_FOR_NO_RUN_ID = " Calls that state no run id share this budget."
_HOP = re.compile(rf"headway-([0-9a-f]{{{HOP_LENGTH}}})")  # In Via.
_KEY_ENDING = re.compile(r"\S{16}([A-Za-z0-9_-]{4})$")  # As providers show a key, unless it is short.


class _Cap(Struct, frozen=True):
    """One account that a call draws on."""

    key: str
    change: AccountChange
    budget: Budget | None = None
    quota: QuotaAccount | None = None
    mirrors_the_run: bool = False  # The run's state has the total, so it is set and never added to.


class _Typical(Struct, frozen=True):
    amount: Amount
    request_size: int
    answers: int


class Caps:
    def __init__(
        self, run_service: RunService, accounts: Accounts, quotas: Quotas, clock: Clock, runs: Runs
    ) -> None:
        self.run_service, self.accounts, self.quotas = run_service, accounts, quotas
        self.hop = secrets.token_hex(HOP_LENGTH)[:HOP_LENGTH]  # Names this process in Via and in accounts.
        self._clock, self._idle_expiry = clock, runs.idle_expiry
        # For while the store is down.
        self._last_seen: Lru[str, RunState] = Lru(min(_MOST_RUNS, runs.max_in_memory))
        self._typical: Lru[str, _Typical] = Lru(_MOST_MODELS)
        self._tasks: set[asyncio.Task[None]] = set()

    async def reserve(
        self, call: BilledCall, runs: RunFinder, state: RunState | None, dearest: Spend, intent: Intent | None
    ) -> "SpendReservation":
        """It waits if calls in flight have taken the room. `dearest` is what such a call could cost.

        With an `intent`, a refusal is recorded, and a halt that came during the wait refuses the call too.
        `state` is None if the store is down. The caps then hold as far as this process knows them.
        """
        run, policy, most = call.run, call.policy, _amount_of(dearest)
        if state and state.started_at is None and run.origin is not Origin.CALLER and _budgets_of(policy):
            state = (await self.run_service.execute(run.name, Start(call.started))).state
        if state and _budgets_of(policy):
            self._last_seen.put(run.name, state)
        known, typical = state or self._last_seen.get(run.name) or RunState(), self._typical.get(call.tool)
        # A model that looks local may be a gateway's, which only an answer shows.
        is_free = not (most.nanodollars or (typical and typical.amount.nanodollars))
        caps = await self._caps_of(call, runs, known, is_free=is_free)
        with SpendReservation(self, call, caps, known) as reserved:
            reserved.verdict, has_waited = await reserved.take(partial(self._likely, call, known, most))
            if has_waited:
                reserved.call = replace(call, started=(now := self._clock()))
                if any(cap.quota and cap.quota.ends <= now for cap in caps):
                    await reserved.release()
                    return await self.reserve(reserved.call, runs, state, dearest, intent)
            if intent and policy.enforce:
                await self._admit(reserved, intent, has_waited=has_waited, is_free=is_free)
        if reserved.is_refused:
            await reserved.release()
        return reserved

    async def charge(self, call: BilledCall, runs: RunFinder, spend: Spend, state: RunState | None) -> None:
        """For spend that no call had reserved."""
        known = state or RunState()
        await SpendReservation(self, call, await self._caps_of(call, runs, known), known).settle(spend, state)

    async def move_from_caller(self, caller: RunContext, policy: CallPolicy, spend: Spend) -> None:
        """An opening request is its caller's, until its conversation goes on and has a budget of its own."""
        for budget in _budgets_of(policy):
            change = AccountChange(lifetime=self._idle_expiry, charge=-_amount_of(spend))
            await self.accounts.update(_callers_key(caller, budget), change)

    def learn(self, call: BilledCall, spent: Amount) -> None:
        if spent != NOTHING:
            known = self._typical.get(call.tool)
            amount = spent.at_least(_scaled(known.amount, _FADING)) if known else spent
            answers = known.answers + 1 if known else 1
            self._typical.put(call.tool, _Typical(amount, len(call.request.body.data), answers))

    def forget_costs(self) -> None:
        self._typical = Lru(_MOST_MODELS)

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.accounts.close()

    async def _admit(
        self, reserved: "SpendReservation", intent: Intent, *, has_waited: bool, is_free: bool
    ) -> None:
        name, policy = reserved.call.run.name, reserved.call.policy
        service, spending = self.run_service, reserved.verdict
        if has_waited:
            intent = replace(intent, started=reserved.call.started)
            reserved.state = await service.read(name, intent.started) or reserved.state
        if spending.halts or (has_waited and (reserved.state.halts or policy.limits.budgets)):
            done = await service.execute(name, Admit(intent, spending=spending), policy)
            reserved.verdict, reserved.state = (
                done.proposed.verdict if done.proposed else spending,
                done.state,
            )
        is_paused = any(halt.verdict.reason == Reason.QUOTA for halt in reserved.state.halts)
        # That a free call passes says nothing of a cap on cost.
        is_telling = not (is_free and any(quota.max_cost for quota in policy.quotas))
        if is_paused and is_telling and not reserved.verdict.halts:
            renewed = QuotaRenewed(intent.started, intent.upstream)
            reserved.state = (await service.execute(name, renewed)).state

    def _likely(self, call: BilledCall, state: RunState, most: Amount) -> Amount:
        """Until a model's first answer nothing is typical. Reserving too much only makes others wait."""
        so_far = state.spend.get(call.request.upstream)
        mean = _scaled(_amount_of(so_far), 1 / so_far.calls) if so_far and so_far.calls else NOTHING
        if (typical := self._typical.get(call.tool)) is None:
            return most.at_least(mean)
        growth = max(len(call.request.body.data) / max(typical.request_size, 1), 1)
        grown = _scaled(typical.amount, growth * (_MARGIN + _FIRST_MARGIN / typical.answers))
        bounded = Amount(min(grown.nanodollars, most.nanodollars), min(grown.tokens, most.tokens))
        return typical.amount.at_least(bounded).at_least(mean)

    async def _caps_of(
        self, call: BilledCall, runs: RunFinder, state: RunState, *, is_free: bool = False
    ) -> list[_Cap]:
        """Those that fewest share come first, so a call that waits holds no room in a wider one."""
        run, caps = call.run, []
        for budget in reversed(_budgets_of(granted(state, call.policy))):
            limit = Amount.of(budget.max_cost, budget.max_tokens)
            if run.origin is Origin.CALLER:
                change = AccountChange(lifetime=self._idle_expiry, limit=limit)
                caps.append(_Cap(_callers_key(run, budget), change, budget))
            else:
                floor = _amount_of(spent_against(budget, state, call.request.upstream))
                key = f"run\0{run.name}\0{state.started_at}\0{budget.counter}"
                caps.append(
                    _Cap(key, AccountChange(lifetime=2 * LEASE, floor=floor, limit=limit), budget, None, True)
                )
        for quota in call.policy.quotas:
            account = QuotaAccount.of(quota, await _owner_under(quota, call, runs), call.started)
            limit = Amount.of(None if is_free else quota.max_cost, quota.max_tokens)
            floor, lifetime = self.accounts.last_spent(account.key), account.lifetime_at(call.started)
            caps.append(
                _Cap(account.key, AccountChange(lifetime=lifetime, floor=floor, limit=limit), None, account)
            )
        return caps


class SpendReservation:
    """One call's reservations. They lapse if it is dropped unsettled, as they do if its process dies.

    As a context manager, it is released if the block fails or is cancelled.
    """

    def __init__(self, owner: Caps, call: BilledCall, caps: Sequence[_Cap], state: RunState) -> None:
        self.call, self.verdict, self.state = call, ALLOW, state
        self._owner, self._caps, self._holder = owner, caps, (owner.hop + secrets.token_hex(6)).encode()
        self._held: list[_Cap] = []
        self._amount = NOTHING
        self._renewing = asyncio.Lock()  # So that a renewal cannot overtake the settlement.
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self._owner.in_background(self.release())

    @property
    def is_refused(self) -> bool:
        return self.verdict.halts and self.call.policy.enforce

    async def take(self, likely: Callable[[], Amount]) -> tuple[Verdict, bool]:
        """The verdict on the accounts, and whether it waited. What is `likely` may be learnt meanwhile."""
        hops = " ".join(_HOP.findall(",".join(self.call.request.headers.getall("Via", ())))).encode()

        def next_try(change: AccountChange) -> AccountChange:
            self._amount, limit = likely(), change.limit if self.call.policy.enforce else NOTHING
            return replace(change, holder=self._holder, reserve=self._amount, limit=limit, earlier_hops=hops)

        verdicts, has_waited = [], False
        self._renew_later()
        for cap in self._caps:
            try:
                balance, waited = await self._owner.accounts.reserve(cap.key, partial(next_try, cap.change))
            finally:
                self._held.append(cap)  # If it was cancelled, the store may have reserved it all the same.
            if balance.is_held_earlier:
                self._caps = [other for other in self._caps if other is not cap]
                self._held.pop()
            has_waited |= waited
            verdicts.append(_verdict_on(cap, balance))
            if not balance.has_room:
                await self._note(cap, balance)
                break
        return most_severe(verdicts), has_waited

    async def settle(self, spend: Spend, state: RunState | None) -> None:
        """`state` is the run's with this spend, unless that could not be recorded."""
        amount, upstream = _amount_of(spend), self.call.request.upstream
        self._owner.learn(self.call, amount)
        changes = []
        for cap in self._caps:
            change = replace(cap.change, charge=amount)
            if cap.mirrors_the_run and cap.budget and state:
                change = replace(cap.change, floor=_amount_of(spent_against(cap.budget, state, upstream)))
            changes.append((cap, change))
        for cap, balance in zip(self._caps, await self._end(changes), strict=True):
            if amount != NOTHING:
                await self._note(cap, balance)

    async def release(self) -> None:
        await self._end([(cap, cap.change) for cap in self._held])

    async def _end(self, changes: Sequence[tuple[_Cap, AccountChange]]) -> list[Balance]:
        if self._timer:
            self._timer.cancel()
        self._held, update = [], self._owner.accounts.update
        async with self._renewing:
            ending = (
                update(cap.key, replace(one, holder=self._holder, limit=NOTHING)) for cap, one in changes
            )
            return await asyncio.shield(asyncio.gather(*ending))

    async def _note(self, cap: _Cap, balance: Balance) -> None:
        if cap.quota:
            await self._owner.quotas.note(QuotaUse(cap.quota, balance))

    def _renew_later(self) -> None:
        renewal, start = weakref.WeakMethod(self._renew), self._owner.in_background

        def renew() -> None:
            if work := renewal():
                start(work())

        self._timer = asyncio.get_running_loop().call_later(_RENEW_EVERY, renew)

    async def _renew(self) -> None:
        if self._timer and self._timer.cancelled():
            return
        self._renew_later()
        async with self._renewing:
            for cap in list(self._held):
                change = replace(cap.change, holder=self._holder, reserve=self._amount, limit=NOTHING)
                await self._owner.accounts.update(cap.key, change)


def _verdict_on(cap: _Cap, balance: Balance) -> Verdict:
    if cap.quota:
        return QuotaUse(cap.quota, balance).verdict(is_free=not cap.change.limit.nanodollars)
    if cap.budget is None or (cap.mirrors_the_run and balance.has_room):
        return ALLOW  # The run's own admission gives the warning.
    verdict = check_spend(cap.budget, Spend(input_tokens=balance.spent.tokens, cost=balance.spent.cost))
    if cap.mirrors_the_run or verdict is ALLOW:
        return verdict
    return replace(verdict, detail=verdict.detail + _FOR_NO_RUN_ID)


def _budgets_of(policy: CallPolicy) -> list[Budget]:
    return [budget for budget in policy.limits.budgets if budget.max_cost or budget.max_tokens]


def _callers_key(caller: RunContext, budget: Budget) -> str:
    return f"caller\0{caller.name}\0{budget.counter}"


async def _owner_under(quota: Quota, call: BilledCall, runs: RunFinder) -> str:
    if quota.each != "credential":
        return call.run.team if quota.each else ""
    # Without its scheme, since one key may come in several headers.
    if not (words := find_credential(call.request).split()):
        return "none"
    mark, ending = (
        (await runs.prints_across_runs("")).of(words[-1]).hex(),
        _KEY_ENDING.search(words[-1][-20:]),
    )
    return f"{mark}...{ending[1]}" if ending else mark


def _amount_of(spend: Spend) -> Amount:
    return Amount.of(spend.cost, spend.tokens)


def _scaled(amount: Amount, factor: float) -> Amount:
    return Amount(round(amount.nanodollars * factor), round(amount.tokens * factor))
