"""`GET /metrics`: counts of events, as Prometheus reads them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web
from aiohttp.typedefs import Handler
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    values,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from headway_detectors.features.observation import WIRE, Observation
from headway_detectors.state.spend import Spend
from headway_detectors.verdict import ALLOW, Reason
from headway_proxy.build import VERSION, build_name
from headway_proxy.engine.core import Services
from headway_proxy.engine.events import Kind, RunEvent
from headway_proxy.engine.quotas import Quotas, QuotaUse
from headway_proxy.outputs.public import mode_name, signal_of
from headway_proxy.stores.base import StoreError

METRICS_PATH = "/metrics"

_CALL_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)
_RUN_BUCKETS = (1.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 14400.0, 86400.0)

_OTHER = "_other"  # No upstream can have this name.
_REASONS = frozenset({"", *Reason})
_MODES = (mode_name(False), mode_name(True))
_THIS_WORKER = "this-worker"
_QUOTA_SECONDS = 1.0
_WORKER_TIMEOUT = ClientTimeout(total=2.0)  # Well within a scrape's usual 10 s.


class Metrics(Collector):
    """Every label's value comes from the configuration or from a closed set, never from an agent."""

    def __init__(
        self, upstreams: Iterable[str], degraded: Mapping[str, int], quotas: Quotas, *, has_teams: bool
    ) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        # An agent's PROMETHEUS_MULTIPROC_DIR would otherwise put our series among its own.
        values.ValueClass = values.MutexValue
        self._upstreams, self._degraded = frozenset({"", *upstreams}), degraded
        self._quotas, self._quota_uses = quotas, list[QuotaUse]()
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(namespace="headway", registry=registry)
        self._has_teams, team = has_teams, ["team"] if has_teams else []

        def counter(name: str, labels: str, meaning: str, first: Sequence[str] = team) -> Counter:
            return Counter(name, meaning, [*first, *labels.split()], "headway", registry=registry)

        def histogram(name: str, label: str, buckets: Sequence[float], meaning: str) -> Histogram:
            return Histogram(name, meaning, [*team, label], "headway", registry=registry, buckets=buckets)

        steps = counter("steps", "upstream transport outcome", "Tool calls that were judged.")
        decisions = counter("decisions", "decision reason mode", "Decisions reached, observed ones too.")
        calls = histogram("call_duration_seconds", "upstream", _CALL_BUCKETS, "How long tool calls took.")
        # Every call touches some of these, and finding a series costs more than adding to it.
        self._steps, self._decisions, self._calls = (
            cache(steps.labels),
            cache(decisions.labels),
            cache(calls.labels),
        )
        self._spend_series = cache(self._find_spend_series)
        self._due: defaultdict[Counter, float] = defaultdict(
            float
        )  # Added at a scrape, since each takes a lock.
        self._refusals = counter("refusals", "upstream reason", "Calls that a halt refused.")
        self._findings = counter("findings", "reason mode", "Halts and silences that were raised.")
        self._signals = counter("signals", "signal", "Changes to runs that no call brought.")
        self._completions = counter("completions", "upstream", "Calls to models.")
        self._tokens = counter("tokens", "upstream direction", "Tokens of calls to models.")
        self._cost = counter("cost_dollars", "upstream", "US dollars spent on models.")
        self._estimated_tokens = counter("estimated_tokens", "upstream", "The estimated part of the tokens.")
        self._estimated_cost = counter(
            "estimated_cost_dollars", "upstream", "The estimated part of the cost."
        )
        self._reviews = counter("reviews", "verdict", "Second opinions, and questions that failed.")
        self._review_tokens = counter("review_tokens", "verdict", "Tokens of second opinions.")
        self._review_cost = counter("review_cost_dollars", "verdict", "US dollars spent on second opinions.")
        self._runs = histogram(
            "run_duration_seconds", "state", _RUN_BUCKETS, "The age of runs when they stopped or completed."
        )
        self.deliveries = counter("alert_deliveries", "webhook result", "What became of alerts.", ())
        self.dropped = counter(
            "dropped_events", "output", "Events that an output could not keep up with.", ()
        )

    def __call__(self, events: Sequence[RunEvent]) -> None:
        for event in events:
            team = (event.team,) if self._has_teams else ()
            if event.entry.step_id and (seen := event.observation):
                self._count_step(seen, team)
                if event.entry.verdict is ALLOW and not event.raised:  # Nearly every event ends here.
                    self._due[self._decisions(*team, "allow", "", _MODES[event.is_only_reported])] += 1
                    continue
            self._count_the_rest(event, team)

    def add_upstreams(self, upstreams: Iterable[str]) -> None:
        self._upstreams |= frozenset(upstreams)

    async def serve(self, request: web.Request) -> web.Response:
        with suppress(TimeoutError):  # The last figures then stand.
            async with asyncio.timeout(_QUOTA_SECONDS):
                await asyncio.shield(self._read_quotas())
        while self._due:
            Counter.inc(*self._due.popitem())
        return _exposition(self._registry, request)

    def collect(self) -> Iterable[Metric]:
        """The series that no event feeds."""
        build = GaugeMetricFamily("headway_build_info", "The running build.", labels=["version", "build"])
        build.add_metric([VERSION, build_name()], 1)
        degraded = CounterMetricFamily(
            "headway_degraded_calls", "Calls left unjudged, by the part that failed.", labels=["part"]
        )
        for part, count in self._degraded.items():
            degraded.add_metric([part], count)
        return build, degraded, *_quota_series(self._quota_uses)

    async def _read_quotas(self) -> None:
        try:
            self._quota_uses = await self._quotas.uses()
        except StoreError:
            self._quota_uses = []

    def _count_step(self, seen: Observation, team: Sequence[str]) -> None:
        intent, reading = seen.intent, seen.classification
        upstream = intent.upstream if intent.upstream in self._upstreams else _OTHER
        self._due[self._steps(*team, upstream, reading.transport, reading.outcome)] += 1
        if intent.lane == WIRE:  # A conversation tells only how long a whole turn's calls took.
            seconds = seen.ended - intent.started
            self._calls(*team, upstream).observe(seconds if seconds > 0 else 0)  # Clocks can step back.

    def _count_the_rest(self, event: RunEvent, team: Sequence[str]) -> None:
        verdict, mode = event.verdict, _MODES[event.is_only_reported]
        if event.decides:
            self._decisions(*team, verdict.decision, _reason(verdict.reason), mode).inc()
        if event.kind is Kind.REFUSAL and event.intent:
            self._refusals.labels(*team, self._upstream(event.intent.upstream), _reason(verdict.reason)).inc()
        elif event.kind is Kind.SIGNAL:
            self._signals.labels(*team, signal_of(event)[0]).inc()
        elif review := event.entry.review:
            self._reviews.labels(*team, review.verdict).inc()
            self._review_tokens.labels(*team, review.verdict).inc(review.spend.tokens)
            self._review_cost.labels(*team, review.verdict).inc(review.spend.cost)
        for name, spend in (event.entry.spend or {}).items():
            for series, amount_in in self._spend_series(*team, self._upstream(name)):
                self._due[series] += amount_in(spend)
        for finding in event.raised:
            self._findings.labels(
                *team, _reason(finding.verdict.reason), _MODES[event.observed or finding.observed]
            ).inc()
        if event.is_final:
            self._runs.labels(*team, event.status).observe(max(event.at - event.started_at, 0))

    def _find_spend_series(self, *labels: str) -> list[tuple[Counter, Callable[[Spend], float]]]:
        return [
            (self._completions.labels(*labels), attrgetter("calls")),
            (self._tokens.labels(*labels, "input"), attrgetter("input_tokens")),
            (self._tokens.labels(*labels, "output"), attrgetter("output_tokens")),
            (self._cost.labels(*labels), attrgetter("cost")),
            (self._estimated_tokens.labels(*labels), attrgetter("estimated_tokens")),
            (self._estimated_cost.labels(*labels), attrgetter("estimated_cost")),
        ]

    def _upstream(self, name: str) -> str:
        return name if name in self._upstreams else _OTHER


