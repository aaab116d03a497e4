"""What a completion costs, by the configured prices and then by those that genai-prices bundles."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from headway_proxy.config.fields import Glob
from headway_proxy.config.model import Price
from headway_proxy.protocols.llm.base import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider, TieredPrices

_MILLION = 1_000_000
_REMEMBERED_MODELS = 1024
_LONGEST_NAME = 256
_KINDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "requests_kcount")

# By the identity of a bundled price list, which lives as long as the process. Only lists without tiers.
_flat_rates: dict[int, list[float | None]] = {}


class Pricing:
    """Prices text tokens at standard rates. Fees for hosted tools and other service tiers are not known."""

    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._configured = [(Glob(pattern), price) for pattern, price in prices.items()]

    def load(self) -> None:
        """Read the bundled prices now, which blocks, so that no call has to. Safe in any thread."""
        _providers()

    def cost(self, model: str, usage: Usage, provider_url: str) -> float | None:
        """In US dollars. None for a model that has no price."""
        for glob, price in self._configured:
            if glob.matches(model):
                return _total(usage, price.input, price.output, price.cache_read, price.cache_write)
        known = _find_model(model, provider_url[:_LONGEST_NAME]) if 0 < len(model) <= _LONGEST_NAME else None
        return None if known is None else _bundled_cost(known, usage)


def _total(usage: Usage, fresh: float, output: float, read: float | None, write: float | None) -> float:
    fresh_tokens = max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0)
    return (
        fresh_tokens * fresh
        + usage.output_tokens * output
        + usage.cache_read_tokens * (fresh if read is None else read)
        + usage.cache_write_tokens * (fresh if write is None else write)
    ) / _MILLION


def _bundled_cost(model: "ModelInfo", usage: Usage) -> float | None:
    """The package's own sum validates the price list on every call, which is too slow for each request."""
    # Prices can depend on the date and on the time of day.
    prices = model.get_prices(datetime.now(UTC))
    rates = _flat_rates.get(id(prices))
    if rates is None:
        listed = list(map(vars(prices).get, _KINDS))
        rates = [_rate(price, usage.input_tokens) for price in listed]
        if all(isinstance(price, Decimal | None) for price in listed):
            _flat_rates[id(prices)] = rates
    fresh, output, read, write, per_thousand_requests = rates
    if fresh is None and output is None and not model.id.endswith(":free"):
        return None  # The package lists some models without a price, or with one that is not by the token.
    return _total(usage, fresh or 0, output or 0, read, write) + (per_thousand_requests or 0) / 1000


def _rate(price: "Decimal | TieredPrices | None", input_tokens: int) -> float | None:
    """The tier that a prompt's length reaches sets the rate of all its tokens."""
    if price is None or isinstance(price, Decimal):
        return None if price is None else float(price)
    reached = [tier.price for tier in price.tiers if input_tokens > tier.start]
    return float(reached[-1] if reached else price.base)


@cache
def _providers() -> "Sequence[Provider]":
    # Imported late, as it is slow. Only the package's `UpdatePrices` fetches, and that is never made.
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


@lru_cache(_REMEMBERED_MODELS)
def _find_model(name: str, provider_url: str) -> "ModelInfo | None":
    """The package's own look-up remembers every name that it is asked, without bound."""
    providers = list(_providers())
    name = name.lower().removeprefix("models/")
    prefix, _, bare = name.partition("/")
    hosts = [provider for provider in providers if re.match(provider.api_pattern, provider_url)]
    # Behind a gateway, a model is taken to cost what its maker asks.
    candidates = [
        *((provider, name) for provider in hosts),
        *((provider, bare) for provider in providers if provider.id == prefix),
        *(
            (provider, spelling)
            for spelling in (name, name.rpartition("/")[2])
            for provider in providers
            if provider.model_match is not None and provider.model_match.is_match(spelling)
        ),
    ]
    found = (provider.find_model(spelling, all_providers=providers) for provider, spelling in candidates)
    return next(filter(None, found), None)
