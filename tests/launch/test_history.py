"""What the person at the terminal is told, and what is left of a run once its command has ended."""

import asyncio
import json
import os
import re
import shlex
import signal
import time
from pathlib import Path

import pytest
from aiohttp import ClientSession

from tests.admin.desk import QUICK, listed
from tests.admin.test_commands import findable, headway
from tests.harness import bearer
from tests.launch.stage import AGENT, PATIENCE, STOPPED, next_line, python

DAY = 86400
CALL_55_TOOLS = """
import os, time, urllib.request
for number in [*range(55), 54]:
    urllib.request.urlopen(f"{os.environ['HEADWAY_URL_API']}/{number}")
time.sleep(0.5)
"""
LOOP = """
import os, urllib.request
for _ in range(4):
    query = "/search?q=night+train%1B[2J&api_key=hunter2hunter2"
    urllib.request.urlopen(os.environ["HEADWAY_URL_API"] + query)
"""


@pytest.fixture
def state(stage, monkeypatch):
    """The test's own commands use the folder that the staged ones do."""
    monkeypatch.setenv("HEADWAY_STATE_DIR", str(folder := stage.folder / ".local/state/headway"))
    return folder


async def test_ended_runs_are_listed_shown_and_resumed_with_no_proxy(stage, state, rig):
    assert (await stage.run("--run", "nightly", *AGENT, "look", "exit:3")).status == 3
    ended = await stage.run("--run", "nightly", "--max-steps", "2", *AGENT, "loop")
    assert "See its steps: headway show nightly\n" in ended.err
    assert "Let it go on: headway resume nightly --extra-steps AMOUNT\n" in ended.err

    listing, program = json.loads((await headway("runs", "--json")).stdout), Path(AGENT[0]).name
    latest, earlier = listing["runs"]
    assert re.fullmatch(r"nightly@\d{8}-\d{6}", earlier["run"])
    assert [run["command"]["exit_status"] for run in (latest, earlier)] == [STOPPED, 3]
    assert sum(day["tokens"] for day in listing["days"]) == 4 * 1200
    assert [sum(day[name] for day in listing["days"]) for name in ("runs", "halted")] == [2, 1]
    table = (await headway("runs", program)).stdout
    assert re.search(rf"nightly@\S+ +{program} in ~ +ended +1 +2,400", table), table
    assert re.search(r"DAY +RUNS +HALTED +STEPS +TOKENS +COST\n\d{4}-", table)
    assert (await headway("runs", "--state", "running")).stdout == "No run matches.\n"
    assert "with status 3" in (await headway("show", earlier["run"])).stdout
    assert b"agent.py" not in b"".join(path.read_bytes() for path in state.glob("store*"))

    with findable(await rig.start()):  # A proxy on another store does not hide them.
        resumed = await headway("resume", "nightly", "--extra-steps", "5")
    assert re.search("with all its options.* --run=nightly\n", resumed.stdout)
    assert "headway run" not in resumed.stdout  # One to paste would lack the options that are not stored.
    rig.clock.now = time.time() + 89 * DAY
    later = await rig.start(store="local")
    assert (len(await listed(later)), (await later.state("nightly"))["calls"]) == (2, 2)
    await later.stop()

    again = await stage.run("--run", "nightly", "--max-steps", "2", *AGENT, "hello")
    assert (again.status, again.report["calls"]) == (0, 3)
    assert "Its own caps are raised by 5 steps." in again.err

    dashboard = await stage.start(verb="dashboard")
    url, token = (await next_line(dashboard.stdout)).split("/#token=")
    async with ClientSession() as client, client.get(f"{url}/api/overview", headers=bearer(token)) as seen:
        assert sum(day["tokens"] for day in (await seen.json())["days"]) == 5 * 1200
    dashboard.send_signal(signal.SIGINT)
    assert (await stage.finish(dashboard)).status == 0


async def test_after_a_loop_and_a_spent_budget_the_command_and_show_give_the_same_advice(stage, state):
    ended = await stage.run("--run", "job", "--max-tokens", "14000", *AGENT, "loop", "a", "b")
    assert [halt["reason"] for halt in ended.report["halts"]] == ["repeat", "token-budget"]
    advice = (
        "Let it go on: headway resume job --extra-tokens AMOUNT\nIf it was no loop: headway false-alarm job\n"
    )
    assert advice in ended.err.replace("headway: ", "")
    assert advice in (await headway("show", "job")).stdout


@pytest.mark.parametrize("decision", ["stop", "pause"])
async def test_a_log_has_the_same_line_for_a_halt_as_under_serve(stage, decision):
    options = stage.config(limits={"on_stuck": decision, "hold": "off"})
    ended = await stage.run(*options, "--run", "job", *AGENT, "loop")
    line = f'^headway: {decision} run="job" step=10 tool="search" outcome=empty reason=repeat detail='
    assert len(re.findall(line, ended.err, re.MULTILINE)) == 1


