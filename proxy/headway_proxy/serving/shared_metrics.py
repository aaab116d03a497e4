"""`/metrics` with several workers: whichever is asked gives the series of all, each under its `worker`.

Sums would fall when one worker restarts, and Prometheus would read the remainder as a burst.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from headway_proxy.services import Services

_PATH = "/metrics"
_OWN = "this-worker"
_PATIENCE = ClientTimeout(total=2.0)  # Well within a scrape's usual 10 s.


class SharedMetrics:
    def __init__(self, siblings: Sequence[str]) -> None:
        self._siblings = siblings

    async def start(self, services: Services) -> None:
        routes = services.admin_routes
        for index, route in enumerate(routes):
            if isinstance(route, web.RouteDef) and route.path == _PATH:
                routes[index] = web.get(_PATH, self._around(route.handler))

    def _around(self, serve_own: Handler) -> Handler:
        async def serve(request: web.Request) -> web.StreamResponse:
            """Give the metrics of every worker."""
            return await (serve_own if _OWN in request.query else self._serve_all)(request)

        return serve

    async def _serve_all(self, request: web.Request) -> web.Response:
        headers = {"Authorization": request.headers["Authorization"]}
        async with ClientSession(
            connector=TCPConnector(limit=0), headers=headers, timeout=_PATIENCE
        ) as client:
            texts = await asyncio.gather(*(_fetch(client, url) for url in self._siblings))
        registry = CollectorRegistry()
        registry.register(_Merged(texts))
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = await asyncio.to_thread(encode, registry)
        return web.Response(body=body, headers={"Content-Type": content_type})


async def _fetch(client: ClientSession, url: str) -> str | None:
    with suppress(ClientError, TimeoutError):
        async with client.get(f"{url}{_PATH}?{_OWN}", raise_for_status=True) as response:
            return await response.text()
    return None


class _Merged(Collector):
    def __init__(self, texts: Sequence[str | None]) -> None:
        self._texts = texts

    def collect(self) -> Iterable[Metric]:
        up = GaugeMetricFamily("headway_worker_up", "Whether a worker gave its metrics.", labels=["worker"])
        merged: dict[str, Metric] = {up.name: up}
        for number, text in enumerate(self._texts):
            up.add_metric([str(number)], int(text is not None))
            for family in text_string_to_metric_families(text or ""):
                whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    whole.add_sample(sample.name, {**sample.labels, "worker": str(number)}, sample.value)
        return merged.values()
