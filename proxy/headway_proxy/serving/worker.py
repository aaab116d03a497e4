"""One worker's process. However its supervisor ends, it drains and exits."""

import asyncio
import logging
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from socket import socket

import click
from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from pydantic import SecretStr

from headway_proxy.engine.core import Services
from headway_proxy.outputs.logs import set_up_logging
from headway_proxy.relay.listening import Ports
from headway_proxy.serving.server import Running, running
from headway_proxy.serving.supervisor import HEARTBEAT_SECONDS, Orders, WorkerChannel
from headway_proxy.system.loop import run_to_the_end
from headway_proxy.system.processes import tune_for_serving

# `/metrics` with several workers: whichever is asked gives the series of all, each under its `worker`.
#
# Sums would fall when one worker restarts, and Prometheus would read the remainder as a burst.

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


# One worker's process. However its supervisor ends, it drains and exits.

_log = logging.getLogger("headway")


async def _work(line: socket) -> None:
    channel = await WorkerChannel.over(line)
    orders: Orders | None = await channel.receive()
    if orders is None:
        return
    # A service manager may signal every process of the service, and the supervisor tells us too.
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, channel.close)
    set_up_logging(orders.config.log_format)
    admin = orders.config.admin.model_copy(update={"token": SecretStr(orders.admin_token)})
    config = orders.config.model_copy(update={"admin": admin})
    ports = Ports(*([_inherited(each) for each in group] for group in orders.descriptors))
    extras = [*orders.extras, SharedMetrics(orders.siblings).start]
    async with running(config, extras=extras, ports=ports) as server:
        tune_for_serving()
        _beat(channel)
        await _follow(channel, server)


def _beat(channel: WorkerChannel) -> None:
    """From the event loop, so that it stops if that does."""
    channel.send("serving")
    asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, _beat, channel)


async def _follow(channel: WorkerChannel, server: Running) -> None:
    while (config := await channel.receive()) is not None:
        try:
            server.reconfigure(config)
        except OSError as error:
            _log.error("A worker keeps the old configuration: %s", error)


def _inherited(descriptor: int) -> socket:
    inherited = socket(fileno=descriptor)
    inherited.set_inheritable(False)
    return inherited


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        run_to_the_end(_work(_inherited(int(sys.argv[1]))))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
