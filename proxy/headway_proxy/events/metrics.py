"""`GET /metrics`: the counts, as Prometheus reads them."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from headway_proxy.build import VERSION, build_name
from headway_proxy.events.counts import Counts, Durations


class Metrics(Collector):
    def __init__(self, counts: Counts, degraded: Mapping[str, int]) -> None:
        self._counts, self._degraded = counts, degraded
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(namespace="headway", registry=self._registry)

    async def serve(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": content_type})

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily("headway_build_info", "The running build.", labels=["version", "build"])
        build.add_metric([VERSION, build_name()], 1)
        yield build
        counts = self._counts
        degraded = {(part,): count for part, count in self._degraded.items()}
        for name, labels, tally, meaning in (
            ("steps", "upstream transport outcome", counts.steps, "Tool calls that were judged."),
            ("decisions", "decision reason mode", counts.decisions, "Decisions reached, observed ones too."),
            ("refusals", "upstream reason", counts.refusals, "Calls that a halt refused."),
            ("findings", "reason mode", counts.findings, "Halts and silences that were raised."),
            ("signals", "signal", counts.signals, "Changes to runs that no call brought."),
            ("completions", "upstream", counts.completions, "Calls to models."),
            ("tokens", "upstream direction", counts.tokens, "Tokens of calls to models."),
            ("cost_dollars", "upstream", counts.cost, "US dollars spent on models that have a price."),
            ("degraded_calls", "part", degraded, "Calls left unjudged, by the part that failed."),
            ("alert_deliveries", "webhook result", counts.deliveries, "What became of alerts."),
            ("dropped_events", "output", counts.dropped, "Events that an output could not keep up with."),
        ):
            counter = CounterMetricFamily(f"headway_{name}", meaning, labels=labels.split())
            for values, count in tally.items():
                counter.add_metric([str(value) for value in values], count)
            yield counter
        yield _histogram("call", "upstream", counts.calls, "How long tool calls took.")
        yield _histogram("run", "state", counts.runs, "The age of runs when they stopped or completed.")


def _histogram(name: str, label: str, series: Mapping[str, Durations], meaning: str) -> Metric:
    histogram = HistogramMetricFamily(f"headway_{name}_duration_seconds", meaning, labels=[label])
    for value, durations in series.items():
        bounds = [*map(str, durations.bounds), "+Inf"]
        buckets = list(zip(bounds, accumulate(durations.buckets), strict=True))
        histogram.add_metric([str(value)], buckets, durations.total)
    return histogram
