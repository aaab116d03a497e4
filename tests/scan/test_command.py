"""`headway scan` as its user meets it, and `headway replay` on the same logs."""

import gzip
import json
import re
from itertools import count

import pytest

from headway_proxy.protocols.encodings import zstd
from tests.scan import logs
from tests.scan.logs import DONE, PRICE, START, STATUS, TASK, WORK, Answer, loop, text_of

HEALTHY = [TASK, *WORK, DONE]
KEY = "sk-ant-api03-Zq8xT2vLp0Rk7Yw4Nc1Hs6Jd"


def test_the_screen_says_what_looped_what_it_cost_and_how_to_guard_the_next(home):
    home.save(".claude/projects/shop/stuck.jsonl", logs.claude_code(loop(110), "stuck"))
    home.save(".claude/projects/shop/fine.jsonl", logs.claude_code(HEALTHY, "fine", START + 600))
    home.save(".codex/sessions/2027/01/15/rollout-1.jsonl", logs.codex(loop(5)))
    result = home.run("scan")
    assert (result.exit_code, result.stderr) == (0, "")
    assert re.sub(r"2027-01-1\d \d\d:\d\d", "DATE", result.stdout).splitlines() == [
        "Read 3 sessions: Claude Code 2, Codex 1.",
        "They made 118 calls, which cost about $1.04 at API prices.",
        "Headway would have halted 1, and told 1 more to change course.",
        "The looping cost about $0.98, $0.87 of it after the halt.",
        "",
        "Claude Code, shop, DATE: Tidy up the shop's tree",
        "  Halted after call 10 of 110 (repeat, $0.95): shell git status",
        "  The same call to shell got the same answer 10 times.",
        "  ~/.claude/projects/shop/stuck.jsonl",
        "Codex, shop, DATE: Tidy up the shop's tree",
        "  Told at call 4 of 5 (repeat, $0.03): shell git status",
        "  The same call to shell got the same answer 4 times.",
        "  ~/.codex/sessions/2027/01/15/rollout-1.jsonl",
        "",
        "For the calls: headway replay --flagged FILE",
        "",
        "To guard the next one (the costliest spent $0.03 outside any loop):",
        "  headway run --max-cost 1 -- claude",
    ]


def test_the_suggested_cap_leaves_room_for_a_session_with_its_sub_agents(home):
    home.save("headway.yaml", f"prices: {{{logs.MODEL}: {{input: 0, output: 5000}}}}")  # $1 an answer.
    home.save("logs/main.jsonl", logs.codex(HEALTHY))
    home.save("logs/sub.jsonl", logs.codex(HEALTHY, "sub", START + 1, parent_thread_id="one"))
    shown = home.run("scan", "-c", "headway.yaml", "logs").stdout
    assert "told or halted none" in shown
    assert shown.endswith("spent $6.00 outside any loop):\n  headway run --max-cost 20 -- codex\n")


def test_a_model_with_no_price_is_named_and_no_cost_is_made_up(home):
    name = home.save("log.jsonl", text_of(logs.pi(loop(12))).replace(logs.MODEL, "house-model"))
    shown = home.run("scan", name).stdout
    assert ("$" in shown, "Costs leave out house-model" in shown) == (False, True)


def test_many_sessions_and_strange_files_fit_one_screen_with_the_costliest_first(home):
    for number in range(12):
        home.save(f"logs/{number}.jsonl", logs.pi(loop(10 + number), str(number), START + 100 * number))
        home.save(f"logs/{number}.txt", "Some notes.\n")
    result = home.run("scan", "logs", env={"LINES": "24", "COLUMNS": "80"})
    assert re.findall(r"logs/\d+", result.stdout) == ["logs/11", "logs/10"]
    assert ("And 10 more," in result.stdout, "And 9 more files" in result.stderr) == (True, True)
    assert len(result.stdout.splitlines() + result.stderr.splitlines()) <= 24
    assert home.run("scan", "--json", "logs").stderr.count("unknown format") == 12


