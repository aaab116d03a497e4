"""A client for the agent's own endpoints, and hooks for HTTP libraries. It has no dependencies."""

from headway_proxy.client.answers import Completion, Evidence, Missing, Step, StepVerdict
from headway_proxy.client.clients import AsyncClient, Client
from headway_proxy.client.errors import HaltedError, HeadwayError
from headway_proxy.client.hooks import advice_of, async_httpx_hook, httpx_hook, requests_hook

__all__ = [
    "AsyncClient",
    "Client",
    "Completion",
    "Evidence",
    "HaltedError",
    "HeadwayError",
    "Missing",
    "Step",
    "StepVerdict",
    "advice_of",
    "async_httpx_hook",
    "httpx_hook",
    "requests_hook",
]
