"""The table of halting points in docs/judging.md is what the judge does."""

from pathlib import Path

import pytest

from tests.judging.script import NOUNS, Script, judge, play

PAGE = Path(__file__).parents[2] / "docs" / "judging.md"
TEXT = "The kettle is on the second shelf.\nThe ladle is in the drawer."
ERROR = "Error: unknown column 'weight'"


def padded(n):
    return f"find the kettle {' '.join(NOUNS[:n])}"


def edit_or_test(s, n):
    s("edit", {"file": f"part{n}.py"}, "ok", wait=5) if n % 2 else s("test", {}, ERROR, wait=5)


LOOPS = {
    "Same call, same answer": lambda s, n: s("t", {}, TEXT, wait=5),
    "Same call, same failure": lambda s, n: s("t", {}, ERROR, wait=5),
    "Same call, nearly the same answer": lambda s, n: s("t", {}, f"{TEXT}\nDesk {s.randint(1, 999)}", wait=5),
    "Same call, an answer with a counter beside it": lambda s, n: s("t", {}, f"{TEXT}\nNo. {n}", wait=5),
    "A key pressed again": lambda s, n: s("t", {"key": "Tab"}, "Pressed.", wait=5),
    "Same call after `sleep 5`": lambda s, n: s("t", "sleep 5; look", TEXT, wait=6),
    "Same call, 30 s or more apart": lambda s, n: s("t", {}, TEXT, wait=31),
    "Two calls in turn": lambda s, n: s("t", {"n": n % 2}, TEXT + NOUNS[n % 2], wait=5),
    "Rewordings, same answer": lambda s, n: s("t", padded(n), TEXT, wait=5),
    "Any calls to one tool, same failure": lambda s, n: s("t", {"n": n}, ERROR, wait=5),
    "Fresh edits in turn with one failing test": edit_or_test,
    "Dead credential": lambda s, n: s("t", {"n": n}, "Invalid API key", 401, wait=5),
    "Throttle retried at once": lambda s, n: s("t", {}, "", 429, headers={"Retry-After": 60}, wait=1),
    "Job pending for ever, polled every 30 s": lambda s, n: s("t", {}, {"status": "queued"}, wait=30),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_the_documented_points(loop):
    s = Script()
    for n in range(260):
        LOOPS[loop](s, n)
    verdicts = [judge(s.steps, sensitivity=name) for name in ("strict", "balanced", "patient")]
    row = " | ".join([loop, *(f"{verdict.replan_at}, {verdict.halt_after}" for verdict in verdicts)])
    assert f"| {row} |" in PAGE.read_text(encoding="utf-8").splitlines(), row


def test_the_detail_counts_the_calls_that_were_made():
    s = Script()
    s("t", {"lines": "1-9"}, TEXT)
    for _ in range(7):
        s("t", {"lines": "1-2"}, TEXT)
    last = play(s.steps)[-1]
    assert last.verdict.detail == f"The same call to t got the same answer {last.number - 1} times."


def test_the_status_of_an_envelope_does_not_change_a_flagged_failure():
    def decisions(status):
        s = Script()
        for noun in NOUNS[:12]:
            s(
                "run",
                {"command": f"cd /srv/{noun}"},
                "exec failed: no such file or directory",
                status,
                is_error=True,
            )
        return [step.verdict.decision for step in play(s.steps)]

    assert decisions(200) == decisions(None)
    assert "replan" in decisions(200)


@pytest.mark.parametrize("upstream", ["", "shop "])
def test_guessing_at_the_names_of_tools_is_halted(upstream):
    s = Script()
    for n in s.turns():
        name = f"{NOUNS[n % 40]}_{NOUNS[n // 40]}"
        s(upstream + name, {}, f"I don't know {name}. Choose from: locate, refuel, roster.")
    assert judge(s.steps).reason == "failure-cap"
