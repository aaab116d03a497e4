"""`headway runs`, `show`, `pause`, `resume` and `stop`, and how they find a proxy."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from headway_proxy.cli.main import main
from headway_proxy.system.discovery import announced, local_proxies
from tests.admin.desk import QUICK, TRIALS, encoded, get, work
from tests.harness import ADMIN_TOKEN


async def headway(*arguments, **env):
    return await asyncio.to_thread(CliRunner().invoke, main, arguments, env=env, catch_exceptions=False)


def findable(proxy):
    return announced(proxy.admin_url, ADMIN_TOKEN, "serve")


def address(proxy):
    return proxy.admin_url.removeprefix("http://")


@pytest.fixture
async def proxy(rig):
    proxy = await rig.start(limits=QUICK | {"max_steps": 6}, profiles=TRIALS)
    await proxy.until_halted()
    return proxy


@pytest.fixture
def found(proxy):
    with findable(proxy):
        yield proxy


async def test_runs_are_a_table_for_people_and_json_for_scripts(found):
    await found.until_halted(run="trial-1")
    await work(found, run="fine")
    table, days = (await headway("runs")).stdout.split("\n\n")
    assert days.split()[7:10] == ["3", "1", "9"]
    heading, *rows = [re.split(r"\s{2,}", line) for line in table.splitlines()]
    assert heading == ["RUN", "STATE", "STEPS", "ACTIVE", "WHY"]
    assert [row[:3] for row in rows] == [
        ["fine", "running", "1"],
        ["trial-1", "would stop", "4"],
        ["job", "stopped", "4"],
    ]
    listing = json.loads((await headway("runs", "--flag", "halted", "--json")).stdout)
    assert [run["run"] for run in listing["runs"]] == ["job"]
    assert "1 of 3 runs" in (await headway("runs", "-n", "1")).stdout
    assert (await headway("runs", "nothing")).stdout == "No run matches.\n"


async def test_show_says_why_and_what_to_do(found):
    run, shown = await get(found, "runs/job"), (await headway("show", "job")).stdout
    assert run["detail"] in shown
    assert re.search(r"4 +api GET /search +empty +repeat +stop", shown)
    assert "headway resume job\n" in shown
    assert json.loads((await headway("show", "job", "--json")).stdout) == run


async def test_show_prints_every_step_that_it_cites_with_its_excerpt(rig):
    proxy = await rig.start(mode="observe", limits=QUICK, summaries="full")
    await proxy.until_halted("/search?q=walrus")
    await work(proxy, 5)
    with findable(proxy):
        shown = (await headway("show", "job", "-n", "2")).stdout
    assert "Steps 2-4." in shown
    assert re.findall(r"(?m)^ *(\d+|\.\.\.)(?:  api GET|$)", shown) == ["2", "3", "4", "...", "8", "9"]
    assert (shown.count(" stop "), shown.count("would be refused")) == (1, 2)
    assert re.search(r"2-4  .*walrus.* -> .*results", shown)


async def test_a_grant_is_shown_as_a_limit_and_not_given_twice_by_running_the_command_again(found):
    await found.call()
    grant = ("resume", "job", "--extra-steps", "4", "--extra-cost", "0.015")
    assert "Limits: 10 steps\n" in (await headway(*grant)).stdout
    assert "another --id" in (await headway(*grant)).stderr
    shown = (await headway("show", "job")).stdout
    assert re.search(r"1 call refused.*\nLimits: 10 steps\n.*\+4 steps, \+\$0\.015\n", shown)
    assert re.search("api GET /search +refused once", shown)
    assert "Limits: 14 steps\n" in (await headway(*grant, "--id", "more")).stdout
    await headway("stop", "job", "--why", "It is deleting files")
    assert re.search("lifted the stop.*deleting files", (await headway(*grant)).stdout)


async def test_a_run_is_steered(found):
    result = await headway(
        "resume", "job", "--note", "Use the cache.", "--why", "Looked fine", "--leave-alone"
    )
    assert result.stdout == "job is running (it was stopped).\n"
    assert (await found.call())["Advice"].endswith("Use the cache.")
    for order, status in (("pause", 423), ("stop", 400)):
        assert (await headway(order, "job")).exit_code == 0
        assert (await found.call()).status == status
    assert (
        "by command: Looked fine; left alone; note: Use the cache." in (await headway("show", "job")).stdout
    )


async def test_resuming_a_spent_budget_names_the_flag(found):
    await work(found, 6, run="spent")
    assert re.search("will halt again.*--extra-steps", (await headway("resume", "spent")).stderr)
    assert (await headway("resume", "spent", "--extra-steps", "1")).stderr == ""
    assert not (await work(found, run="spent"))[0].refused


async def test_what_others_wrote_cannot_drive_the_terminal(found):
    run = "[red]a b[/red] :smile:"
    await work(found, run=encoded(run))
    await headway("resume", run, "--note", "\x1b[2Jgone\nforged")
    assert run in (await headway("runs")).stdout
    assert r"\x1b[2Jgone\nforged" in (await headway("show", run)).stdout


async def test_flags_beat_variables_which_beat_the_file(proxy, tmp_path):
    file = tmp_path / "headway.yaml"
    file.write_text(f"admin: {{listen: '{address(proxy)}', token: '${{MINE}}'}}\nsecret: ${{NOT_SET_HERE}}\n")
    for flags, env, status in [
        (["-c", str(file)], {"MINE": ADMIN_TOKEN}, 0),
        ([], {"HEADWAY_CONFIG": str(file), "MINE": ADMIN_TOKEN}, 0),
        (["-c", str(file)], {"MINE": ADMIN_TOKEN, "HEADWAY_ADMIN_TOKEN": "wrong"}, 1),
        (["--token", ADMIN_TOKEN], {"HEADWAY_ADMIN": address(proxy), "HEADWAY_ADMIN_TOKEN": "wrong"}, 0),
        (["--admin", proxy.admin_url], {"HEADWAY_ADMIN": proxy.url, "HEADWAY_ADMIN_TOKEN": ADMIN_TOKEN}, 0),
    ]:
        assert (await headway("show", "job", *flags, **env)).exit_code == status, (flags, env)


async def test_each_error_says_what_to_do_next(proxy):
    gone = await proxy.rig.start()
    await gone.stop()
    token = ["--token", ADMIN_TOKEN]
    for arguments, advice in [
        (["runs"], "headway serve"),
        (["runs", "--admin", address(proxy)], "needs its token"),
        (["dashboard", "--admin", address(proxy)], "needs its token"),
        (["runs", "--admin", address(proxy), "--token", "wrong"], "refused the token"),
        (["runs", "--admin", address(gone), *token], "Check that the proxy is running"),
        (["runs", "--admin", address(gone)], "Check that the proxy is running"),
        (["runs", "--admin", proxy.url], "not the one that agents use"),
        (["runs", "--admin", proxy.url, *token], "not the one that agents use"),
        (["runs", "--admin", "a:b:c", *token], "brackets"),
        (["stop", "nobody", "--admin", address(proxy), *token], "`headway runs` lists them"),
        (["resume", "job", "--extra-time", "soon", "--admin", address(proxy), *token], "such as 30s"),
        (["stop", "job", "--why", "w" * 500, "--admin", address(proxy), *token], "'--why': expected at most"),
    ]:
        result = await headway(*arguments)
        assert (result.exit_code != 0, result.stdout, advice in result.stderr) == (True, "", True), (
            result.stderr
        )


async def test_a_run_is_found_among_several_proxies_but_never_guessed(found):
    other = await found.rig.start()
    await work(other, run="elsewhere")
    await work(other)
    with findable(other):
        assert json.loads((await headway("runs", "--json")).stdout)["total"] == 3
        assert (await headway("pause", "elsewhere")).exit_code == 0
        assert (
            f"--admin {address(found)} or --admin {address(other)}" in (await headway("pause", "job")).stderr
        )
        assert (await other.state())["state"] == "running"
        assert (await headway("pause", "job", "--admin", address(other))).exit_code == 0


async def test_proxies_on_one_store_are_one(redis_rig):
    one, other = await redis_rig.start(), await redis_rig.start()
    await work(one)
    with findable(one), findable(other):
        assert (await headway("pause", "job")).exit_code == 0
        assert json.loads((await headway("runs", "--json")).stdout)["total"] == 1


def test_a_record_is_private_and_lasts_as_long_as_its_proxy(state_dir):
    with announced("http://0.0.0.0:1", "secret", "run"):
        [proxy], [record] = local_proxies(), state_dir.glob("*/*")
        assert (proxy.admin_url, proxy.token, proxy.command) == ("http://127.0.0.1:1", "secret", "run")
        assert [path.stat().st_mode & 0o777 for path in (record, record.parent)] == [0o600, 0o700]
    assert not record.exists()


def test_the_record_of_a_killed_proxy_is_ignored_and_removed(state_dir):
    program = (
        "from headway_proxy.system.discovery import announced\n"
        "with announced('http://127.0.0.1:1', 't', 'serve'): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert len(local_proxies()) == 1
        child.kill()
        child.wait()
    assert len(list(state_dir.glob("*/*"))) == 1
    assert (local_proxies(), list(state_dir.glob("*/*"))) == ([], [])


def test_no_token_is_left_in_a_folder_that_others_can_read(state_dir):
    with announced("http://127.0.0.1:1", "t", "serve"):
        [folder] = state_dir.iterdir()
    folder.chmod(0o755)
    with announced("http://127.0.0.1:1", "t", "serve"):
        assert list(folder.iterdir()) == []


async def test_a_wrong_duration_is_a_mistake_in_usage_and_resumes_nothing(found):
    result = await headway("resume", "job", "--extra-time", "soon")
    assert result.exit_code == 2
    assert re.search("--extra-time.*expected a duration", result.stderr)
    assert (await found.call()).refused
    assert (await headway("resume", "job", "--extra-time", "10m")).exit_code == 0
    assert (await get(found, "runs/job"))["grant"]["run_time"] >= 600
