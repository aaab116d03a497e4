"""What `headway run` says, saves and exits with."""

import asyncio
import json
import os
import re
import shlex
from subprocess import PIPE

import pytest
from aiohttp import ClientSession

from tests.launch.stage import AGENT, HEADWAY, PATIENCE, STOPPED, next_line, python
from tests.redis_server import RedisServer

PRICES = {"gpt-4o": {"input": 100, "output": 500}}


async def test_a_healthy_run_keeps_its_output_and_status_and_is_reported(stage):
    ended = await stage.run(*stage.config(prices=PRICES), "--", *AGENT, "hello", "exit:7")
    assert (ended.status, ended.out) == (7, "Here is what I have.\n")
    assert "1 call, 1,200 tokens (1,000 in, 200 out), $0.20." in ended.err
    assert "A run has no cap." in ended.err
    assert "Nothing was halted." in ended.err
    assert "WARNING" not in ended.err
    assert f"Report: {stage.folder}/.local/state/headway/reports/run-" in ended.err
    report = ended.report
    assert (report["version"], report["calls"], report["halts"]) == (1, 1, [])
    assert report["spend"]["cost"] == pytest.approx(0.2)
    assert report["exit"] == {"status": 7, "command_status": 7, "stopped": False, "terminated": False}
    assert "hello" not in json.dumps(report)


async def test_a_wrapped_up_loop_cannot_pass_for_success(stage):
    report = stage.folder / "new" / "report.json"
    ended = await stage.run("--report", report, "--run", "night/1 é?", "--", *AGENT, "loop:home-made")
    assert ended.status == STOPPED
    assert ended.out.startswith("Stopped by Headway")
    saved = json.loads(report.read_text())
    (halt,) = saved["halts"]
    assert (saved["run"], saved["exit"]["command_status"], halt["lifted"]) == ("night/1 é?", 0, False)
    assert f"Stopped a conversation (repeat): {halt['detail']}" in ended.err
    assert "out), about $0." in ended.err
    assert "at the fallback price, for home-made" in ended.err


async def test_observing_says_what_would_have_been_halted_and_changes_nothing(stage):
    ended = await stage.run("--observe", "--", *AGENT, "loop")
    assert (ended.status, len(stage.received)) == (0, 15)
    assert "Would have stopped a conversation (repeat)" in ended.err


@pytest.mark.parametrize(("then", "status"), [("look", 0), ("write a title", STOPPED)])
async def test_a_stopped_conversation_is_the_end_unless_another_takes_a_step(stage, then, status):
    ended = await stage.run("--", *AGENT, "loop", then)
    assert ended.status == status
    assert "Stopped a conversation" in ended.err


@pytest.mark.parametrize(("tasks", "status"), [(["hello"], 0), (["hello", "more"], STOPPED)])
async def test_a_spent_budget_is_a_stop_only_if_it_refused_something(stage, tasks, status):
    ended = await stage.run("--max-tokens", "1100", "--max-cost", "5", "--", *AGENT, *tasks)
    assert "A run is capped at $5.00 or 1,100 tokens." in ended.err
    assert (ended.status, len(stage.received)) == (status, 1)


async def test_an_agent_that_ignores_its_stop_is_ended_even_under_a_wrapper(stage):
    # The agent holds the pipes, so this returns only once it is gone.
    ended = await stage.run("--grace", "0.5s", "--", "sh", "-c", f"{shlex.join(AGENT)} spin; true")
    assert ended.status == STOPPED
    assert "asked to end" in ended.out
    assert "so Headway ended it" in ended.err
    assert ended.report["exit"]["terminated"]


async def test_a_stopped_agent_that_is_quiet_may_finish_and_an_operator_can_resume_it(stage):
    process = await stage.start("--run", "job", "--grace", "0", *AGENT, "loop", "wait", "hello", stdin=PIPE)
    assert (await next_line(process.stdout)).startswith("Stopped by Headway")
    admin_url, token = (await stage.run(verb="dashboard")).out.strip().split("/#token=")
    async with ClientSession(headers={"Authorization": f"Bearer {token}"}) as client:
        assert (await client.post(f"{admin_url}/api/runs/job/resume")).status == 200
    ended = await stage.finish(process, b"\n")
    assert (ended.status, ended.report["state"], ended.report["exit"]["terminated"]) == (0, "running", False)
    assert token not in ended.err


async def test_a_run_outlives_its_idle_expiry(stage, store_url):
    config = stage.config(store=store_url, runs={"idle_expiry": "1.5s"})
    ended = await stage.run(*config, "--", *AGENT, "hello", "sleep:2", "more")
    assert (ended.report["calls"], ended.report["spend"]["tokens"]) == (2, 2400)


async def test_calls_of_an_earlier_launch_do_not_hide_that_none_came(stage, redis_url):
    await stage.run("--store", redis_url, "--run", "job", "--", *AGENT, "hello")
    ended = await stage.run("--store", redis_url, "--run", "job", "--", "true")
    assert "NO CALL CAME THROUGH" in ended.err
    assert (ended.status, ended.report["reached"], ended.report["calls"]) == (0, False, 1)
    assert len(list(stage.folder.glob(".local/state/headway/reports/job.*.json"))) == 2


