"""What a call to a model costs.

The first of these that applies decides: a configured price, the cost that a gateway reports, nothing for a
local model, the prices that genai-prices bundles, and the fallback price.
"""

import ipaddress
import re
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from yarl import URL

from headway_proxy.config.model import Price
from headway_proxy.config.patterns import Glob
from headway_proxy.protocols.llm.base import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider, TieredPrices

# Those of a large model, since a cap that is reached too soon does less harm than one that does not hold.
_FALLBACK = Price(input=5, output=25, cache_read=0.5, cache_write=6.25)
_EMBEDDING_FALLBACK = Price(input=0.2, output=0.2)

_MILLION = 1_000_000
_REMEMBERED = 1024
_LONGEST_NAME = 256
_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.){1,2}[a-z]")


class Server(Struct, frozen=True):
    """What ran a model, as far as the upstream's URL and its answer show."""

    url: str
    is_gateway: bool = False  # It passes calls on, so its own address says nothing.
    runs_models: bool = False  # It is a known runtime, such as Ollama.


class Charge(Struct, frozen=True):
    dollars: float
    fallback: Price | None = None  # Set if the model has no price, and was charged this one.


class Pricing:
    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._configured = [(Glob(pattern), price) for pattern, price in prices.items()]

    def load(self) -> None:
        """Read the bundled prices now, which blocks, so that no call has to. Safe in any thread."""
        _providers()
        _units()

    def charge(
        self, names: Sequence[str], usage: Usage, server: Server, is_embedding: bool = False
    ) -> Charge:
        """`names` are those that the answer and the request give the model."""
        for name in names:
            for glob, price in self._configured:
                if glob.matches(name):
                    return Charge(_at_price(price, usage))
        if usage.cost is not None:
            return Charge(usage.cost)
        names, url = [name[:_LONGEST_NAME].lower() for name in names], server.url[:_LONGEST_NAME]
        is_near, is_local = (False, False) if server.is_gateway else _nearness(url, *names)
        if is_local or (is_near and server.runs_models):
            return Charge(0.0)
        for name in names:
            if (dollars := _as_listed(name, url, usage)) is not None:
                return Charge(dollars)
        if any(name.endswith(":free") or (is_near and _OPEN_WEIGHTS.search(name)) for name in names):
            return Charge(0.0)
        price = _EMBEDDING_FALLBACK if is_embedding or any("embed" in name for name in names) else _FALLBACK
        return Charge(_at_price(price, usage), price)


def _at_price(price: Price, usage: Usage) -> float:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return (
        max(usage.input_tokens - read - written, 0) * price.input
        + usage.output_tokens * price.output
        + read * (price.input if price.cache_read is None else price.cache_read)
        + written * (price.input if price.cache_write is None else price.cache_write)
    ) / _MILLION


# Whether a model is local. A private address is not enough, since a gateway there may front hosted models.

_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc", ".ts.net")
_RUNTIME_PORTS = (11434, 1234, 12434)  # Ollama, LM Studio and Docker Model Runner.
# Ollama's cloud models, a gateway's prefix for a host, and the makers' own editions of their open models.
_HOSTED = re.compile(
    r"[:-]cloud$|^(?:openrouter|groq|together|fireworks|deepinfra|cerebras|bedrock|azure|vertex)[^/]*/"
    r"|^(?:qwen/)?qwen[^/:]*-(?:max|plus|turbo|flash)\b|-v\d:\d"
)
# An Ollama tag, or a file of weights.
_LOCAL_FILE = re.compile(r":(?:latest$|e?\d+(?:[.x]\d+)?[bm]\b)|gguf|\bmlx\b|^/|^ollama(?:_chat)?/")
# A count of parameters, or a family that is known for its open weights.
_OPEN_WEIGHTS = re.compile(
    r"\b\d+(?:[.x]\d+)?b\b|llama|qwen|qwq|gemma|gpt-oss|granite|olmo|smollm|\bphi-?\d|nomic|\bbge-|minilm"
)


@lru_cache(_REMEMBERED)
def _nearness(url: str, *names: str) -> tuple[bool, bool]:
    """Whether a model may be local, and whether the address or a name shows that it is."""
    is_near = _is_private(url) and not any(map(_HOSTED.search, names))
    return is_near, is_near and (_parsed(url).port in _RUNTIME_PORTS or any(map(_LOCAL_FILE.search, names)))


def _is_private(url: str) -> bool:
    host = _parsed(url).host or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return bool(host) and ("." not in host or host.endswith(_PRIVATE_SUFFIXES))


