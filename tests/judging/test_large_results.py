"""Of a large result only a sample is read closely. Noise must still be noise, and any real change news."""

import json
import sys
import tracemalloc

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


def shuffled_lines(s, text):
    return "\n".join(s.shuffled(text.split("\n")))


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
    "in each of very many rows": lambda s, _: [{"ts": now} for now in [s.unix()] * 31_000],
    "in a map": lambda s, _: {f"item-{row['id']}": row for row in rows(lambda: {"ts": s.unix()})},
    "a time on each line": lambda s, _: lines(lambda: s.time() + " "),
    "an id on one line": lambda s, _: lines(in_the_middle=f" for request {s.uuid()}"),
    "a token in a form": lambda s, _: lines(in_the_middle=f' <input value="{s.token(32)}">'),
    "beside a long key": lambda s, _: {lines(): 1, "request_id": s.uuid()},
    "in a long key": lambda s, _: {lines(lambda: s.time() + " "): 1},
    "a footer": lambda s, n: f"{lines()}\nDone in {7**n % 1000} ms",
}
ORDERS = {
    "of rows": lambda s, _: {"rows": s.shuffled(rows())},
    "of rows with noise": lambda s, _: s.shuffled(rows(lambda: {"seen": s.time(), "trace_id": s.hex()})),
    "of nested rows, indented": lambda s, _: json.dumps(s.shuffled(rows(lambda: {"in": [{}, {}]})), indent=1),
    "of rows in a string": lambda s, _: {"text": "Found: " + json.dumps(s.shuffled(rows()))},
    "of long rows": lambda s, _: s.shuffled([{"id": n, "text": f"{NOUNS[n]} " * 500} for n in range(20)]),
    "of keys": lambda s, _: {f"item-{row['id']}": row for row in s.shuffled(rows())},
    "of long keys": lambda s, _: dict(s.shuffled([(f"{NOUNS[n]} " * 500, n) for n in range(20)])),
    "of strings": lambda s, _: s.shuffled(lines().split("\n")),
    "of lines": lambda s, _: shuffled_lines(s, lines()),
    "of lines in a field": lambda s, _: {"exit_code": 0, "stdout": shuffled_lines(s, lines())},
    "of rows that Python printed": lambda s, _: str(
        [(*row.values(), "in stock") for row in s.shuffled(rows())]
    ),
}
CHANGES = {
    "a word in one row": lambda _, n: rows(name=NOUNS[n % 40] + "s" * (n // 40)),
    "the same in any order": lambda s, n: s.shuffled(rows(name=NOUNS[n % 40] + "s" * (n // 40))),
    "the same in escapes": lambda _, n: rows(name=chr(0x4E00 + 7 * n)),
    "a word on one line": lambda _, n: lines(in_the_middle=f" and a {NOUNS[n % 40]}{'s' * (n // 40)}"),
    "a word in a long key": lambda _, n: {lines(in_the_middle=f" and a {NOUNS[n]}"): 1},
    "a word under a long key": lambda _, n: {
        f"{NOUNS[k]} " * 500: NOUNS[n] if k == 10 else "free" for k in range(20)
    },
    "one more row is done": lambda _, n: [row | {"done": 500 < row["id"] < 502 + n} for row in rows()],
    "another row is the current one": lambda _, n: [row | {"on": row["id"] == 500 + n} for row in rows()],
    "a row goes to another list": lambda _, n: {"open": rows()[: 900 - n], "shut": rows()[900 - n :]},
    "a count in one row": lambda _, n: rows(stock=5 * n + n * n % 4),
    "a count in any order": lambda s, n: s.shuffled(rows(stock=n)),
    "a count beside unknown noise": lambda s, n: {
        "data": rows(stock=n, load=s.random()),
        "fan": s.randrange(99),
    },
    "a fraction that grows": lambda _, n: rows(stock=round(0.35 * n, 2)),
    "a count on one line": lambda _, n: lines(in_the_middle=f" and {n} more"),
    "the same in any order of lines": lambda s, n: shuffled_lines(s, lines(in_the_middle=f" and {n} more")),
    "one number of many": lambda _, n: [*range(5000), n, *range(5000)],
    "the id of one row": lambda s, _: rows(id=s.uuid()),
    "one id in a listing": lambda s, _: lines(in_the_middle="\n" + s.hex(40)),
}
UNKNOWN_NOISE = {
    "in one row": lambda s, _: rows(load=s.randrange(10**6)),
    "in each row": lambda s, _: rows(lambda: {"load": round(s.random(), 3)}),
    "in rows in any order": lambda s, _: s.shuffled(rows(load=s.randrange(10**6))),
    "beside rows in any order": lambda s, _: {"rows": s.shuffled(rows()), "fan": s.randrange(10**6)},
    "on one line": lambda s, _: lines(in_the_middle=f" after {s.randrange(10**6)}ms"),
    "on lines in any order": lambda s, _: shuffled_lines(s, lines(lambda: f"[{s.random():.2f}s] ")),
    "in JSON Lines in any order": lambda s, _: "\n".join(
        map(json.dumps, s.shuffled(rows(lambda: {"via": None}, load=s.randrange(10**6))))
    ),
    "a count at the end": lambda _, n: f"{lines()}\nThis is the answer to your question number {n}",
    "the order of JSON Lines": lambda s, _: "\n".join(map(json.dumps, s.shuffled(rows()))),
    "the order of lines with ids": lambda s, _: shuffled_lines(s, lines(Script(1).uuid).replace("sh", " sh")),
}


@pytest.mark.parametrize("noise", NOISE)
def test_a_large_result_that_differs_only_in_noise_is_a_plain_loop(noise):
    steps = repeated(NOISE[noise])
    assert observed(steps[0].result).is_large
    verdict = judge(steps)
    assert (verdict.replan_at, verdict.halt_after) == (4, 10)


@pytest.mark.parametrize("order", ORDERS)
def test_a_large_result_that_differs_only_in_its_order_is_a_plain_loop(order):
    steps = repeated(ORDERS[order])
    assert observed(steps[0].result).is_large
    verdict = judge(steps)
    assert (verdict.replan_at, verdict.halt_after) == (4, 10)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_outside_the_sample_is_progress(change):
    judged = play(repeated(CHANGES[change], 25))
    assert {(step.grade, step.verdict.decision) for step in judged} == {("progress", "allow")}


@pytest.mark.parametrize("noise", UNKNOWN_NOISE)
def test_noise_that_no_rule_knows_is_probably_a_loop(noise):
    verdict = judge(repeated(UNKNOWN_NOISE[noise], 90))
    assert verdict.replan_at <= 25 < verdict.halt_after


def test_a_change_that_nothing_explains_does_not_excuse_a_loop_for_ever():
    steps = repeated(lambda s, _: rows(id=s.uuid()), 80)
    assert 60 < judge(steps, sensitivity="strict").halt_after < 80


@pytest.mark.parametrize("as_lines", [False, True])
def test_a_mark_that_goes_from_row_to_row_is_news(as_lines):
    def table(_, step):
        named = [[NOUNS[n % 37], NOUNS[n // 37], "held" if n == 500 + step else "free"] for n in range(COUNT)]
        return "\n".join(" is stored with ".join(row) for row in named) if as_lines else named * 2

    assert judge(repeated(table, 90), sensitivity="strict").halt_after is None


def test_rows_with_new_ids_are_new_rows():
    def batch(s, _):
        note = "a reading of the sensor at the north gate"
        return {"messages": [{"id": s.uuid(), "level": s.randrange(99), "note": note} for _ in range(500)]}

    assert {step.grade for step in play(repeated(batch, 25))} == {"progress"}


def test_old_ids_in_a_new_order_do_not_hide_a_loop():
    def hits(s, _):
        ids = Script(1)
        return s.shuffled(rows(lambda: {"key": ids.uuid()}, load=s.randrange(10**6)))

    assert judge(repeated(hits, 25)).replan_at


@pytest.mark.parametrize("marks", [range(101), "ABCD"], ids=["numbers", "letters"])
def test_a_change_to_another_row_each_time_is_work(marks):
    table = rows(lambda: {"mark": marks[len(marks) // 2]})

    def marked(s, n):
        table[100 + 7 * n]["mark"] = s.shuffled([mark for mark in marks if mark != table[0]["mark"]])[0]
        return json.dumps(table)

    verdict = judge(repeated(marked, 70))
    assert (verdict.replan_at, verdict.halt_after) == (None, None)


def test_a_number_that_jumps_in_any_row_and_falls_back_is_noise():
    def timed(s, _):
        slow = {s.randrange(COUNT): s.randrange(1, 99) for _ in range(2)}
        return "\n".join(f"{line} ({slow.get(n, 0)} ticks)" for n, line in enumerate(lines().split("\n")))

    assert judge(repeated(timed, 25)).replan_at


def test_a_failure_that_goes_from_case_to_case_is_another_failure():
    s = Script()
    for n in range(12):
        s("edit", {"path": "parser.py", "line": n, "text": f"return {NOUNS[n]}"}, "ok")
        cases = (
            f"case {k} of the suite for the parser: {'wrong' if k == 300 + n else 'ok'}" for k in range(COUNT)
        )
        s("check", {}, "\n".join(cases), is_error=True)
    assert {step.grade for step in play(s.steps)[1::2]} == {"progress"}


def test_a_count_in_one_column_shows_beside_noise_in_another():
    def table(s, n):
        names = (
            f"spare {NOUNS[k % 37]} for the north depot in aisle {chr(103 + k % 20)}" for k in range(COUNT)
        )
        return "\n".join(f"{name},{int(200 < k < 200 + n)},{s.randrange(99)}" for k, name in enumerate(names))

    assert judge(repeated(table, 30)).replan_at is None


@pytest.mark.parametrize(
    ("middle", "is_a_loop"),
    [
        (lambda s, _: "".join(f"<td>{s.uuid()}</td>" for _ in range(20)), False),
        (lambda _, n: "".join(f"<td>11:{n:02}:{second:02}</td>" for second in range(20)), False),
        (lambda s, _: f'<input value="{s.hex(32)}">' + "".join(f" {k:032x}.js" for k in range(20)), True),
    ],
    ids=["ids", "times", "one token"],
)
def test_later_pages_may_differ_only_in_the_ids_or_times_of_their_rows(middle, is_a_loop):
    s = Script()
    for n in range(25):
        s("list_stock", {"page": n + 1}, lines(in_the_middle=middle(s, n)))
    assert (judge(s.steps).halt_after is not None) == is_a_loop


def test_one_later_page_with_fresh_times_is_a_plain_loop():
    s = Script()
    for _ in range(12):
        s("list_stock", {"page": 2}, lines(lambda: s.time() + " "), wait=3)
    assert judge(s.steps).halt_after == 10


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


@pytest.mark.parametrize("odd", ["1e999", "NaN", '"\\ud800"', "9" * 5000], ids=range(4))
def test_a_member_that_strict_parsers_refuse_is_read(odd):
    first, second = (f"[{odd}, {json.dumps(rows(name=name))[1:]}" for name in ("alder", "birch"))
    assert observed(first).result == observed(first).result != observed(second).result


def test_the_members_of_a_large_list_speak_for_the_call():
    failed = [{"error": f"no shelf {n} in this depot", "status": 503} for n in range(COUNT)]
    assert observed(failed).classification.failed
    assert observed([*failed, {"id": 1}]).classification.partial
    assert (
        observed({"errors": [{"message": "Rate limit exceeded"}] * 2000}).classification.cause == "throttle"
    )


def test_a_rule_sees_every_row():
    found = observed(rows(name="late"), pending_when="[?name == 'late']").classification
    assert found.outcome == "pending"


@pytest.mark.parametrize("member", [{"a": 1}, [[[]]], 1.5, "ab"], ids=str)
def test_tiny_members_are_not_all_made_into_objects(member):
    body = json.dumps({"data": {"items": [member] * (1_000_000 // len(json.dumps(member) + ", "))}})
    tracemalloc.start()
    try:
        assert observed(body).is_large
        assert tracemalloc.get_traced_memory()[1] < 15 * len(body)
    finally:
        tracemalloc.stop()