async def test_a_name_starts_afresh_unless_a_command_is_still_running_under_it(stage):
    first = await stage.start("--run", "job", "--", *AGENT, "hello", "wait", stdin=PIPE)
    await next_line(first.stdout)
    beside = await stage.run("--run", "job", "--", *AGENT, "loop")
    assert (beside.status, "the two share its budgets and halts" in beside.err) == (STOPPED, True)
    assert (await stage.finish(first, b"\n")).report["calls"] == beside.report["calls"]
    later = await stage.run("--run", "job", "--", *AGENT, "hello")
    assert (later.status, later.report["calls"], later.report["spend"]["tokens"]) == (0, 1, 1200)


async def test_a_call_that_is_not_judged_still_came_through(stage):
    listing = "import os, urllib.request; urllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/models')"
    ended = await stage.run("--", *python(listing))
    assert (ended.report["reached"], ended.report["calls"]) == (True, 0)
    assert "NO CALL" not in ended.err
    assert "does not judge" in ended.err


async def test_a_websocket_that_was_not_read_is_named(stage):
    code = """
import os
from websockets.sync.client import connect
for variable, path in ("OPENAI_BASE_URL", "/responses"), ("GOOGLE_GEMINI_BASE_URL", "/live"):
    connect(os.environ[variable].replace("http", "ws", 1) + path).close()
"""
    ended = await stage.run("--", *python(code))
    (warning,) = ended.report["warnings"]
    assert warning.startswith("A WebSocket to gemini was not read")
    assert warning in ended.err
    assert ended.err.count("WebSocket") == 1


async def test_a_terminal_hears_of_unread_traffic_while_the_command_runs(stage):
    code = """
import os, urllib.request
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/batches", b'{"input_file_id": "f"}')
input()
"""
    screen, terminal = os.openpty()
    process = await stage.start("--max-cost", "1", "--", *python(code), stdin=PIPE, stderr=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", 0) as lines:
        while b"cannot read" not in shown:
            shown = await asyncio.wait_for(asyncio.to_thread(lines.readline), PATIENCE)
        assert b"/v1/batches, so the cap may not count" in shown
        await stage.finish(process, b"\n")
        while b"Warning" not in shown:
            shown = lines.readline()
    assert b"the totals may be too low" in shown


async def test_a_store_that_dies_costs_neither_the_status_nor_the_report(stage):
    with RedisServer(stage.folder) as redis:
        process = await stage.start("--store", redis.url, "--", *AGENT, "hello", "wait", "exit:3", stdin=PIPE)
        await next_line(process.stdout)
    ended = await stage.finish(process, b"\n")
    assert (ended.status, ended.report["complete"]) == (3, False)
    assert "could not be read from the store" in ended.err
    assert "NO CALL" not in ended.err


@pytest.mark.parametrize(
    ("variable", "kept_in"), [("HEADWAY_STATE_DIR", "named"), ("XDG_STATE_HOME", ".local/state/headway")]
)
async def test_reports_and_the_records_of_proxies_share_one_folder(stage, variable, kept_in):
    await stage.run("--", "true", env={variable: str(stage.folder / "named")})
    assert {path.stem.partition("-")[0] for path in (stage.folder / kept_in).iterdir()} == {
        "proxies",
        "reports",
        "store",
    }


async def test_a_report_that_cannot_be_saved_falls_back_and_never_costs_the_status(stage):
    (stage.folder / "file").touch()
    arguments = ("--report", "file/report.json", "--", *python("exit(9)"))
    ended = await stage.run(*arguments)
    assert "cannot save the report to file/report.json" in ended.err
    assert ended.status == ended.report["exit"]["status"] == 9
    ended = await stage.run(*arguments, env={"HEADWAY_STATE_DIR": str(stage.folder / "file")})
    assert ended.status == 9
    assert "the report was not saved" in ended.err


async def test_nothing_in_a_made_up_run_id_reads_as_a_status_to_retry(stage):
    run_id = (await stage.run("--", *AGENT, "hello")).report["run"]
    assert re.fullmatch(r"run-20\d\d(-\d\d)+-[a-z]+", run_id)


async def test_a_nested_run_counts_in_the_outer_one_too(stage):
    inner = [HEADWAY, "run", "--report", "inner.json", "--", *AGENT, "hello"]
    ended = await stage.run("--", *inner)
    reports = [ended.report, json.loads((stage.folder / "inner.json").read_text())]
    assert [report["spend"]["tokens"] for report in reports] == [1200, 1200]
    assert reports[0]["run"] != reports[1]["run"]
    assert [request.path for request in stage.received] == ["/v1/chat/completions"]


async def test_a_tool_pattern_that_matched_nothing_is_reported_with_the_names_in_use(stage):
    ended = await stage.run(*stage.config(tools={"Search": {"exempt": True}}), "--", *AGENT, "look")
    assert "Warning: No call matched tools.Search. The latest calls were to: search." in ended.err
