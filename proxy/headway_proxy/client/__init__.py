"""A client for the agent's own endpoints, and hooks for HTTP libraries. It has no dependencies."""

from headway_proxy.client.clients import AsyncClient, Client, Completion, Evidence, Missing, Step, StepVerdict
from headway_proxy.client.hooks import (
    HaltedError,
    HeadwayError,
    advice_of,
    async_httpx_hook,
    httpx_hook,
    requests_hook,
)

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
