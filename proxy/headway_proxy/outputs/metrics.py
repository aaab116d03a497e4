"""Counts of events. They are plain dicts, since a metrics library's counter costs a microsecond a touch."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from headway_detectors.features.observation import WIRE, Observation
from headway_detectors.verdict import ALLOW, Reason
from headway_proxy.build import VERSION, build_name
from headway_proxy.engine.events import Kind, RunEvent
from headway_proxy.outputs.public import mode_name, signal_of

CALL_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)
RUN_BOUNDS = (1.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 14400.0, 86400.0)

_OTHER = "_other"  # No upstream can have this name.
_REASONS = frozenset({"", *Reason})
_MODES = (mode_name(False), mode_name(True))

Tally = defaultdict[tuple[str, ...], float]  # By the values of its labels.


class Durations:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds, self.buckets, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def add(self, seconds: float) -> None:
        self.buckets[bisect_left(self.bounds, seconds)] += 1
        if seconds > 0:  # Clocks can step back.
            self.total += seconds


class Counts:
    """Every label's value comes from the configuration or from a closed set, never from an agent."""

    def __init__(self, upstreams: Iterable[str]) -> None:
        self._upstreams = frozenset({"", *upstreams})
        self.steps: Tally = defaultdict(float)
        self.decisions: Tally = defaultdict(float)
        self.refusals: Tally = defaultdict(float)
        self.signals: Tally = defaultdict(float)
        self.findings: Tally = defaultdict(float)
        self.completions: Tally = defaultdict(float)
        self.tokens: Tally = defaultdict(float)
        self.cost: Tally = defaultdict(float)
        self.deliveries: Tally = defaultdict(float)
        self.dropped: Tally = defaultdict(float)
        self.calls: defaultdict[str, Durations] = defaultdict(lambda: Durations(CALL_BOUNDS))
        self.runs: defaultdict[str, Durations] = defaultdict(lambda: Durations(RUN_BOUNDS))

    def add_upstreams(self, upstreams: Iterable[str]) -> None:
        self._upstreams |= frozenset(upstreams)

    def __call__(self, events: Sequence[RunEvent]) -> None:
        for event in events:
            if event.entry.step_id and (seen := event.observation):
                self._count_step(seen)
                if event.entry.verdict is ALLOW and not event.raised:  # Nearly every event ends here.
                    self.decisions["allow", "", _MODES[event.observed]] += 1
                    continue
            self._count_the_rest(event)

    def _count_step(self, seen: Observation) -> None:
        intent, reading = seen.intent, seen.classification
        upstream = intent.upstream if intent.upstream in self._upstreams else _OTHER
        self.steps[upstream, reading.transport, reading.outcome] += 1
        if intent.lane == WIRE:  # A conversation tells only how long a whole turn's calls took.
            self.calls[upstream].add(seen.ended - intent.started)

    def _count_the_rest(self, event: RunEvent) -> None:
        verdict, mode = event.verdict, _MODES[event.observed]
        if event.decides:
            self.decisions[verdict.decision, _reason(verdict.reason), mode] += 1
        if event.kind is Kind.REFUSAL and event.intent:
            self.refusals[self._upstream(event.intent.upstream), _reason(verdict.reason)] += 1
        elif event.kind is Kind.SIGNAL:
            self.signals[(signal_of(event)[0],)] += 1
        for name, spend in (event.entry.spend or {}).items():
            upstream = self._upstream(name)
            self.completions[(upstream,)] += spend.calls
            self.tokens[upstream, "input"] += spend.input_tokens
            self.tokens[upstream, "output"] += spend.output_tokens
            self.cost[(upstream,)] += spend.cost
        for finding in event.raised:
            self.findings[_reason(finding.verdict.reason), mode] += 1
        if event.is_final:
            self.runs[event.status].add(event.at - event.started_at)

    def _upstream(self, name: str) -> str:
        return name if name in self._upstreams else _OTHER


def _reason(reason: str) -> str:
    return reason if reason in _REASONS else _OTHER  # A plug-in may give any.


# `GET /metrics`: the counts, as Prometheus reads them.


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
