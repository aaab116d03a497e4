"""Investigations with Prometheus, Loki, Grafana and kubectl."""

from tests.judging.script import NOUNS, SERVICES, healthy, plainly_stuck, probably_stuck


def vector(*series):
    return {"status": "success", "data": {"resultType": "vector", "result": list(series)}}


def no_streams(s):
    summary = {
        "bytesProcessedPerSecond": s.randint(10**6, 10**8),
        "totalLinesProcessed": s.randint(10**4, 10**5),
        "execTime": s.random(),
    }
    return {"status": "success", "data": {"resultType": "streams", "result": [], "stats": summary}}


def pods(restarts, age):
    return (
        "NAME                    READY   STATUS             RESTARTS   AGE\n"
        f"cart-6d9f7c5b8d-x2k4q   0/1     CrashLoopBackOff   {restarts}          {age // 60}m{age % 60}s"
    )


@probably_stuck
def sliding_time_arguments(s):
    for _ in s.turns():
        s("prom", {"query": 'up{job="cart"}', "start": s.unix(-3600), "end": s.unix()}, vector())


@probably_stuck
def jittering_floats(s):
    for _ in s.turns():
        sample = {"metric": {"pod": "cart-0"}, "value": [s.unix(), str(0.4312 + s.uniform(-0.002, 0.002))]}
        s("prom", {"query": "rate(cpu_seconds_total[5m])"}, vector(sample))


@probably_stuck
def statistics_around_nothing(s):
    for _ in s.turns():
        s("loki", {"query": '{app="cart"} |= "panic"', "start": s.time(-900), "end": s.time()}, no_streams(s))


@probably_stuck
def partial_result_warnings(s):
    for _ in s.turns():
        warning = f"partial response: store 10.2.{s.randint(0, 9)}.{s.randint(2, 250)}:10901 did not answer"
        s("prom", {"query": "queue_depth", "time": s.time()}, {**vector(), "warnings": [warning]})


@plainly_stuck
def new_spill_label(s):
    preview = "\n".join(s.prose() for _ in range(5))
    for n in s.turns():
        label = f"/tmp/spill/result_{n + 1}_{s.hex(6)}.txt"
        s("logs", {"app": "cart"}, f"Output too large; saved to {label}. Preview:\n{preview}")


@probably_stuck
def empty_grafana_frames(s):
    for n in s.turns():
        frame = {"schema": {"refId": "A", "fields": []}, "data": {"values": []}}
        s("panel", {"expr": "errors", "from": f"now-{n + 1}h"}, {"results": {"A": {"frames": [frame]}}})


@probably_stuck
def only_the_age_moves(s):
    for _ in s.turns():
        s.sh("kubectl get pods", pods(4, 300 + int(s.now)))


@healthy
def rising_restart_count(s):
    for restarts in range(25):
        s.sh("kubectl get pods", pods(restarts, 300 + int(s.now)), wait=20)


@healthy
def ruling_out_services(s):
    for service in SERVICES:
        s("loki", {"query": f'{{app="{service}"}} |= "timeout"', "start": s.time(-900)}, no_streams(s))
        s("prom", {"query": f'rate(http_errors_total{{service="{service}"}}[5m]) > 0'}, vector())


@healthy
def draining_queue(s):
    for n in range(30):
        s("prom", {"query": "lag"}, vector({"metric": {}, "value": [s.unix(), str(9000.5 - n * 291.37)]}))


@healthy
def one_gauge_for_each_host(s):
    for noun in NOUNS[:30]:
        sample = {"metric": {}, "value": [s.unix(), str(0.43 + s.uniform(-0.01, 0.01))]}
        s("prom", {"query": f'avg(load1{{host="{noun}"}})'}, vector(sample))


@healthy
def walking_back_through_logs(s):
    for hour in range(24):
        lines = [f"{s.time(-3600 * hour - n)} order {s.randint(10**4, 10**5)} declined" for n in range(4)]
        s("logs", {"start": s.time(-3600 * (hour + 1)), "end": s.time(-3600 * hour)}, "\n".join(lines))


@healthy
def tailing_a_growing_log(s):
    lines = []
    for _ in range(30):
        lines.append(f"{s.time()} INFO migrated table {s.prose(2)}")
        s.sh("tail -n 20 migrate.log", "\n".join(lines[-20:]))