async def test_of_more_halts_than_a_report_holds_each_is_told_once_and_the_last_are_kept(stage):
    tools = {f"/{n}": {"name": f"tool-{n}", "limits": {"max_steps": 1 + (n == 54)}} for n in range(55)}
    options = stage.config(upstreams={"api": {"url": stage.url, "tools": tools}})
    ended = await stage.run(*options, *python(CALL_55_TOOLS))
    assert ended.err.partition("the command's status")[0].count("step-budget") == 55
    assert ["2 of its 2" in halt["detail"] for halt in ended.report["halts"]] == [False] * 49 + [True]


async def test_the_call_that_looped_is_shown_only_on_a_terminal_and_never_kept(stage, state):
    arguments = [*stage.config(limits=QUICK, upstreams={"api": stage.url}), *python(LOOP)]
    screen, terminal = os.openpty()
    on_terminal, piped = await asyncio.gather(stage.run(*arguments, stderr=terminal), stage.run(*arguments))
    shown = os.read(screen, 10_000).decode()
    os.close(screen), os.close(terminal)
    assert (on_terminal.status, piped.status) == (STOPPED, STOPPED)
    assert re.search(
        r'4 times\.\s+headway:   api GET /search .*night train.* -> \{"results": \[\]\}', shown
    ), shown
    assert not re.search("hunter2|\x1b", shown)
    assert "night train" not in piped.err
    assert not any(b"night train" in path.read_bytes() for path in state.rglob("*") if path.is_file())


async def test_a_paused_agent_waits_and_goes_on_after_the_command_that_was_printed(stage, state):
    run = "-it's $(a) job"
    process = await stage.start(*stage.config(limits={"on_stuck": "pause"}), f"--run={run}", *AGENT, "loop")
    told = (await asyncio.wait_for(process.stderr.readuntil(b"another terminal: "), PATIENCE)).decode()
    assert "Paused a conversation (repeat): The same call to search" in told
    _, *command = shlex.split(await next_line(process.stderr))
    assert "cannot resume itself" in (await headway(*command, HEADWAY_RUN=run)).stderr
    assert "cannot resume itself" in (await headway("false-alarm", f"red:{run}", HEADWAY_RUN=run)).stderr
    assert (len(stage.received), process.returncode) == (10, None)
    assert (await headway(*command)).exit_code == 0
    assert ((await stage.finish(process)).status, len(stage.received)) == (0, 15)


async def test_a_killed_command_is_listed_as_ended_and_its_run_can_be_resumed(stage, state):
    options = [*stage.config(limits={"on_stuck": "pause"}), "--run=job"]
    process = await stage.start(*options, *AGENT, "loop")
    await asyncio.wait_for(process.stderr.readuntil(b"another terminal: "), PATIENCE)
    assert "killed" not in (await headway("show", "job")).stdout
    os.killpg(process.pid, signal.SIGKILL)
    await process.wait()

    shown = (await headway("show", "job")).stdout
    assert ("halted, ended" in shown, ", killed after " in shown, "waiting" in shown) == (True, True, False)
    assert "Its command has ended" in (await headway("resume", "job")).stdout
    assert (await headway("runs", "--state", "running")).stdout == "No run matches.\n"
    again = await stage.run(*options, *AGENT, "hello")
    assert "was resumed, so it goes on" in again.err


async def test_what_an_observed_upstream_would_have_halted_is_reported(stage):
    upstreams = {"api": {"url": stage.url, "mode": "observe"}}
    ended = await stage.run(*stage.config(limits=QUICK, upstreams=upstreams), *python(LOOP))
    assert (ended.status, [halt["observed"] for halt in ended.report["halts"]]) == (0, [True])
    assert re.search(r"Would have stopped [a-z ]+ \(repeat\): The same call", ended.err), ended.err


async def test_with_no_proxy_an_order_follows_the_file(stage, state, rig):
    rig.clock.now = time.time()
    tools, runs = {"*": {"limits": QUICK}}, {"idle_expiry": "30d", "halted_expiry": "30d"}
    proxy = await rig.start({"tools": tools}, store="local", runs=runs)
    await proxy.until_halted()
    admin = {"listen": proxy.admin_url.removeprefix("http://")}
    await proxy.stop()
    stage.config(upstreams={"api": {"url": stage.url, "tools": tools}}, runs=runs, admin=admin)
    marked = await headway("false-alarm", "job", "-c", str(stage.folder / "headway.yaml"))
    assert marked.stdout.startswith("upstreams:\n  api:\n    tools:\n"), marked.stderr
    rig.clock.now = time.time() + 29 * DAY
    assert len(await listed(await rig.start(store="local"))) == 1


async def test_a_command_does_not_erase_the_halted_run_of_a_standing_proxy(stage, state, rig):
    rig.clock.now = time.time()
    proxy = await rig.start(store="local", limits=QUICK)
    await proxy.until_halted()
    ended = await stage.run("--run=job", *AGENT, "hello")
    assert (ended.status, "begun through another proxy" in ended.err) == (STOPPED, True)
    assert (await proxy.call())["Decision"] == "stop"
