"""Where a price comes from, and which models cost nothing."""

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from headway_proxy.config.model import Price
from headway_proxy.protocols.llm.base import Usage
from headway_proxy.protocols.llm.pricing import Charge, Pricing, Server

LOOPBACK = Server("http://127.0.0.1:4000/v1")
USAGE = Usage(input_tokens=1000, output_tokens=100, cache_read_tokens=600, cache_write_tokens=100)
DETAILS = {
    "cache_write_1h_tokens": 40,
    "input_audio_tokens": 70,
    "cache_audio_read_tokens": 20,
    "output_image_tokens": 30,
    "web_searches": 2,
}


def charge(model, usage=USAGE, server=LOOPBACK, prices=None):
    return Pricing(prices or {}).charge([model], usage, server)


def listed(usage, model, provider):
    counts = {name: getattr(usage, name) for name in Usage.__struct_fields__[:4]}
    tier = {"service_tier": usage.service_tier, "speed": usage.speed}
    price = genai_prices.calc_price(
        genai_prices.Usage(**counts, **usage.details), model, provider_id=provider, price_context=tier
    )
    return pytest.approx(float(price.total_price))


def test_a_configured_price_outranks_a_reported_cost_and_that_the_bundled_price():
    prices = {"gpt-*": Price(input=10, output=20, cache_read=1), "*": Price(input=0, output=0)}
    assert charge("gpt-4o", prices=prices).dollars == pytest.approx((400 * 10 + 600 + 100 * 20) / 1e6)
    assert charge("ours", Usage(5, cost=7), prices=prices) == Charge(0)
    assert charge("gpt-4o", Usage(5, cost=7)) == Charge(7)


@pytest.mark.parametrize(
    ("model", "url", "provider", "listed_as"),
    [
        ("gpt-4o-2024-08-06", "https://api.openai.com/v1", "openai", None),
        ("gpt-5", "https://ours.openai.azure.com", "azure", None),
        ("claude-sonnet-4-5", LOOPBACK.url, "anthropic", None),
        ("models/gemini-2.5-pro", LOOPBACK.url, "google", "gemini-2.5-pro"),
        ("openai/gpt-5", LOOPBACK.url, "openai", "gpt-5"),
        ("text-embedding-3-small", LOOPBACK.url, "openai", None),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", LOOPBACK.url, "aws", None),
        ("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1", "groq", None),
    ],
)
def test_a_model_is_found_by_its_host_or_its_maker(model, url, provider, listed_as):
    for input_tokens in (1000, 200_000, 200_001, 900_000, 1000):
        usage = Usage(input_tokens, 100, 600, 100, service_tier="flex")
        assert charge(model, usage, Server(url)).dollars == listed(usage, listed_as or model, provider)


@pytest.mark.parametrize(
    ("provider", "url"),
    [
        ("openai", "https://api.openai.com"),
        ("anthropic", "https://api.anthropic.com"),
        ("google", "https://generativelanguage.googleapis.com"),
    ],
)
def test_every_rate_and_tier_agrees_with_the_package(provider, url):
    models = next(each for each in get_snapshot().providers if each.id == provider).models
    names = [model.id for model in models if model.is_match(model.id)]
    priced = [name for name in names if not charge(name, server=Server(url)).fallback]
    assert len(priced) > 0.7 * len(models)
    for name in priced:
        for tier, speed in (("", ""), ("flex", ""), ("priority", "fast")):
            usage = Usage(300_000, 100, 600, 100, DETAILS, tier, speed)
            assert charge(name, usage, Server(url)).dollars == listed(usage, name, provider), name


@pytest.mark.parametrize(
    ("model", "server"),
    [
        ("", LOOPBACK),
        ("our-alias", LOOPBACK),
        ("acme/new-model", LOOPBACK),
        ("qwen9-max", LOOPBACK),
        ("groq/llama-9-70b", LOOPBACK),
        ("llama-9-70b", Server(LOOPBACK.url, is_gateway=True)),
        ("llama-9-70b", Server("https://models.example.com")),
        ("llama-9-70b", Server("http://[not a url")),
        ("qwen3-coder:480b-cloud", Server("http://localhost:11434")),
        ("x" * 9000, LOOPBACK),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_model_that_may_be_hosted_is_charged_the_fallback_price(model, server):
    charged = charge(model, Usage(1_000_000, 1_000_000), server)
    assert charged.fallback
    assert charged.dollars == 30


@pytest.mark.parametrize(
    ("model", "server"),
    [
        ("our-own", Server("http://localhost:11434/v1")),
        ("gpt-4o", Server("http://192.168.1.9:8080", runs_models=True)),
        ("deepseek-r1:8b", LOOPBACK),
        ("Qwen/Qwen3-32B", Server("http://vllm:8000/v1")),
        ("tuned-Q4_K_M.gguf", Server("http://[::1]:8080")),
        ("acme/new-model:free", Server("https://openrouter.ai/api/v1")),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_local_or_free_model_costs_nothing(model, server):
    assert charge(model, server=server) == Charge(0)
