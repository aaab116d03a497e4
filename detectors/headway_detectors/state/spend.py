"""What a run's LLM calls have used. It is stored: new fields go last, with defaults."""

import math
from collections.abc import Mapping
from functools import reduce
from operator import add

from msgspec import Struct

_MOST_NAMES = 8
_MOST_PENDING = 1024


class Spend(Struct, frozen=True, array_like=True, gc=False):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0  # US dollars.
    unpriced: tuple[str, ...] = ()  # The models that were charged the fallback price.
    unmetered: int = 0  # Calls whose usage was not reported, or only in part.
    estimated_tokens: int = 0  # The part of `tokens` that no provider reported,
    estimated_cost: float = 0.0  # and the part of `cost` that rests on those or on the fallback price.
    unread: tuple[str, ...] = ()  # Model traffic that Headway could not read, and so may have undercounted.
    pending: tuple[str, ...] = ()  # Fingerprints of background responses that are still to be charged.
    settles: str = ""  # In an entry, the one of those that it charges.

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def is_estimate(self) -> bool:
        return bool(self.estimated_tokens or self.estimated_cost or self.unmetered or self.unread)

    def __add__(self, other: "Spend") -> "Spend":
        unpriced, unread = self.unpriced + other.unpriced, self.unread + other.unread
        pending = self.pending + other.pending
        return Spend(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
            unpriced and tuple(dict.fromkeys(unpriced))[:_MOST_NAMES],
            self.unmetered + other.unmetered,
            self.estimated_tokens + other.estimated_tokens,
            self.estimated_cost + other.estimated_cost,
            unread and tuple(dict.fromkeys(unread))[:_MOST_NAMES],
            pending and tuple(each for each in pending[-_MOST_PENDING:] if each != other.settles),
        )


def total(by_upstream: Mapping[str, Spend]) -> Spend:
    return reduce(add, by_upstream.values()) if by_upstream else Spend()


def dollars(amount: float) -> str:
    """Cents, and further digits up to the fourth that counts: $12.35, $0.015."""
    digits = min(max(3 - math.floor(math.log10(amount)), 2), 6) if amount > 0 else 2
    whole, _, fraction = f"{amount:,.{digits}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"
