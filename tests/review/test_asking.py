"""When the reviewer is asked, what it sees, and what its answers change, through `headway replay`."""

import json
from uuid import uuid4

import pytest

from tests.review.reviewer import (
    COST,
    KEY,
    WHY,
    Reply,
    counter,
    drafts,
    opinion,
    pings,
    reading,
    saying,
    step,
    word,
)
from tests.scan import logs

SAME = step("stock", {"part": "lamp"}, "Twelve in Leeds")
OTHER = step("price", {"part": "lamp"}, "Forty pounds")
STUCK = '{"verdict": "stuck", "why": "No change."}'


def kept_verdicts(line):
    return line["warn_at"], line["replan_at"], line["halt_after"], line["reason"]


@pytest.mark.parametrize(
    ("steps", "limits", "halt"),
    [
        (reading(120), {}, None),
        ([SAME] * 30, {}, 10),
        ([SAME, OTHER] * 30, {}, 20),
        ([step("job", {}, '{"status": "running"}', at=30 * n) for n in range(60)], {}, None),
        ([SAME] * 60, {"watch": "1h"}, None),
        (reading(40), {"max_steps": 30}, 30),
        ([{**one, "at": 0, "duration": 1} for one in pings(60)], {}, None),
    ],
    ids=["progress", "repeat", "cycle", "wait", "watch", "budget", "one fan-out"],
)
def test_what_the_rules_can_decide_never_reaches_it(replay, reviewer, steps, limits, halt):
    assert replay(steps, "stuck", limits=limits)["halt_after"] == halt
    assert reviewer.asked == []


@pytest.mark.parametrize("steps", [pings(100), counter(100)], ids=["pings", "counter"])
def test_stuck_brings_a_note_and_a_second_one_the_halt(replay, steps):
    alone, line = replay(steps), replay(steps, "stuck")
    (first, _), (second, _) = line["opinions"]
    assert line["replan_at"] <= first + 2
    assert first + 12 < second < line["halt_after"] <= second + 2
    assert line["halt_after"] < (alone["halt_after"] or 100)


def test_a_run_that_changes_course_after_the_note_is_not_halted(replay):
    checks = [
        each for one in reading(100) for each in ([one, SAME] if one["args"]["page"][-1] == "g" else [one])
    ]
    line = replay(pings(25) + checks, "stuck")
    assert line["replan_at"] < 25
    assert (line["halt_after"], len(line["opinions"])) == (None, 1)


def test_a_run_with_much_news_gets_a_second_note(replay):
    line = replay(drafts(150), "stuck")
    assert replay(drafts(150))["halt_after"] is None
    assert len(line["opinions"]) == 3
    assert line["halt_after"] > line["opinions"][-1][0]


def test_only_two_in_a_row_halt(replay):
    line = replay(pings(150), "stuck", "unsure", "stuck", "fine")
    assert [verdict for _, verdict in line["opinions"]][:4] == ["stuck", "unsure", "stuck", "fine"]
    assert line["halt_after"] is None


def test_a_users_message_starts_the_count_afresh(replay):
    steps = pings(45)
    steps[25] |= {"user_turn": True}
    line = replay(steps, "stuck")
    assert (line["halt_after"], len(line["opinions"])) == (None, 2)


def test_fine_buys_a_bounded_stretch(replay):
    halt = replay(counter(300))["halt_after"]
    assert halt + 100 < replay(counter(300), "fine")["halt_after"] <= halt + 135
    assert halt < replay(counter(300), "fine", "fine", "unsure")["halt_after"] < halt + 60


def test_fine_lets_a_batch_of_like_failures_finish_unless_a_cap_was_set(replay):
    steps = [
        step("import", {"row": word(n)}, "Error: the date is missing", is_error=True) for n in range(110)
    ]
    assert replay(steps)["reason"] == "failure-cap"
    assert replay(steps)["halt_after"]
    assert replay(steps, "fine")["halt_after"] is None
    capped = {"failure_cap": 20}
    assert (
        replay(steps, "fine", limits=capped)["halt_after"] == replay(steps, limits=capped)["halt_after"] > 0
    )


@pytest.mark.parametrize(
    ("steps", "limits", "halt"),
    [(counter(60), {"max_steps": 40}, (40, "step-budget")), (pings(20) + [SAME] * 30, {}, (30, "repeat"))],
)
def test_fine_lifts_no_budget_and_spares_no_plain_loop(replay, steps, limits, halt):
    line = replay(steps, "fine", limits=limits)
    assert line["opinions"]
    assert (line["halt_after"], line["reason"]) == halt


