"""What `run`, `mcp` and `serve` are handed by whoever starts them: streams, limits and signals."""

import asyncio
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from subprocess import PIPE

import pytest

from tests.harness import eventually
from tests.launch.stage import PATIENCE, next_line, python, staged

IGNORING_CHILDREN = python(
    "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN);"
    "os.execv(sys.argv[1], sys.argv[1:])"
)
# Each line of the log quotes a run's id, so these are more than a pipe holds.
LOOPS = python("""
import os, urllib.request
for number in range(600):
    urllib.request.urlopen(f"{os.environ['HEADWAY_URL']}/r/{number // 20:0190}/openai/files").close()
exit(3)
""")

each_guard = pytest.mark.parametrize("guard", ["run", "mcp"])


def in_shell(script):
    return ["sh", "-c", script, "sh"]


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path) as made:
        yield made


@each_guard
@pytest.mark.parametrize("streams", ["<&- >&- 2>&-", "2>/dev/full"])
async def test_closed_or_full_streams_do_not_cost_the_status(stage, guard, streams):
    ended = await stage.run("sh", "-c", "exit 3", verb=guard, before=in_shell(f'exec "$@" {streams}'))
    assert ended.status == 3


@pytest.mark.parametrize("streams", ["<&- >&- 2>&-", "2>/dev/full"])
async def test_serve_needs_no_streams(stage, streams):
    flags = ["--upstream", f"api={stage.url}", "--listen", "0", "--admin", "0"]
    process = await stage.start(*flags, verb="serve", before=in_shell(f'exec "$@" {streams}'))
    async with asyncio.timeout(PATIENCE):
        while "No runs" not in (await stage.run(verb="runs")).out:
            assert process.returncode is None
    process.terminate()
    assert (await stage.finish(process)).status == 0


async def test_a_standard_error_that_nobody_reads_holds_up_neither_calls_nor_the_exit(stage):
    ours, theirs = socket.socketpair()
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    with ours, theirs:
        flags = ["--observe", *stage.config(upstreams={"openai": {"url": stage.url, "protocol": "rest"}})]
        assert (await stage.run(*flags, *LOOPS, stderr=theirs)).status == 3
        assert b"repeat" in ours.recv(65536)


@each_guard
async def test_a_parent_that_ignores_children_does_not_cost_the_status(stage, guard):
    assert (await stage.run("sh", "-c", "exit 3", verb=guard, before=IGNORING_CHILDREN)).status == 3


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can look at another process's limits.")
@each_guard
async def test_the_file_limit_is_raised_for_headway_alone(stage, guard):
    process = await stage.start(
        *in_shell("ulimit -Sn; read _"), verb=guard, before=in_shell('ulimit -Sn 200; exec "$@"'), stdin=PIPE
    )
    assert await next_line(process.stdout) == "200"

    async def is_raised():
        return resource.prlimit(process.pid, resource.RLIMIT_NOFILE)[0] > 200

    await eventually(is_raised)
    assert (await stage.finish(process, b"\n")).status == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux ties a process to its parent.")
@each_guard
async def test_killing_headway_kills_the_command(stage, guard):
    process = await stage.start(*in_shell("echo ready; exec sleep 600"), verb=guard)
    try:
        await next_line(process.stdout)
        process.kill()
        assert (await stage.finish(process)).status == -signal.SIGKILL  # Once nobody holds its stderr.
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


async def test_an_mcp_server_inherits_descriptors_and_needs_no_first_line(stage):
    reading, writing = os.pipe()
    (stage.folder / "server").write_text(f"echo hello >/dev/fd/{writing}\n")
    (stage.folder / "server").chmod(0o755)
    with os.fdopen(reading) as pipe:
        with os.fdopen(writing, "w"):
            ended = await stage.run("./server", verb="mcp", pass_fds=[writing])
        assert (ended.status, pipe.read()) == (0, "hello\n")


async def test_replay_needs_no_standard_error(stage):
    (stage.folder / "runs.jsonl").write_text('{"id": "a", "steps": [{"tool": "search"}]}')
    ended = await stage.run("runs.jsonl", verb="replay", before=in_shell('exec "$@" 2>&-'))
    assert (ended.status, ended.out.splitlines()[-1]) == (0, "Runs judged: 1. Halted: 0.")