def _parsed(url: str) -> URL:
    try:
        return URL(url)
    except ValueError:  # A gateway's header may hold anything.
        return URL()


# The bundled prices. The package's own sum validates the price list on every call, which is too slow here.


def _as_listed(name: str, url: str, usage: Usage) -> float | None:
    rates: Mapping[str, float] = {}
    # Prices can depend on the date and on the time of day, and change on the minute.
    for start, later in _tiers(
        name, url, usage.service_tier[:_LONGEST_NAME], usage.speed[:_LONGEST_NAME], time.time() // 60 * 60
    ):
        rates = later if usage.input_tokens > start else rates
    if "input_tokens" not in rates and "output_tokens" not in rates:
        return None  # The package lists some models without a price, or with one that is not by the token.
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    counts = {
        "requests": 1,
        "input_tokens": max(usage.input_tokens, read + written),
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        **usage.details,
    }
    return max(sum([rate * counts.get(unit, 0) for unit, rate in rates.items()]), 0.0)


@lru_cache(_REMEMBERED)
def _tiers(
    name: str, url: str, service_tier: str, speed: str, at: float
) -> list[tuple[int, dict[str, float]]]:
    """In order, each length of a prompt above which other rates apply, with those rates."""
    if (found := _find_model(name, url)) is None:
        return []
    (model, has_tiers), tier = found, {"service_tier": service_tier, "speed": speed}
    prices = model.get_prices(
        datetime.fromtimestamp(at, UTC), tier if has_tiers and any(tier.values()) else None
    )
    listed = {key: price for key, price in vars(prices).items() if price is not None}
    starts = {step.start for price in listed.values() for step in getattr(price, "tiers", ())}
    return [
        (start, _surcharges({key: _rate(price, start + 1) for key, price in listed.items()}))
        for start in sorted({-1, *starts})
    ]


def _rate(price: "Decimal | TieredPrices", input_tokens: int) -> Decimal:
    """The tier that a prompt's length reaches sets the rate of all its tokens."""
    if isinstance(price, Decimal):
        return price
    reached = [tier.price for tier in price.tiers if input_tokens > tier.start]
    return reached[-1] if reached else price.base


def _surcharges(listed: Mapping[str, Decimal]) -> dict[str, float]:
    """What each unit costs on top of the wider units that count it too, as input counts cached input."""
    priced = [(*_units()[key], rate) for key, rate in listed.items() if key in _units()]
    found: list[tuple[str, dict[str, str], Decimal]] = []
    for name, unit, rate in sorted(priced, key=lambda each: len(each[1]["dimensions"])):
        kind = unit["dimensions"]
        counted = sum(extra for _, wider, extra in found if wider.items() <= kind.items())
        found.append((name, kind, rate / unit["per"] - counted))
    return {name: float(extra) for name, _, extra in found}


@cache
def _units() -> dict[str, tuple[str, dict[str, Any]]]:
    from genai_prices.data_units import unit_data

    return {unit.get("price_key", name): (name, unit) for name, unit in unit_data.items()}


@cache
def _providers() -> "Sequence[Provider]":
    # Imported late, as it is slow. Only the package's `UpdatePrices` fetches, and that is never made.
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


@lru_cache(_REMEMBERED)
def _find_model(name: str, provider_url: str) -> "tuple[ModelInfo, bool] | None":
    """The model, and whether its service tiers apply: a reseller's are not its maker's.

    The package's own look-up remembers every name that it is asked, without bound.
    """
    providers = list(_providers())
    name = name.removeprefix("models/")
    prefix, _, bare = name.partition("/")
    last = name.rpartition("/")[2]
    hosts = [provider for provider in providers if re.match(provider.api_pattern, provider_url)]
    # Behind a gateway, a model is taken to cost what its maker asks.
    candidates = [
        *((provider, name) for provider in hosts),
        *((provider, bare) for provider in providers if provider.id == prefix),
        *((provider, last) for provider in providers if provider.id == "aws" and _BEDROCK_ID.match(last)),
        *(
            (provider, spelling)
            for spelling in (name, last)
            for provider in providers
            if provider.model_match is not None and provider.model_match.is_match(spelling)
        ),
        # Its embedding, tuned and legacy models do not say who made them.
        *((provider, last) for provider in providers if provider.id == "openai"),
    ]
    for provider, spelling in candidates:
        if spelling and (model := provider.find_model(spelling, all_providers=providers)):
            return model, bool(model.price_variants) and any(model is own for own in provider.models)
    return None
