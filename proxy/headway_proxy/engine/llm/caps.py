"""Caps on spend that hold under races: a call reserves its likely cost, and settles at its real one."""

import asyncio
import dataclasses
import secrets
import weakref
from collections.abc import Coroutine, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.features.observation import Intent
from headway_detectors.judging.budgets import check_quota, check_spend, granted, spent_against
from headway_detectors.judging.commands import Admit, CallPolicy, QuotaRenewed, Start
from headway_detectors.limits import Budget, Quota
from headway_detectors.state.run import RunState
from headway_detectors.state.spend import Spend
from headway_detectors.verdict import ALLOW, Reason, Verdict, most_severe
from headway_proxy.engine.accounts import Accounts
from headway_proxy.engine.context import RunContext, RunFinder
from headway_proxy.engine.llm.metering import BilledCall
from headway_proxy.engine.quotas import QuotaAccount, Quotas
from headway_proxy.engine.runs import RunService
from headway_proxy.protocols.identity import Origin, find_credential
from headway_proxy.stores.accounts import LEASE, NOTHING, AccountChange, Amount, Balance
from headway_proxy.stores.cache import Lru

_RENEW_EVERY = LEASE / 3
_MOST_MODELS = 1024
_FADING = 0.9  # Of a dear call's weight in what is typical, with each later call.
_FOR_NO_RUN_ID = " Calls that state no run id share this budget."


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


