"""Events as OpenTelemetry spans. Only this file needs the `otel` extra."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from headway_proxy.build import build_name
from headway_proxy.engine.events import RunEvent
from headway_proxy.outputs.public import Document, describe_event
from headway_proxy.stores.cache import Lru

_LAST_CHANCE = 2.0  # Seconds, at shutdown.
_LONGEST_TRACEPARENT = 128
_NOT_ATTRIBUTES = ("version", "type", "at", "raised", "resolved")


class Spans:
    def __init__(self, most_runs: int) -> None:
        own = Resource.create({"service.name": "headway", "service.version": build_name()})
        # A provider of its own, so that an application that embeds the proxy keeps the global one.
        self._provider = TracerProvider(
            resource=own.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("headway", build_name())
        self._propagator = TraceContextTextMapPropagator()
        self._traces: Lru[str, str] = Lru(most_runs)

    def __call__(self, events: Sequence[RunEvent]) -> None:
        for event in events:
            parent = self._propagator.extract({"traceparent": self._traceparent(event)}, Context())
            began = min(event.intent.started, event.at) if event.intent else event.at
            span = self._tracer.start_span(f"headway.{event.kind}", parent, start_time=_nanoseconds(began))
            if span.is_recording():
                document = describe_event(event)
                span.set_attributes(dict(_attributes(document, "headway", _NOT_ATTRIBUTES)))
                for change in ("raised", "resolved"):
                    for finding in document[change]:
                        attributes = dict(_attributes(finding, "headway.finding"))
                        span.add_event(f"finding.{change}", attributes, _nanoseconds(event.at))
                if _failed(event):
                    span.set_status(StatusCode.ERROR)
            span.end(_nanoseconds(event.at))

    async def close(self) -> None:
        """In a daemon thread, since the exporter retries a dead collector for too long."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, _LAST_CHANCE)

    def _traceparent(self, event: RunEvent) -> str:
        """Only a step's event names its request's trace. The others join that of the run's latest step."""
        if event.content is None:
            return self._traces.get(event.run_id, "")
        self._traces.pop(event.run_id)
        if trace := (event.content.run.trace or "")[:_LONGEST_TRACEPARENT]:
            self._traces.put(event.run_id, trace)
        return trace


def _failed(event: RunEvent) -> bool:
    """A call failed or was refused."""
    return event.observation.classification.failed if event.observation else event.intent is not None


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


def _attributes(document: Document, prefix: str, skipped: Sequence[str] = ()) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if key in skipped or value in (None, ()):
            continue
        if isinstance(value, dict):
            yield from _attributes(value, f"{prefix}.{key}")
        elif isinstance(value, str):  # Protobuf refuses a lone surrogate.
            yield f"{prefix}.{key}", value.encode("utf-8", "replace").decode()
        else:
            yield f"{prefix}.{key}", value
