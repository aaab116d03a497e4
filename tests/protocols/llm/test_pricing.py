"""Prices come from the configuration, then from the package, and are never made up."""

import genai_prices
import pytest
from msgspec.structs import asdict

from headway_proxy.config.model import Price
from headway_proxy.protocols.llm.base import Usage
from headway_proxy.protocols.llm.pricing import Pricing

GATEWAY = "http://127.0.0.1:4000/v1"
USAGE = Usage(input_tokens=1000, output_tokens=100, cache_read_tokens=600, cache_write_tokens=100)


def test_the_first_configured_price_outranks_the_others():
    pricing = Pricing({"gpt-*": Price(input=10, output=20, cache_read=1), "*": Price(input=0, output=0)})
    assert pricing.cost("gpt-4o", USAGE, GATEWAY) == pytest.approx((400 * 10 + 600 + 100 * 20) / 1e6)
    assert pricing.cost("local", USAGE, GATEWAY) == 0


@pytest.mark.parametrize("input_tokens", [1000, 200_000, 200_001, 900_000])
@pytest.mark.parametrize(
    ("model", "url", "provider", "listed_as"),
    [
        ("gpt-4o-2024-08-06", "https://api.openai.com/v1", "openai", None),
        ("claude-sonnet-4-5", GATEWAY, "anthropic", None),
        ("models/gemini-2.5-pro", GATEWAY, "google", "gemini-2.5-pro"),
        ("openai/gpt-5", GATEWAY, "openai", "gpt-5"),
        ("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1", "groq", None),
    ],
)
def test_bundled_prices_agree_with_the_package(model, url, provider, listed_as, input_tokens):
    usage = Usage(input_tokens, 100, 600, 100)
    expected = genai_prices.calc_price(
        genai_prices.Usage(**asdict(usage)), listed_as or model, provider_id=provider
    )
    pricing = Pricing({})
    pricing.load()
    assert pricing.cost(model, usage, url) == pytest.approx(float(expected.total_price))


@pytest.mark.parametrize(
    "model", ["", "our-own-model", "gemma-3", "gpt-4o" * 1000], ids=lambda name: name[:13]
)
def test_an_unpriced_model_is_not_free(model):
    assert Pricing({}).cost(model, USAGE, GATEWAY) is None


def test_a_tier_holds_only_for_the_call_that_reaches_it():
    pricing = Pricing({})
    short, long, again = (
        pricing.cost("gemini-1.5-pro", Usage(tokens), GATEWAY) / tokens for tokens in (1000, 900_000, 1000)
    )
    assert short == again < long