class Caps:
    def __init__(
        self, run_service: RunService, accounts: Accounts, quotas: Quotas, idle_expiry: float
    ) -> None:
        self.run_service, self.accounts, self.quotas = run_service, accounts, quotas
        self._idle_expiry = idle_expiry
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
        reserved = SpendReservation(
            self, call, await self._caps_of(call, runs, state or RunState(), is_free=not most.nanodollars)
        )
        try:
            spending, has_waited = await reserved.take(self._likely(call, state, most))
            reserved.verdict, reserved.state = spending, state or RunState()
            if intent and policy.enforce:
                await self._admit(reserved, intent, has_waited=has_waited)
        except BaseException:
            self.in_background(reserved.release())
            raise
        if reserved.is_refused:
            await reserved.release()
        return reserved

    async def charge(self, call: BilledCall, runs: RunFinder, spend: Spend, state: RunState | None) -> None:
        """For spend that no call had reserved."""
        await SpendReservation(self, call, await self._caps_of(call, runs, state or RunState())).settle(
            spend, state
        )

    async def move_from_caller(self, caller: RunContext, policy: CallPolicy, spend: Spend) -> None:
        """An opening request is its caller's, until its conversation goes on and has a budget of its own."""
        for budget in _budgets_of(policy):
            change = AccountChange(lifetime=self._idle_expiry, charge=-_amount_of(spend))
            await self.accounts.update(_callers_key(caller, budget), change)

    def learn(self, call: BilledCall, spent: Amount) -> None:
        if spent != NOTHING:
            known = self._typical.get(call.tool)
            amount = spent.at_least(_scaled(known.amount, _FADING)) if known else spent
            self._typical.put(call.tool, _Typical(amount, len(call.request.body.data)))

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.accounts.close()

    async def _admit(self, reserved: "SpendReservation", intent: Intent, *, has_waited: bool) -> None:
        name, policy, service, spending = (
            reserved.call.run.name,
            reserved.call.policy,
            self.run_service,
            reserved.verdict,
        )
        if has_waited:
            reserved.state = await service.read(name, intent.started) or reserved.state
        if spending.halts or (has_waited and reserved.state.halts):
            done = await service.execute(name, Admit(intent, spending=spending), policy)
            reserved.verdict, reserved.state = (
                done.proposed.verdict if done.proposed else spending,
                done.state,
            )
        if not reserved.verdict.halts and any(
            halt.verdict.reason == Reason.QUOTA for halt in reserved.state.halts
        ):
            reserved.state = (
                await service.execute(name, QuotaRenewed(intent.started, intent.upstream))
            ).state

    def _likely(self, call: BilledCall, state: RunState | None, most: Amount) -> Amount:
        """Until a model's first answer nothing is typical. Reserving too much only makes others wait."""
        so_far = state.spend.get(call.request.upstream) if state else None
        mean = _scaled(_amount_of(so_far), 1 / so_far.calls) if so_far and so_far.calls else NOTHING
        if (typical := self._typical.get(call.tool)) is None:
            return most.at_least(mean)
        grown = _scaled(typical.amount, len(call.request.body.data) / max(typical.request_size, 1))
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
    """One call's reservations. They lapse if it is dropped unsettled, as they do if its process dies."""

    def __init__(self, owner: Caps, call: BilledCall, caps: Sequence[_Cap]) -> None:
        self.call, self.verdict, self.state = call, ALLOW, RunState()
        self._owner, self._caps, self._holder = owner, caps, secrets.token_hex(8).encode()
        self._held: list[_Cap] = []
        self._amount = NOTHING
        self._renewing = asyncio.Lock()  # So that a renewal cannot overtake the settlement.
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_refused(self) -> bool:
        return self.verdict.halts and self.call.policy.enforce

    async def take(self, amount: Amount) -> tuple[Verdict, bool]:
        """The verdict on the accounts, and whether it waited."""
        self._amount, verdicts, has_waited = amount, [], False
        self._renew_later()
        for cap in self._caps:
            change = replace(cap.change, holder=self._holder, reserve=amount)
            if not self.call.policy.enforce:
                change = replace(change, limit=NOTHING)
            try:
                balance, waited = await self._owner.accounts.reserve(cap.key, change)
            finally:
                self._held.append(cap)  # If it was cancelled, the store may have reserved it all the same.
            has_waited |= waited
            verdicts.append(self._verdict_on(cap, balance))
            if not balance.has_room:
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
        await self._end(changes)
        if amount != NOTHING:
            for cap in self._caps:
                if cap.quota:
                    await self._owner.quotas.note_use(cap.quota)

    async def release(self) -> None:
        await self._end([(cap, cap.change) for cap in self._held])

    async def _end(self, changes: Sequence[tuple[_Cap, AccountChange]]) -> None:
        if self._timer:
            self._timer.cancel()
        self._held, update = [], self._owner.accounts.update
        async with self._renewing:
            ending = (
                update(cap.key, replace(one, holder=self._holder, limit=NOTHING)) for cap, one in changes
            )
            await asyncio.shield(asyncio.gather(*ending))

    def _verdict_on(self, cap: _Cap, balance: Balance) -> Verdict:
        spend = Spend(input_tokens=balance.spent.tokens, cost=balance.spent.cost)
        if cap.quota:
            quota = cap.quota.raised_by(balance.added)
            if not cap.change.limit.nanodollars:
                quota = dataclasses.replace(quota, max_cost=None)
            return (
                check_quota(quota, spend, self.call.started) if quota.max_cost or quota.max_tokens else ALLOW
            )
        if cap.budget is None or (cap.mirrors_the_run and balance.has_room):
            return ALLOW  # The run's own admission gives the warning.
        verdict = check_spend(cap.budget, spend)
        if cap.mirrors_the_run or verdict is ALLOW:
            return verdict
        return replace(verdict, detail=verdict.detail + _FOR_NO_RUN_ID)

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


def _budgets_of(policy: CallPolicy) -> list[Budget]:
    return [budget for budget in policy.limits.budgets if budget.max_cost or budget.max_tokens]


def _callers_key(caller: RunContext, budget: Budget) -> str:
    return f"caller\0{caller.name}\0{budget.counter}"


async def _owner_under(quota: Quota, call: BilledCall, runs: RunFinder) -> str:
    if quota.each == "credential":
        return (await runs.prints_across_runs("")).of(find_credential(call.request) or "").hex()
    return call.run.team if quota.each == "team" else ""


def _amount_of(spend: Spend) -> Amount:
    return Amount.of(spend.cost, spend.tokens)


def _scaled(amount: Amount, factor: float) -> Amount:
    return Amount(round(amount.nanodollars * factor), round(amount.tokens * factor))
