"""Of a large result only a sample is read closely. Noise must still be noise, and any real change news."""

import json
import sys

import pytest

from headway_detectors.calls import Call, Result
from headway_detectors.classify import ToolRules
from headway_detectors.features.observation import Observer
from headway_detectors.features.sketches import Fingerprinter
from tests.judging.script import NOUNS, Script, judge, play

COUNT = 1300
MIDDLE = COUNT // 2


def rows(each=dict, **in_the_middle):
    found = [{"id": n, "name": NOUNS[n % 37], "stock": n * n % 97, **each()} for n in range(COUNT)]
    found[MIDDLE] |= in_the_middle
    return found


def lines(each=str, in_the_middle=""):
    found = [f"{each()}shelf {n} holds the {NOUNS[n % 37]} today" for n in range(COUNT)]
    found[MIDDLE] += in_the_middle
    return "\n".join(found)


def repeated(answer, calls=12):
    s = Script()
    for n in range(calls):
        s("list_stock", {"depot": "north"}, answer(s, n), wait=3)
    return s.steps


def observed(answer, **rules):
    observer = Observer(Call("list"), Fingerprinter(b"key", "run"), 0, rules=ToolRules(**rules))
    return observer.observe(Result(answer if isinstance(answer, str | bytes) else json.dumps(answer)), 1)


NOISE = {
    "none": lambda s, _: rows(),
    "in the envelope": lambda s, n: {"data": rows(), "meta": {"request_id": s.uuid(), "took": 7**n % 1000}},
    "a time in each row": lambda s, _: rows(lambda: {"seen": s.time()}),
    "an id in each row": lambda s, _: rows(lambda: {"trace_id": s.hex(), "latency_ms": s.randrange(200)}),
    "a time in one row": lambda s, _: rows(note={"checked": s.time()}),
    "in JSON in a string": lambda s, _: {"text": json.dumps({"rows": rows(lambda: {"ts": s.unix()})})},
    "in JSON Lines": lambda s, _: "\n".join(map(json.dumps, rows(lambda: {"ts": s.unix()}))),
    "in a map": lambda s, _: {f"item-{row['id']}": row for row in rows(lambda: {"ts": s.unix()})},
    "a time on each line": lambda s, _: lines(lambda: s.time() + " "),
    "an id on one line": lambda s, _: lines(in_the_middle=f" for request {s.uuid()}"),
    "a token in a form": lambda s, _: lines(in_the_middle=f' <input value="{s.token(32)}">'),
    "a footer": lambda s, n: f"{lines()}\nDone in {7**n % 1000} ms",
}
CHANGES = {
    "a word in one row": lambda _, n: rows(name=NOUNS[n % 40] + "s" * (n // 40)),
    "a number in one row": lambda _, n: rows(stock=n * n * 37 % 1009),
    "the same beside unknown noise": lambda s, n: {"data": rows(stock=n), "host": f"rack {s.randrange(99)}"},
    "the id of one row": lambda s, _: rows(id=s.uuid()),
    "one number of many": lambda _, n: [*range(5000), n, *range(5000)],
    "a number on one line": lambda _, n: lines(in_the_middle=f" and {n * n * 37 % 1009} more"),
    "one id in a listing": lambda s, _: lines(in_the_middle="\n" + s.hex(40)),
}


@pytest.mark.parametrize("noise", NOISE)
def test_a_large_result_that_differs_only_in_noise_is_a_plain_loop(noise):
    steps = repeated(NOISE[noise])
    assert observed(steps[0].result).is_large
    verdict = judge(steps)
    assert (verdict.replan_at, verdict.halt_after) == (4, 10)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_outside_the_sample_is_progress(change):
    judged = play(repeated(CHANGES[change], 20))
    assert {(step.grade, step.verdict.decision) for step in judged} == {("progress", "allow")}


def test_numbers_that_change_outside_the_sample_do_not_excuse_a_loop_for_ever():
    steps = repeated(lambda _, n: lines(in_the_middle=f" on rack {n * n * 37 % 1009}"), 80)
    assert 60 < judge(steps, sensitivity="strict").halt_after < 80


def test_rewordings_that_get_one_large_result_are_halted():
    s, words = Script(), "where the north depot keeps its spare stock".split()  # noqa: SIM905
    for _ in range(20):
        s("search", {"query": " ".join(s.shuffled(words))}, rows())
    assert judge(s.steps).reason == "rewording"


def test_an_ignored_field_is_ignored_in_every_row():
    first, second = rows(lambda: {"via": "alder"}), rows(lambda: {"via": "birch"})
    ignored = {"ignore_fields": frozenset({"via"})}
    assert observed(first, **ignored).result == observed(second, **ignored).result != observed(second).result


def test_bytes_that_could_not_be_read_still_count():
    text = lines(in_the_middle="?").encode()
    assert observed(text.replace(b"?", b"\xfe")).result != observed(text.replace(b"?", b"\xff")).result


def test_nesting_at_the_edge_of_what_can_be_parsed_is_read():
    for depth in range(sys.getrecursionlimit() - 150, sys.getrecursionlimit()):
        members = ["1"] * 9 + ["[" * depth + "]" * depth] + [f'"{"a" * 5000}"'] * 9
        assert observed(f"[{','.join(members)}]").is_large
