"""`headway replay`: its two outputs, the files that it reads, and lines that it cannot."""

import gzip
import itertools
import json
import random

import pytest
from click.testing import CliRunner

from headway_proxy.cli.main import main

SEARCH = {"tool": "search", "args": {"q": "cr\u00e8me"}, "result": "[]"}
LOOP = {"id": "loop", "steps": [SEARCH] * 8, "success": False}
HONEST = {"id": "honest", "steps": [{"tool": "calc", "args": "6*7", "result": "42"}]}
QUICK = "limits: {repeat_threshold: 5}\n"


def lines(*runs):
    return "".join(json.dumps(run, ensure_ascii=False) + "\n" for run in runs)


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*contents, config=QUICK, flags=("--json",), stdin=None, charset="utf-8"):
        (tmp_path / "headway.yaml").write_text(config)
        names = [f"runs-{number}.jsonl" for number in range(len(contents))]
        for name, content in zip(names, contents, strict=True):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        arguments = ["replay", "-c", "headway.yaml", *flags, *names]
        return CliRunner(charset).invoke(main, arguments, stdin, catch_exceptions=False)

    return run


def verdicts(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def halts(result):
    return [(verdict["id"], verdict["halt_after"]) for verdict in verdicts(result)]


def test_json_gives_one_line_a_run_in_order(replay):
    result = replay(lines(LOOP | {"steps": [SEARCH] * 12}), lines(HONEST, {"id": 7, "steps": []}), config="")
    assert (result.exit_code, result.stderr) == (0, "")
    loop, honest, empty = verdicts(result)
    assert list(loop) == ["id", "warn_at", "replan_at", "halt_after", "reason"]
    assert (loop["warn_at"], loop["replan_at"], loop["halt_after"]) == (3, 4, 10)
    assert loop["reason"] == "repeat"
    assert (honest, empty) == (dict.fromkeys(loop) | {"id": "honest"}, dict.fromkeys(loop) | {"id": 7})


def test_the_timeline_shows_each_step_and_how_each_run_ended(replay):
    shown = [" ".join(line.split()) for line in replay(lines(LOOP, HONEST), flags=()).stdout.splitlines()]
    assert shown[:2] == ["loop", "1 search empty progress allow"]
    assert shown[5].startswith("5 search empty repeat stop The same call to search")
    assert shown[6] == "Halted after call 5 of 8: repeat."
    assert shown[-3:] == ["Finished without a halt.", "", "Runs judged: 2. Halted: 1."]


def test_the_timeline_keeps_a_files_text_from_acting_on_the_terminal(replay):
    run = {"id": "a\x1b[2J\u65e5", "steps": [{"tool": "b\nc\ud800"}]}
    shown = replay(json.dumps(run), flags=(), charset="latin-1").stdout
    assert shown.startswith("a\\x1b[2J\\u65e5\n    1  b\\nc\\ud800 ")


@pytest.mark.parametrize(
    ("extra", "halt_after"),
    [
        (lambda n: {"at": 0.01 * n}, None),
        (lambda n: {"at": 0.06 * n}, 9),
        (lambda n: {"at": n}, 5),
        (lambda n: {"user_turn": n % 3 == 0}, None),
        (lambda n: {"status": 401, "result": "The token has expired."}, 2),
        (lambda n: {"status": 429, "headers": {"Retry-After": 3}}, None),
        (lambda n: {"status": 429, "headers": {"Retry-After": "600"}}, 3),
        (lambda n: {"result": {"found": "abcdefghij"[n]}}, None),
    ],
    ids=["parallel", "no-chain", "in-turn", "user", "status", "waits", "hammers", "json-result"],
)
def test_each_field_of_a_step_reaches_the_judge(replay, extra, halt_after):
    run = {"id": "run", "steps": [SEARCH | extra(n) for n in range(10)]}
    config = "limits: {repeat_threshold: 5, failure_cap: 3}"
    assert halts(replay(lines(run), config=config)) == [("run", halt_after)]


@pytest.mark.parametrize(
    ("config", "halt_after"),
    [
        ("limits: {max_steps: 3}", 3),
        ("limits: {max_run_time: 7s}", 2),
        ("profiles: {short: {runs: ['lo*'], limits: {repeat_threshold: 3}}}", 3),
        (QUICK + "upstreams: {a: {url: 'http://127.0.0.1', tools: {search: {exempt: true}}}}", None),
    ],
)
def test_the_configuration_applies(replay, config, halt_after):
    assert halts(replay(lines(LOOP), config=config)) == [("loop", halt_after)]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: b"".join(gzip.compress(line.encode()) for line in text.splitlines(keepends=True)),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: text.replace("\n", "\r\n \r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_a_file_is_read_however_it_was_saved_and_from_standard_input(replay, save):
    saved = save(lines(LOOP, HONEST))
    result = replay(saved, flags=("--json", "-"), stdin=saved)
    assert (result.exit_code, halts(result)) == (0, [("loop", 5), ("honest", None)] * 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": "x", "steps": [', "not JSON"),
        (b"[1, 2]", "one run on each line"),
        (b'{"id": "x"}', "missing required field `steps`"),
        (b'{"id": "x", "steps": [{"args": 1}]}', "`tool` - at `$.steps[0]`"),
        (b'{"id": "x", "steps": [{"tool": "t", "status": "fine"}]}', "$.steps[0].status"),
        (b'{"id": "x", "steps": [{"tool": "t", "at": NaN}]}', "$.steps[0].at"),
        (b'{"id": "x", "steps": [{"tool": "t", "at": 1e300}]}', "$.steps[0].at"),
        (b'{"id": "caf\xe9", "steps": []}', "not UTF-8"),
        (b"[" * 100_000, "recursion"),
        (json.dumps([LOOP, HONEST], indent=2).encode(), "jq -c '.[]'"),
        (json.dumps(LOOP, indent="\t").encode(), "jq -c ."),
        (b"{", "indented JSON"),
    ],
    ids=range(12),
)
def test_a_bad_line_is_named_and_the_rest_are_judged(replay, line, cause):
    result = replay(lines(LOOP).encode() + b"\n" + line + b"\n" + lines(HONEST).encode())
    assert (result.exit_code, halts(result)) == (1, [("loop", 5), ("honest", None)])
    assert result.stderr.startswith("runs-0.jsonl:3: ")
    assert cause in result.stderr
    assert result.stderr.count("runs-0.jsonl") == 1


@pytest.mark.parametrize("rest", [b"", b"\n" + lines(HONEST).encode()], ids=["last", "not last"])
def test_a_line_over_the_limit_is_refused_and_the_rest_are_judged(replay, monkeypatch, rest):
    monkeypatch.setattr("headway_proxy.replay.reading.LONGEST_LINE", 2_000_000)
    long, too_long = (json.dumps(LOOP | {"remark": "a" * size}).encode() for size in (1_900_000, 5_000_000))
    result = replay(long + b"\n" + too_long + rest)
    assert (result.exit_code, [name for name, _ in halts(result)]) == (
        1,
        ["loop", "honest"][: 1 + bool(rest)],
    )
    assert result.stderr.startswith("runs-0.jsonl:2: the line is longer than the limit of 2,000,000")


@pytest.mark.parametrize("content", [b"", b"\n", gzip.compress(b"")], ids=["nothing", "blank", "gzip"])
def test_an_empty_file_does_not_pass_for_a_clean_result(replay, content):
    result = replay(content)
    assert (result.exit_code, result.stderr.splitlines()[0]) == (1, "runs-0.jsonl:1: the file is empty")


def test_a_cut_gzip_file_gives_up_every_whole_line_and_the_next_file_is_read(replay):
    cut = gzip.compress(lines(LOOP, HONEST, LOOP).encode(), compresslevel=0)[:-40]
    result = replay(cut, lines(HONEST))
    assert (result.exit_code, halts(result)) == (1, [("loop", 5), ("honest", None), ("honest", None)])
    assert result.stderr.startswith("runs-0.jsonl:3: the compressed data is cut short")


def test_a_missing_file_is_named_before_any_work(replay):
    result = replay(lines(LOOP), flags=("absent.jsonl",))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "absent.jsonl" in result.stderr


def test_any_values_in_a_step_give_a_verdict_or_a_named_line(replay):
    chance = random.Random(1)
    values = [
        None,
        True,
        -1,
        0,
        429,
        10**30,
        1.5,
        float("inf"),
        "",
        "\ud800 a",
        "2031-01-01T00:00:00Z",
        [],
        {},
    ]
    values += [[[None]], {"Retry-After": "soon"}, {"retry-after": 1e999}, {"\udfff": "\ud800"}, {"error": 1}]
    fields = ["tool", "args", "result", "status", "headers", "is_error", "user_turn", "at"]
    steps = [SEARCH | {name: chance.choice(values) for name in chance.sample(fields, 2)} for _ in range(600)]
    result = replay("\n".join(json.dumps({"id": "\ud800", "steps": [step] * 3}) for step in steps))
    assert len(verdicts(result)) > 100
    assert len(verdicts(result)) + result.stderr.count("runs-0.jsonl:") == len(steps)


def test_a_long_job_shows_progress_apart_from_its_output(replay, monkeypatch):
    monkeypatch.setattr("time.monotonic", itertools.count(step=60).__next__)
    result = replay(lines(LOOP), lines(LOOP))
    assert result.stderr.splitlines() == ["Runs judged: 1, 50% read", "Runs judged: 2, 100% read"]
    assert len(verdicts(result)) == 2


@pytest.mark.parametrize(("run", "halted"), [(HONEST, 0), (LOOP, 1)])
def test_the_totals_of_one_run_are_numbers(replay, run, halted):
    assert replay(lines(run), flags=()).stdout.endswith(f"Runs judged: 1. Halted: {halted}.\n")
