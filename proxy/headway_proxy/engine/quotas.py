"""Quotas as operators see them: each one's account for the present period, and what is left in it."""

import asyncio
import dataclasses
import logging
import time
from contextlib import suppress
from typing import get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headway_detectors.judging.budgets import check_quota
from headway_detectors.limits import Period, Quota
from headway_detectors.state.spend import Spend
from headway_detectors.verdict import ALLOW, Decision, Verdict
from headway_proxy.config import Config
from headway_proxy.config.sections import merge_quotas
from headway_proxy.stores.accounts import READ, AccountChange, Amount, Balance
from headway_proxy.stores.base import Clock, Store, StoreError
from headway_proxy.stores.cache import Lru
from headway_proxy.system.terminal import command_for

_GRACE = 3600.0  # Seconds that an account outlives its period, for the calls that began in it.
_READS_PER_SECOND = 100  # Every credential may have an account, and a dashboard asks each second.

_notices = logging.getLogger("headway.spend")


class QuotaAccount(Struct, frozen=True, array_like=True):
    """It is stored: new fields go last, with defaults."""

    quota: Quota
    owner: str  # A team, or a credential's fingerprint and last characters.
    starts: float
    ends: float

    @classmethod
    def of(cls, quota: Quota, owner: str, now: float) -> "QuotaAccount":
        return cls(quota, owner, *quota.period_at(now))

    @property
    def name(self) -> str:
        """Such as `day` or `month:team:payments`."""
        return ":".join(filter(None, (self.quota.per, self.quota.each, self.owner)))

    @property
    def key(self) -> str:
        """Without the caps, so that changing one keeps the count."""
        return f"quota\0{self.name}\0{self.starts:.0f}"

    def lifetime_at(self, now: float) -> float:
        return self.ends - now + _GRACE

    def is_named_in(self, verdict: Verdict) -> bool:
        return f"`{command_for('quota', self.name)} " in verdict.detail


class QuotaUse(Struct, frozen=True):
    account: QuotaAccount
    balance: Balance

    @property
    def quota(self) -> Quota:
        """With what an operator has added."""
        quota, added = self.account.quota, self.balance.added
        cost, tokens = quota.max_cost, quota.max_tokens
        return dataclasses.replace(
            quota, max_cost=cost and round(cost + added.cost, 9), max_tokens=tokens and tokens + added.tokens
        )

    @property
    def cost_left(self) -> float | None:
        most = self.quota.max_cost
        return most and max(round(most - self.balance.spent.cost, 9), 0.0)

    @property
    def tokens_left(self) -> int | None:
        most = self.quota.max_tokens
        return most and max(most - self.balance.spent.tokens, 0)

    @property
    def shares(self) -> tuple[float, float]:
        """What is spent of its cost, and of its tokens."""
        spent, cost, tokens = self.balance.spent, self.quota.max_cost, self.quota.max_tokens
        return spent.cost / cost if cost else 0.0, spent.tokens / tokens if tokens else 0.0

    def verdict(self, *, is_free: bool = False) -> Verdict:
        """A call that `is_free` is bound only by a cap on tokens."""
        quota, spent = self.quota, self.balance.spent
        quota = dataclasses.replace(quota, max_cost=None) if is_free else quota
        verdict = check_quota(quota, Spend(input_tokens=spent.tokens, cost=spent.cost), self.account.starts)
        if not verdict.halts:
            return verdict
        by_cost, by_tokens = self.shares
        needs = "extra_tokens" if is_free or by_tokens > by_cost else "extra_cost"
        command = command_for("quota", self.account.name, needs)
        return replace(verdict, detail=f"{verdict.detail} An operator can add to it with `{command}`.")


class Quotas:
    def __init__(self, config: Config, store: Store, clock: Clock) -> None:
        self.config, self._store, self._clock = config, store, clock
        self._noted: Lru[tuple[str, Quota, Decision], bool] = Lru(config.runs.max_in_memory)
        self._reading = asyncio.Lock()
        self._many: list[QuotaUse] = []
        self._many_until = 0.0

    async def note(self, use: QuotaUse) -> None:
        """Lists an account that calls use. It logs once that it is nearly spent, and once that it is."""
        account, verdict = use.account, use.verdict()
        if self._noted.get(stage := (account.key, use.quota, verdict.decision)):
            return
        self._noted.put(stage, True)
        if verdict is not ALLOW:
            state = "spent" if verdict.halts else "nearly spent"
            _notices.warning("The quota %s is %s. %s", account.name, state, verdict.detail)
        try:
            slots = {account.name.encode(): msgspec.msgpack.encode(account)}
            await self._store.keep_notes(_index_of(account.quota.per, account.starts), slots)
        except StoreError:
            if verdict is ALLOW:
                self._noted.pop(stage)

    async def current(self) -> dict[str, QuotaAccount]:
        """By name: those of the configuration, and any other that a process on this store has used."""
        now, found = self._clock(), {}
        for per in get_args(Period):
            for value in (await self._store.notes(_index_of(per, Quota(per=per).period_at(now)[0]))).values():
                with suppress(ValueError):
                    account = msgspec.msgpack.decode(value, type=QuotaAccount)
                    found[account.name] = account
        for quota in merge_quotas(self.config.quotas):
            kind = quota.per, quota.each
            used = [one.owner for one in found.values() if (one.quota.per, one.quota.each) == kind]
            owners = {None: [""], "team": [*self.config.client_keys] or [""], "credential": []}[quota.each]
            for account in (QuotaAccount.of(quota, owner, now) for owner in (*owners, *used)):
                found[account.name] = account
        return found

    async def uses(self) -> list[QuotaUse]:
        """The fullest first. With hundreds of accounts, the figures may be some seconds old."""
        async with self._reading:
            if time.monotonic() < self._many_until:
                return self._many
            accounts, uses = list((await self.current()).values()), []
            for first in range(0, len(accounts), _READS_PER_SECOND):
                uses += await asyncio.gather(*map(self._read, accounts[first : first + _READS_PER_SECOND]))
            uses.sort(key=lambda use: (-max(use.shares), use.account.name))
            self._many, self._many_until = uses, time.monotonic() + len(uses) // _READS_PER_SECOND
            return uses

    async def add(self, account: QuotaAccount, amount: Amount, order: bytes) -> QuotaUse:
        """To its caps, until its period ends."""
        now, self._many_until = self._clock(), 0.0
        change = AccountChange(lifetime=account.lifetime_at(now), add=amount, order=order)
        return QuotaUse(account, await self._store.update_account(account.key, change, now))

    async def _read(self, account: QuotaAccount) -> QuotaUse:
        return QuotaUse(account, await self._store.update_account(account.key, READ, self._clock()))


def _index_of(per: Period, starts: float) -> bytes:
    """The accounts that were used in one period, by name. They are kept as a conversation's notes are."""
    return f"quotas:v1:{per}:{starts:.0f}".encode()
