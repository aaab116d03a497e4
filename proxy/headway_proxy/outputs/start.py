"""Start the outputs that the configuration asks for."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import click
from aiohttp import web

from headway_proxy.engine.core import Services
from headway_proxy.engine.timers import Timers
from headway_proxy.outputs.alerts import Alerts
from headway_proxy.outputs.logs import log_as_json, log_as_text
from headway_proxy.outputs.metrics import Counts, Metrics
from headway_proxy.outputs.public import VERSION
from headway_proxy.outputs.stream import Fleet, LiveStream, LocalChannel
from headway_proxy.stores.local import LocalStore
from headway_proxy.stores.memory import MemoryStore


class MissingExtraError(click.ClickException):
    """Every command that starts a proxy shows it as a plain message."""


async def start_outputs(services: Services) -> None:
    config, bus = services.config, services.bus
    counts = Counts(config.upstreams)
    services.on_reload.append(lambda new: counts.add_upstreams(new.upstreams))
    stream, timers = LiveStream(counts.dropped), Timers(services)
    for consumer in (log_as_json if config.log_format == "json" else log_as_text, counts, stream, timers):
        bus.subscribe(consumer)
    services.admin_routes.extend(
        [
            web.get("/metrics", Metrics(counts, services.engine.degradation.counts).serve),
            web.get("/api/events", stream.serve, allow_head=False),
        ]
    )
    if config.tracing:
        _start_spans(services)
    if not isinstance(services.store, MemoryStore):
        _join_fleet(services, stream, counts)
    if config.alerts.webhooks:
        alerts = Alerts(services, counts.deliveries)
        bus.subscribe(alerts)
        services.stack.push_async_callback(alerts.close)
    services.stack.callback(bus.flush)  # The timers' last events, while the outputs are still open.
    _run_until_shutdown(services, timers.keep_time())


def _start_spans(services: Services) -> None:
    try:
        from headway_proxy.outputs.spans import Spans
    except ImportError as error:
        raise MissingExtraError(
            "The setting 'tracing' needs OpenTelemetry. Run this in Headway's checkout: pip install '.[otel]'"
        ) from error
    spans = Spans(services.config.runs.max_in_memory)
    services.bus.subscribe(spans)
    services.stack.push_async_callback(spans.close)


def _join_fleet(services: Services, stream: LiveStream, counts: Counts) -> None:
    if isinstance(services.store, LocalStore):
        fleet = Fleet(LocalChannel(services.store.database), stream, counts.dropped)
    else:
        from headway_proxy.outputs.redis_channel import (
            RedisChannel,  # Late, so that the other stores need no client.
        )

        fleet = Fleet(
            RedisChannel(services.config.store, f"headway:events:v{VERSION}"), stream, counts.dropped
        )
    stream.on_new_reader = fleet.ask_for_events
    services.bus.subscribe(fleet)
    services.stack.push_async_callback(fleet.channel.close)
    for work in (fleet.keep_listening(), fleet.keep_sending(), fleet.keep_asking()):
        _run_until_shutdown(services, work)
    services.stack.push_async_callback(fleet.send)


def _run_until_shutdown(services: Services, work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)

    async def stop() -> None:
        while task.cancel():  # A library's own timeout can swallow a cancellation.
            await asyncio.wait([task], timeout=0.1)

    services.stack.push_async_callback(stop)