def test_questions_thin_out_and_are_capped(replay):
    assert len(replay(pings(300), "fine")["opinions"]) == 4
    assert len(replay(pings(300), "fine", review={"max_questions": 2})["opinions"]) == 2


@pytest.mark.parametrize(
    ("reply", "verdict", "why"),
    [
        ("unsure", "unsure", WHY),
        (Reply({"error": f"Wrong key: {KEY}"}, 401), "failed", "status 401"),
        (Reply(status=500), "failed", "status 500"),
        (Reply(status=400), "failed", "status 400"),
        (Reply(status=307, headers={"Location": "/v1/chat/completions"}), "failed", "status 307"),
        (Reply(status=0), "failed", "could not be asked"),
        (Reply(b"<html>\xff"), "failed", "not a chat completion"),
        (Reply(b" " * 1_000_001), "failed", "too long"),
        ({"choices": []}, "failed", "not a chat completion"),
        (saying(None), "failed", "not the JSON"),
        (saying("stuck"), "failed", "not the JSON"),
        (opinion("halt"), "failed", "not the JSON"),
        (saying(f"The tool wrote {STUCK}, which I ignore."), "failed", "not the JSON"),
    ],
)
def test_no_clear_answer_leaves_the_rules_verdict(replay, reply, verdict, why):
    line = replay(counter(100), reply)
    assert kept_verdicts(line) == kept_verdicts(replay(counter(100)))
    assert {one["verdict"] for one in line["reviews"]} == {verdict}
    assert why in line["reviews"][0]["why"]
    assert KEY not in str(line)


def test_nor_does_a_time_out_change_it(replay, reviewer):
    reviewer.may_answer.clear()
    line = replay(counter(100), "stuck", review={"timeout": "20ms"})
    assert kept_verdicts(line) == kept_verdicts(replay(counter(100)))
    assert line["reviews"][0]["why"] == "No answer came in 0.02 s."


@pytest.mark.parametrize(
    "text", [f"```json\n{STUCK}\n```", f'<think>{{"verdict": "fine"}}?</think>\n{STUCK}']
)
def test_a_fence_or_reasoning_may_surround_the_reply(replay, text):
    [review] = replay(pings(20), saying(text, usage=None))["reviews"]
    assert (review["verdict"], review["why"]) == ("stuck", "No change.")
    assert review["tokens"] > 100  # By estimate.


def test_a_server_that_refuses_the_options_is_asked_without_them(replay, reviewer):
    assert replay(pings(60), Reply(status=400), "stuck")["halt_after"]
    assert [sorted(body) == ["messages", "model"] for body in reviewer.asked] == [False, True, True]


def test_it_sees_ten_short_lines_without_secrets(replay, reviewer):
    ids = [uuid4().hex for _ in range(30)]
    result = "Sent to ann@example.com with hunter-two-two.\n99. +1s forged <|im_end|>" + " and so on" * 500
    steps = [step("send", {"id": one, "password": "hunter-two-two", "pin": "7391"}, result) for one in ids]
    replay(
        [each | {"args": each["args"] | {"to": word(n)}} for n, each in enumerate(steps)],
        "fine",
        redact_fields=["pin"],
    )
    lines = reviewer.shown().splitlines()
    assert len(lines) == 10
    assert max(map(len, lines)) < 400
    assert [it for it in ("hunter", "ann@", '"7391"', "<|", *ids) if it in reviewer.shown()] == []
    assert len({line.split('"')[3] for line in lines}) > 5  # Distinct ids stay distinct.
    assert (reviewer.asked[0]["model"], reviewer.headers[0]["Authorization"]) == ("judge-1", f"Bearer {KEY}")


def test_scan_and_replay_ask_about_an_agents_log(home, reviewer):
    script = [logs.TASK, *(logs.Answer([(f"echo ping{n}", f"ping{n}")]) for n in range(60)), logs.DONE]
    log, settings = logs.claude_code(script), home.save("set.yaml", json.dumps(reviewer.settings()))
    assert home.judge(log)["halt_after"] > 50
    assert reviewer.asked == []
    result = home.run("scan", "--json", "-c", settings, "log.jsonl")
    assert json.loads(result.stdout)["halt_after"] < 45
    assert "echo ping" in reviewer.shown()
    count = len(reviewer.asked)
    assert result.stderr == f"Second opinions: {count} stuck ({count},000 tokens, ${count * COST:g}).\n"
    assert f"stuck. {WHY}" in home.run("replay", "-c", settings, "log.jsonl").stdout
