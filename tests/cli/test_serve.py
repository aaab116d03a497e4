"""`headway serve` as a process of its own."""

import asyncio
import os
import re
import signal
import socket

import pytest
from aiohttp import ClientError
from click.testing import CliRunner

from headway_proxy.build import build_name
from headway_proxy.cli.main import main
from tests.harness import Answer, bearer, eventually
from tests.serving.served import HEADWAY, serving


@pytest.fixture
async def serve(rig, tmp_path):
    async with serving(tmp_path, "--upstream", f"api={rig.upstream.url}") as start:
        yield start


async def call_held_while_draining(rig, served, number):
    arrived, release = asyncio.Event(), asyncio.Event()

    async def hold():
        arrived.set()
        await release.wait()

    async def is_draining():
        try:
            return (await rig.fetch(f"{served.url}/_headway/ready")).status == 503
        except ClientError:
            return True

    promise = rig.upstream.promise(Answer(b"late", before=hold))
    call = asyncio.create_task(rig.fetch(f"{served.url}/api/slow", headers=promise))
    await arrived.wait()
    served.process.send_signal(number)
    await eventually(is_draining)
    return call, release


async def test_the_banner_is_enough_to_use_it_and_a_loop_is_stopped_and_logged(rig, serve):
    served = await serve()
    assert served.banner.startswith(f"Headway {build_name().partition('+')[0]}")
    assert "listening on http://127.0.0.1:" in served.banner
    assert f"{served.url}/r/<run>/api  ->  {rig.upstream.url}" in served.banner
    answers = [await rig.fetch(f"{served.url}/r/job/api/search?q=x") for _ in range(11)]
    assert (answers[0].status, answers[-1].status) == (200, 400)
    admin_url, token = served.admin()
    resumed = await rig.fetch(f"{admin_url}/api/runs/job/resume", method="POST", headers=bearer(token))
    assert resumed.json()["state"] == "running"
    served.process.send_signal(signal.SIGINT)
    status, log = await served.ending()
    assert status == 0
    assert 'WARNING stop run="job"' in log
    assert "Traceback" not in log
    assert token not in served.banner + log


async def test_a_terminal_is_shown_the_token(rig):
    screen, terminal = os.openpty()
    process = await asyncio.create_subprocess_exec(
        *(HEADWAY, "serve", "--listen", "0", "--admin", "0", "--upstream", f"api={rig.upstream.url}"),
        stderr=terminal,
    )
    os.close(terminal)
    with open(screen) as lines:  # noqa: PTH123, ASYNC230
        try:
            line = await asyncio.to_thread(next, (line for line in lines if "The admin API" in line))
            url, token = re.search(r"is on (\S+), with the token (\S+)", line).groups()
            assert (await rig.fetch(f"{url}/api/runs", headers=bearer(token))).status == 200
        finally:
            process.kill()
            await process.wait()


async def test_a_signal_lets_calls_in_flight_finish(rig, serve):
    served = await serve()
    call, release = await call_held_while_draining(rig, served, signal.SIGTERM)
    release.set()
    assert (await call).body == b"late"
    assert await served.ending() == (0, "")


async def test_a_second_signal_does_not_wait(rig, serve):
    served = await serve()
    call, release = await call_held_while_draining(rig, served, signal.SIGINT)
    served.process.send_signal(signal.SIGINT)
    with pytest.raises(ClientError):
        await call
    release.set()
    assert await served.ending() == (-signal.SIGINT, "")


async def test_a_halt_outlives_a_killed_process_and_the_banner_keeps_secrets(
    rig, serve, redis_url, monkeypatch
):
    monkeypatch.setenv("HEADWAY_ADMIN_TOKEN", "chosen-admin-token")
    store = redis_url.replace("//", "//default:redis-password@")  # Redis's default user takes any password.
    first = await serve("--store", store)
    for _ in range(10):
        await rig.fetch(f"{first.url}/r/job/api/search")
    first.process.kill()
    second = await serve("--store", store)
    assert (await rig.fetch(f"{second.url}/r/job/api/other")).halt == ("stop", "repeat", "run")
    assert "HEADWAY_SECRET" in second.banner
    assert "chosen-admin-token" not in second.banner
    assert "redis-password" not in second.banner


@pytest.mark.parametrize("flag", ["--listen", "--admin"])
async def test_a_port_in_use_is_named_with_the_flag_that_changes_it(serve, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        status, errors = await (await serve(flag, address, listens=False)).ending()
    assert status == 1
    assert errors == (
        f"Error: Cannot listen on {address}: the address is in use. Choose another with {flag} HOST:PORT.\n"
    )


def test_with_nothing_to_relay_it_says_what_to_give():
    result = CliRunner().invoke(main, ["serve"])
    assert result.exit_code == 2
    assert "--upstream NAME=URL" in result.stderr


@pytest.mark.parametrize("command", ["serve", "check"])
@pytest.mark.parametrize(
    ("stray", "advice"),
    [
        ("headway.yaml", "headway {} -c headway.yaml"),
        ("my settings.YML", "headway {} -c 'my settings.YML'"),
        ("search=https://api.example.com", "-c FILE, or an upstream with --upstream NAME=URL"),
    ],
)
def test_a_stray_argument_is_pointed_to_its_flag(command, stray, advice):
    result = CliRunner().invoke(main, [command, stray, "--observe"], prog_name="headway")
    assert result.exit_code == 2
    assert advice.format(command) in result.stderr
