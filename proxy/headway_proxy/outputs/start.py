"""Starts the outputs that the configuration asks for. A new one is a `Consumer` and one `add` below.

An output runs on the event loop, so its I/O goes to a thread or a task. It gets only its own worker's events.
Every call that a halt refuses repeats the verdict, so read `event.raised` to hear of each halt once.
"""

import asyncio

import click
from aiohttp import web
from prometheus_client import Counter

from headway_proxy.engine.core import Services
from headway_proxy.engine.events import Consumer
from headway_proxy.engine.timers import Timers
from headway_proxy.outputs.alerts import Alerts
from headway_proxy.outputs.fleet import Fleet, LocalChannel
from headway_proxy.outputs.logs import log_as_json, log_as_text
from headway_proxy.outputs.metrics import METRICS_PATH, Metrics
from headway_proxy.outputs.public import VERSION
from headway_proxy.outputs.reviews import Reviews
from headway_proxy.outputs.stream import LiveStream
from headway_proxy.stores.local import LocalStore
from headway_proxy.stores.memory import MemoryStore
from headway_proxy.system.loop import cancel_and_wait


async def start_outputs(services: Services) -> None:
    def add(output: Consumer) -> None:
        """If it has an `async def close`, that is awaited at shutdown, after the last event."""
        services.bus.subscribe(output)
        if close := getattr(output, "close", None):
            services.stack.push_async_callback(close)

    config, engine = services.config, services.engine
    metrics = Metrics(
        config.upstreams, engine.degradation.counts, engine.quotas, has_teams=bool(config.client_keys)
    )
    stream, timers = LiveStream(metrics.dropped), Timers(services)

    add(log_as_json if config.log_format == "json" else log_as_text)
    add(metrics)
    add(stream)
    add(timers)
    if config.tracing:
        add(_spans(config.runs.max_in_memory))
    if not isinstance(services.store, MemoryStore):
        add(_fleet(services, stream, metrics.dropped))
    if config.alerts.webhooks:
        add(Alerts(services, metrics.deliveries))
    if config.review:
        add(Reviews(services))

    services.on_reload.append(lambda new: metrics.add_upstreams(new.upstreams))
    services.admin_routes.append(web.get(METRICS_PATH, metrics.serve))
    services.admin_routes.append(web.get("/api/events", stream.serve, allow_head=False))
    services.stack.callback(services.bus.flush)  # The timers' last events, while the outputs are still open.
    services.stack.push_async_callback(cancel_and_wait, asyncio.create_task(timers.keep_time()))


def _spans(most_runs: int) -> Consumer:
    try:
        from headway_proxy.outputs.spans import Spans
    except ImportError as error:
        raise click.ClickException(  # Every command that starts a proxy shows it as a plain message.
            "The setting 'tracing' needs OpenTelemetry. Run this in Headway's checkout: pip install '.[otel]'"
        ) from error
    return Spans(most_runs)


def _fleet(services: Services, stream: LiveStream, dropped: Counter) -> Fleet:
    if isinstance(services.store, LocalStore):
        return Fleet(LocalChannel(services.store.database), stream, dropped)
    # Late, so that the other stores need no Redis client.
    from headway_proxy.outputs.redis_channel import RedisChannel

    return Fleet(RedisChannel(services.config.store, f"headway:events:v{VERSION}"), stream, dropped)
