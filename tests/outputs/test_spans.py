"""Spans, as a collector receives them."""

import sys

import click
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from headway_proxy.build import build_name
from tests.harness import Answer
from tests.outputs.outputs import PRIVATE, QUICK

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def collector(inbox, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{inbox.url}/v1/traces")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return inbox


def received(collector):
    """Each span, with its own and its resource's attributes."""
    return [
        (
            span,
            {
                each.key: each.value.ListFields()[0][1]
                for each in (*group.resource.attributes, *span.attributes)
            },
        )
        for post in collector.posts
        for group in ExportTraceServiceRequest.FromString(post.body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


async def test_spans_join_the_callers_trace(collector, rig):
    async def take_a_second():
        rig.clock.advance(1)

    proxy = await rig.start(tracing=True, limits=QUICK)
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
    await proxy.until_halted(f"/x?q={PRIVATE}", Answer({"a": PRIVATE}, before=take_a_second), headers=headers)
    await proxy.call(headers=headers)
    await proxy.stop()
    spans = received(collector)
    assert [span.name for span, _ in spans] == [*["headway.step"] * 4, "headway.refusal"]
    assert {(span.trace_id.hex(), span.parent_span_id.hex()) for span, _ in spans} == {(TRACE, PARENT)}
    halt, attributes = spans[3]
    assert halt.end_time_unix_nano - halt.start_time_unix_nano == pytest.approx(1e9)
    assert [event.name for event in halt.events] == ["finding.raised"]
    wanted = {"service.name": "headway", "headway.build": build_name(), "headway.decision": "stop"}
    assert (wanted | {"headway.call.tool": "api GET /x", "headway.run": "job"}).items() <= attributes.items()
    assert not any(PRIVATE.encode() in post.body for post in collector.posts)


async def test_the_callers_sampling_holds_and_a_bad_traceparent_starts_a_trace(collector, rig, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "guard")
    proxy = await rig.start(tracing=True)
    await proxy.call(run="unsampled", headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    await proxy.call(run="odd", headers={"traceparent": "nonsense"})
    await proxy.stop()
    ((span, attributes),) = received(collector)
    assert (attributes["headway.run"], attributes["service.name"], span.parent_span_id) == (
        "odd",
        "guard",
        b"",
    )


async def test_without_the_extra_the_message_says_what_to_install(collector, rig, monkeypatch):
    monkeypatch.delitem(sys.modules, "headway_proxy.outputs.spans", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.context", None)
    with pytest.raises(click.ClickException, match=r"checkout: pip install '\.\[otel\]'"):
        await rig.start(tracing=True)
