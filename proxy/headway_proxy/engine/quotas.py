"""Quotas as operators see them: each one's account for the present period, and what is left in it."""

import asyncio
import dataclasses
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from headway_detectors.limits import Quota
from headway_proxy.config import Config
from headway_proxy.config.sections import merge_quotas
from headway_proxy.stores.accounts import NOTHING, AccountChange, Amount, Balance
from headway_proxy.stores.base import Clock, Store, StoreError
from headway_proxy.stores.cache import Lru

# The accounts that have been used, by name. It is kept as a conversation's notes are.
_INDEX = b"quotas:v1"
_GRACE = 3600.0  # Seconds that an account outlives its period, for the calls that began in it.


class QuotaAccount(Struct, frozen=True, array_like=True):
    """It is stored: new fields go last, with defaults."""

    quota: Quota
    owner: str  # A team, or the fingerprint of a credential.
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

    def raised_by(self, added: Amount) -> Quota:
        cost, tokens = self.quota.max_cost, self.quota.max_tokens
        return dataclasses.replace(
            self.quota, max_cost=cost and cost + added.cost, max_tokens=tokens and tokens + added.tokens
        )


class Quotas:
    def __init__(self, store: Store, clock: Clock, capacity: int) -> None:
        self._store, self._clock = store, clock
        self._indexed: Lru[str, QuotaAccount] = Lru(capacity)

    async def note_use(self, account: QuotaAccount) -> None:
        if self._indexed.get(account.name) != account:
            with suppress(StoreError):
                await self._store.keep_notes(_INDEX, {account.name.encode(): msgspec.msgpack.encode(account)})
                self._indexed.put(account.name, account)

    async def current(self, config: Config) -> list[QuotaAccount]:
        """Those of the configuration, and any other that a process on this store has used in its period."""
        now, found = self._clock(), {}
        for value in (await self._store.notes(_INDEX)).values():
            with suppress(ValueError):
                if (account := msgspec.msgpack.decode(value, type=QuotaAccount)).ends > now:
                    found[account.name] = account
        for quota in merge_quotas(config.quotas):
            used = [
                one.owner
                for one in found.values()
                if (one.quota.per, one.quota.each) == (quota.per, quota.each)
            ]
            owners = {None: [""], "team": [*config.client_keys] or [""], "credential": []}[quota.each]
            for account in (QuotaAccount.of(quota, owner, now) for owner in (*owners, *used)):
                found[account.name] = account
        return [found[name] for name in sorted(found)]

    async def balances(self, accounts: Sequence[QuotaAccount]) -> list[Balance]:
        return await asyncio.gather(*map(self.add, accounts))

    async def add(self, account: QuotaAccount, amount: Amount = NOTHING) -> Balance:
        """To its caps, until its period ends."""
        change = AccountChange(lifetime=account.lifetime_at(self._clock()), add=amount)
        return await self._store.update_account(account.key, change, self._clock())