def test_each_agents_own_variable_moves_its_usual_place(home):
    places = {
        "CLAUDE_CONFIG_DIR": ("projects/shop/one/subagents/agent-1.jsonl", logs.claude_code),
        "CODEX_HOME": ("archived_sessions/rollout-1.jsonl", logs.codex),
        "GEMINI_CLI_HOME": (".gemini/tmp/shop/chats/session-1.json", logs.gemini_document),
        "PI_CODING_AGENT_DIR": ("sessions/shop/1.jsonl", logs.pi),
        "OPENCLAW_STATE_DIR": ("agents/main/sessions/1.jsonl", logs.pi),
    }
    for number, (variable, (name, write)) in enumerate(places.items()):
        home.save(f"{variable}/{name}", write(HEALTHY, session=variable, start=START + 100 * number))
    assert set(home.scan(env={variable: str(home.path / variable) for variable in places})) == set(places)
    result = home.run("scan")
    assert (result.exit_code, str(home.path / ".codex") in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"name": "shop"}\n', "unknown format."),
        (b"\x89PNG\r\n\x1a\n\0\0", "unknown format."),
        ("", "the file is empty"),
        ("[" * 100_000, "unknown format"),
        (json.dumps(logs.atif(HEALTHY)[0], indent=2)[:900], "cut short"),
        (b"SQLite format 3\0" + b"\1" * 200, "SQLite: "),
        ('{"id": "a", "steps": []}\n', "headway replay"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_log_is_named_and_skipped(home, content, cause):
    odd, good = home.save("odd.json", content), home.save("good.jsonl", logs.pi(loop(12)))
    result = home.run("scan", odd, good)
    assert (result.exit_code, "halted 1" in result.stdout) == (0, True)
    assert (result.stderr.startswith("Skipped odd.json: "), cause in result.stderr) == (True, True)
    assert home.run("scan", odd).exit_code == 1


def test_a_half_written_last_line_is_no_error_but_a_damaged_line_is_named(home):
    lines = text_of(logs.claude_code(loop(12))).splitlines(keepends=True)
    assert home.judge("".join(lines)[:-30])["halt_after"] == 10
    assert json.loads(home.run("replay", "--json", "log.jsonl").output)["halt_after"] == 10
    home.save("log.jsonl", "".join([*lines[:2], lines[2][:40] + "\n", *lines[3:]]))
    result = home.run("scan", "log.jsonl")
    assert (result.exit_code, "halted 1" in result.stdout) == (0, True)
    assert result.stderr == "In log.jsonl: line 3 is left out: the JSON is cut short or damaged.\n"
    assert home.run("replay", "log.jsonl").exit_code == 1


def test_a_document_past_the_limit_is_refused(home, monkeypatch):
    monkeypatch.setattr("headway_proxy.replay.reading.LONGEST_LINE", 2000)
    result = home.run("scan", home.save("big.json", json.dumps(logs.atif(loop(12))[0], indent=2)))
    assert (result.exit_code, "longer than the limit of 2,000" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: zstd.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode().replace(b"clean", b"cl\xe9an \\ud83d"),
        lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=1).encode(),
    ],
    ids=range(6),
)
def test_a_log_is_read_however_it_was_saved_and_replayed_from_standard_input(home, save):
    saved = save(text_of(logs.codex(loop(12))))
    found = home.judge(saved)
    assert found["halt_after"] == 10
    assert json.loads(home.run("replay", "--json", "-", stdin=saved).output) == found | {"path": "-"}


@pytest.mark.parametrize("command", [["scan"], ["replay"], ["scan", "--json"]], ids=" ".join)
def test_a_logs_secrets_are_not_shown_and_its_text_cannot_act_on_the_terminal(home, command):
    script = [f"Use\x1b[2J {KEY} now", *[Answer([(f"\x1b]0;x\x07curl -u me:hunter22 {KEY}", "No.")])] * 12]
    text = text_of(logs.claude_code(script, "a\x1b[31m")).replace("/shop", "/sh\\u001b[Hop")
    text = text.replace('"input": {', '"input": {"password": "swordfish", ')
    shown = home.run(*command, home.save("log\x1b[K.jsonl", text)).output
    assert "repeat" in shown
    assert shown.replace("\n", "").isprintable()
    assert not re.search("Zq8x|hunter22|swordfish", shown)


def test_each_loop_of_a_session_is_priced_and_the_first_halt_is_reported(home):
    other = Answer([("cat missing", "cat: missing: No such file or directory")])
    found = home.judge(logs.pi([*loop(12), "Test it.", *WORK, *[other] * 6, DONE]))
    assert (found["halt_after"], found["reason"]) == (10, "repeat")
    assert found["loop_cost"] == pytest.approx((11 + 5) * PRICE)


@pytest.mark.parametrize(
    ("config", "halt_after", "reason"),
    [
        ("limits: {repeat_threshold: 5}", 5, "repeat"),
        ("tools: {shell: {exempt: true}}", None, None),
        ("limits: {max_steps: 3}", 3, "step-budget"),
        (f"limits: {{max_cost: {PRICE * 5.5}}}", 6, "cost-budget"),
    ],
)
def test_the_configuration_applies(home, config, halt_after, reason):
    found = home.judge(logs.claude_code(loop(12)), "-c", home.save("headway.yaml", config))
    assert (found["halt_after"], found["reason"]) == (halt_after, reason)


def test_several_processes_find_the_same_and_progress_is_shown(home, monkeypatch):
    home.save("logs/2027-01-15T08.jsonl", logs.pi(loop(12)))
    home.save("logs/2027-01-15T09.jsonl", logs.pi([*loop(12), *HEALTHY], "fork"))
    config = ("-c", home.save("headway.yaml", "limits: {repeat_threshold: 5}"))
    alone = home.run("scan", "--json", *config, "logs")
    monkeypatch.setattr("headway_proxy.scan.findings.BYTES_WORTH_WORKERS", 0)
    monkeypatch.setattr("headway_proxy.cli.progress.time.monotonic", count(step=60).__next__)
    together = home.run("scan", "--json", *config, "logs")
    assert (together.stdout, alone.stdout.count('"halt_after": 5')) == (alone.stdout, 1)
    assert together.stderr.endswith("Sessions read: 2, 100% read\n")


def test_replay_shows_a_sessions_calls_and_can_show_only_those_that_were_flagged(home):
    files = [
        home.save("stuck.jsonl", logs.claude_code([TASK, *[STATUS] * 11, *WORK])),
        home.save("fine.jsonl", logs.pi(HEALTHY, "fine")),
    ]
    everything, flagged = (
        [" ".join(line.split()) for line in home.run("replay", *flags, *files).stdout.splitlines()]
        for flags in ([], ["--flagged"])
    )
    assert (everything[0], everything[1].endswith(TASK)) == ("one", True)
    assert everything[2] == "1 shell git status success progress allow"
    assert everything[15:17] == [
        "14 shell pytest success progress allow",
        "Halted after call 10 of 14: repeat.",
    ]
    assert flagged == [*everything[:2], *everything[4:13], *everything[16:18], "Runs judged: 2. Halted: 1."]
    assert ("fine" in everything, "fine" in flagged) == (True, False)
