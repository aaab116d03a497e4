"""Spend accounts: what has been spent against one cap, and what calls in flight have reserved of it.

They are kept apart from runs, since many runs share one and its writers must never conflict.
`lua/account.lua` does for Redis what `Account.apply` does here. It is stored: new fields go last.
"""

from msgspec import Struct

LEASE = 30.0  # Seconds for which a reservation holds unless it is renewed.
HOP_LENGTH = 7  # A holder starts with this many characters that name its process.

_ORDERS_KEPT = 2048  # Bytes.
_UNUSED_LIFETIME = 2 * LEASE  # So that made-up credentials leave nothing behind.


class Amount(Struct, frozen=True, array_like=True, gc=False):
    """In whole numbers, so that sums are exact on every store."""

    nanodollars: int = 0
    tokens: int = 0

    @classmethod
    def of(cls, cost: float | None, tokens: int | None) -> "Amount":
        return cls(min(round((cost or 0) * 1e9), _MOST), min(tokens or 0, _MOST))

    @property
    def cost(self) -> float:
        return self.nanodollars / 1e9

    def __add__(self, other: "Amount") -> "Amount":
        nanodollars, tokens = self.nanodollars + other.nanodollars, self.tokens + other.tokens
        return Amount(min(nanodollars, _MOST), min(tokens, _MOST))

    def __neg__(self) -> "Amount":
        return Amount(-self.nanodollars, -self.tokens)

    def at_least(self, other: "Amount") -> "Amount":
        return Amount(max(self.nanodollars, other.nanodollars), max(self.tokens, other.tokens))

    def reaches(self, limit: "Amount", added: "Amount") -> bool:
        """A limit of 0 is none."""
        return (limit.nanodollars > 0 and self.nanodollars >= limit.nanodollars + added.nanodollars) or (
            limit.tokens > 0 and self.tokens >= limit.tokens + added.tokens
        )


_MOST = 2**52  # Lua counts in doubles.
NOTHING = Amount()


class AccountChange(Struct, frozen=True, kw_only=True):
    """It is made at once or not at all, in the order of these fields."""

    lifetime: float  # Seconds from now. With 0, the account is only read.
    floor: Amount = NOTHING  # At least this is known to have been spent.
    charge: Amount = NOTHING
    add: Amount = NOTHING  # To the limit, by an operator,
    order: bytes = b""  # unless it has lately had the order with this fingerprint.
    holder: bytes = b""  # Its reservation ends,
    reserve: Amount | None = None  # and this one begins,
    limit: Amount = NOTHING  # unless what is spent and reserved has reached this,
    earlier_hops: bytes = b""  # or one of these processes, which the call has come through, holds one.

    @property
    def unused_lifetime(self) -> float:
        return min(self.lifetime, _UNUSED_LIFETIME)


READ = AccountChange(lifetime=0)


class Balance(Struct, frozen=True):
    spent: Amount = NOTHING
    added: Amount = NOTHING
    reserved: Amount = NOTHING  # By others.
    has_room: bool = True
    is_repeat: bool = False  # Of an order.
    is_held_earlier: bool = False  # An earlier hop counts the call, so reservations take no room from it.


class Account(Struct, array_like=True):
    spent: Amount = NOTHING
    added: Amount = NOTHING
    reservations: dict[bytes, tuple[Amount, float]] = {}  # By holder, with the time at which each lapses.
    expires: float = 0.0
    orders: bytes = b""  # Their fingerprints, each after a space.

    def apply(self, change: AccountChange, now: float) -> Balance:
        self.spent = (self.spent.at_least(change.floor) + change.charge).at_least(NOTHING)
        is_repeat = bool(change.order) and b" " + change.order in self.orders
        self.added += NOTHING if is_repeat else change.add
        if change.order and not is_repeat:
            self.orders = (self.orders + b" " + change.order)[-_ORDERS_KEPT:]
        self.reservations = {
            holder: held
            for holder, held in self.reservations.items()
            if held[1] > now and holder != change.holder
        }
        reserved = sum((amount for amount, _ in self.reservations.values()), NOTHING)
        hops = change.earlier_hops
        is_held_earlier = bool(hops) and any(holder[:HOP_LENGTH] in hops for holder in self.reservations)
        taken = self.spent if is_held_earlier else self.spent + reserved
        has_room = not taken.reaches(change.limit, self.added)
        if has_room and change.reserve is not None and not is_held_earlier:
            self.reservations[change.holder] = change.reserve, now + LEASE
        is_used = self.spent != NOTHING or self.added != NOTHING
        if change.lifetime:
            self.expires = now + (change.lifetime if is_used else change.unused_lifetime)
        return Balance(self.spent, self.added, reserved, has_room, is_repeat, is_held_earlier)
