"""What a run's LLM calls have used. It is stored: new fields go last, with defaults."""

from collections.abc import Mapping
from functools import reduce
from operator import add

from msgspec import Struct

_MOST_UNPRICED = 8


class Spend(Struct, frozen=True, array_like=True, gc=False):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0  # US dollars, for the models that have a price.
    unpriced: tuple[str, ...] = ()  # The models that have none.
    unmetered: int = 0  # Answered calls whose usage was not reported, or only in part.

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Spend") -> "Spend":
        unpriced = self.unpriced + other.unpriced
        return Spend(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
            unpriced and tuple(dict.fromkeys(unpriced))[:_MOST_UNPRICED],
            self.unmetered + other.unmetered,
        )


def total(by_upstream: Mapping[str, Spend]) -> Spend:
    return reduce(add, by_upstream.values()) if by_upstream else Spend()