class WorkerMetrics:
    """With several workers, whichever is asked gives the series of all, each under its `worker` label.

    Sums would fall when one worker restarts, and Prometheus would read the remainder as a burst.
    """

    def __init__(self, worker_urls: Sequence[str]) -> None:
        self._worker_urls = worker_urls

    async def start(self, services: Services) -> None:
        routes = services.admin_routes
        for index, route in enumerate(routes):
            if isinstance(route, web.RouteDef) and route.path == METRICS_PATH:
                routes[index] = web.get(METRICS_PATH, self._around(route.handler))

    def _around(self, serve_own: Handler) -> Handler:
        async def serve(request: web.Request) -> web.StreamResponse:
            """Give the metrics of every worker."""
            return await (serve_own if _THIS_WORKER in request.query else self._serve_all)(request)

        return serve

    async def _serve_all(self, request: web.Request) -> web.Response:
        headers = {"Authorization": request.headers["Authorization"]}
        async with ClientSession(
            connector=TCPConnector(limit=0), headers=headers, timeout=_WORKER_TIMEOUT
        ) as client:
            texts = await asyncio.gather(*(_scrape(client, url) for url in self._worker_urls))
        registry = CollectorRegistry()
        registry.register(_Merged(texts))
        return await asyncio.to_thread(_exposition, registry, request)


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


async def _scrape(client: ClientSession, url: str) -> str | None:
    with suppress(ClientError, TimeoutError):
        async with client.get(f"{url}{METRICS_PATH}?{_THIS_WORKER}", raise_for_status=True) as response:
            return await response.text()
    return None


def _quota_series(uses: Sequence[QuotaUse]) -> Iterable[Metric]:
    """`uses` has the fullest first. Of the credentials under a quota, that one stands for all."""
    fullest: dict[tuple[str, str, str], QuotaUse] = {}
    for use in uses:
        quota = use.account.quota
        fullest.setdefault((quota.per, quota.each or "", use.account.owner * (quota.each == "team")), use)
    for name, meaning, field in (
        ("left_dollars", "US dollars left in the present period.", "cost_left"),
        ("limit_dollars", "US dollars allowed in it, with what was added.", "quota.max_cost"),
        ("left_tokens", "Tokens left in the present period.", "tokens_left"),
        ("limit_tokens", "Tokens allowed in it, with what was added.", "quota.max_tokens"),
    ):
        gauge = GaugeMetricFamily(f"headway_quota_{name}", meaning, labels=["per", "each", "team"])
        for labels, use in fullest.items():
            if (value := attrgetter(field)(use)) is not None:
                gauge.add_metric(labels, value)
        yield gauge


def _exposition(registry: CollectorRegistry, request: web.Request) -> web.Response:
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return web.Response(body=encode(registry), headers={"Content-Type": content_type})


def _reason(reason: str) -> str:
    return reason if reason in _REASONS else _OTHER  # A plug-in may give any.
