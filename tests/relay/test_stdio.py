"""`headway mcp` as a process, over real pipes."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from mcp import StdioServerParameters

from headway_proxy.cli.main import main
from headway_proxy.protocols.mcp.jsonrpc import answered
from headway_proxy.protocols.messages import Body
from headway_proxy.relay.pipes import Spool
from tests.harness import ADMIN_TOKEN, Proxy, rigged
from tests.protocols.mcp.sessions import browse, connect, get_stuck
from tests.protocols.mcp.wire import call, message, text

HEADWAY = [sys.executable, "-c", "from headway_proxy.cli.main import main; main()", "mcp"]
LIBRARY = [sys.executable, str(Path(__file__).parent.parent / "protocols/mcp/library.py")]
PUPPET = [sys.executable, str(Path(__file__).with_name("puppet.py"))]
PATIENCE = 60


@pytest.fixture
async def rig():
    """The one with an HTTP client, for the admin port."""
    async with rigged() as made:
        yield made


def environment():
    return {"HEADWAY_ADMIN_TOKEN": ADMIN_TOKEN, "HEADWAY_STATE_DIR": os.environ["HEADWAY_STATE_DIR"]}


def line(value) -> bytes:
    return json.dumps(value).encode() + b"\n"


def run(*arguments, **options):
    command = [*HEADWAY, *arguments]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE, env=environment(), **options)


class Guard:
    def __init__(self, process, proxy):
        self.process, self.proxy = process, proxy

    def send(self, sent, say=b""):
        """`say` is what the server writes when this message reaches it."""
        self.process.stdin.write(line({**sent, "params": {**sent["params"], "do": {"say": say.decode()}}}))

    async def hear(self):
        return json.loads(await self.process.stdout.readline())

    async def search(self, name="search", **params):
        self.send(call(name, **params), line(text("No results found.")))
        return await self.hear()


@asynccontextmanager
async def guarding(rig, *options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*HEADWAY, *options, "--", *PUPPET]
    process = await asyncio.create_subprocess_exec(*command, limit=2**23, env=environment(), **pipes)
    try:
        async with asyncio.timeout(PATIENCE):
            url, admin_url = re.findall(r"http://[\d.]+:\d+", (await process.stderr.readline()).decode())
            yield Guard(process, Proxy(rig, url, admin_url, None))
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_sdk_sees_no_difference_until_it_is_stuck(mode):
    direct, guarded = (
        connect(StdioServerParameters(command=command[0], args=command[1:], env=environment()), mode)
        for command in (LIBRARY, [*HEADWAY, "--", *LIBRARY])
    )
    async with direct, guarded:
        assert await browse(guarded) == await browse(direct)
        refusal = await get_stuck(guarded)
        # With no stated run the halt is narrow and lapses, so the next task can use the server.
        assert refusal.meta["headway"]["scope"] == "calls"
        assert refusal.meta["headway"]["retry_after"] > 0
        books = await asyncio.gather(*(guarded.call_tool("book", {"shelf": n}) for n in range(12, 24)))
        assert [book.structured_content["shelf"] for book in books] == list(range(12, 24))


def test_bytes_pass_unchanged_and_the_servers_end_is_ours(tmp_path):
    odd = [
        b"not JSON\r\n",
        b"\n",
        b"\xff\xfe\0\n",
        b"[" * 5000 + b"\n",
        line([call()]),
        line(call(number=[])),
    ]
    sent = b"".join([*odd, line(call()), line(call(arguments={"a": "b" * 3_000_000})), b"no ending"])
    (tmp_path / "input").write_bytes(sent)
    with (tmp_path / "input").open("rb") as file:
        done = run("--", *PUPPET, stdin=file)
    assert (done.returncode, done.stdout == sent) == (3, True)
    assert done.stderr.endswith(b"private: None\n")


async def test_answers_find_their_calls_and_signals_find_the_server(rig, tmp_path):
    config = tmp_path / "headway.yaml"
    config.write_text("upstreams: {books: {url: 'http://stdio.invalid', tools: {'watch*': {exempt: true}}}}")
    async with guarding(rig, "--run", "job", "--name", "books", "-c", str(config)) as guard:
        assert [await guard.search("watch_shelf") for _ in range(12)] == [text("No results found.")] * 12

        # Only the call that repeats gets the note, though "1" is answered first and the server asks as 1.
        for _ in range(3):
            await guard.search()
        others = [message("roots/list", 1), text("Volume B is on loan.", "1")]
        guard.send(call())
        guard.send(message("prompts/get", "1"), b"".join(map(line, [*others, text("No results found.")])))
        assert [await guard.hear(), await guard.hear()] == others
        assert "[Headway]" in (await guard.hear())["result"]["content"][1]["text"]

        guard.process.send_signal(signal.SIGTERM)
        assert (await guard.process.stdout.read(), await guard.process.wait()) == (b"", 7)


async def test_cancelled_calls_count_and_a_refusal_waits_for_the_end_of_a_long_line(rig):
    async with guarding(rig) as guard:
        meta = {"headway-run": "job"}
        for number in range(30):
            guard.send(call(number=number, _meta=meta))
            guard.send(message("notifications/cancelled", None, requestId=number))
        guard.send(message("ping", "last"), line({"id": "last", "result": {}}))
        heard = [await guard.hear()]
        while heard[-1]["id"] != "last":
            heard.append(await guard.hear())
        assert heard[0]["result"]["isError"]

        await guard.proxy.order("stop")
        guard.send(message("tools/list", 2), b'{"id": 2, "result": "<long>')
        start = await guard.process.stdout.readexactly(1000)
        guard.send(call(number=3, _meta=meta))
        guard.send(message("notifications/initialized", None), b'"}\n')
        assert json.loads(start + await guard.process.stdout.readline())["id"] == 2
        assert (await guard.hear())["result"]["_meta"]["headway"]["reason"] == "operator"

        bad = await guard.search(_meta={"headway-run": "a\0b"})
        assert (bad["id"], "control character" in bad["error"]["message"]) == (1, True)


@asynccontextmanager
async def halted(rig, folder, order):
    """The server echoes a plain message, so what is heard shows what has reached it."""
    (folder / "headway.yaml").write_text("{limits: {hold: 10m}, inspect_limit: 10KB}")
    async with guarding(rig, "--run", "job", "-c", str(folder / "headway.yaml")) as guard:
        await guard.search()
        await guard.proxy.order(order)
        yield guard


def cancellation(number):
    return message("notifications/cancelled", None, requestId=number)


@pytest.mark.parametrize("arguments", [{}, {"text": "a" * 1_000_000}], ids=["short", "long"])
async def test_a_held_call_lets_others_by_and_is_dropped_if_cancelled(rig, tmp_path, arguments):
    calls = [call("discard", number, arguments=arguments) for number in range(2, 7)]
    others = [message("ping", "p"), cancellation(3)]
    async with halted(rig, tmp_path, "pause") as guard:
        guard.process.stdin.writelines(map(line, [*calls, *others]))
        assert [await guard.hear(), await guard.hear()] == others
        await guard.proxy.order("resume")
        heard = sorted([await guard.hear() for _ in range(4)], key=lambda each: each["id"])
        assert heard == [each for each in calls if each["id"] != 3]
        guard.process.stdin.close()
        assert await guard.process.stdout.read() == b""


@pytest.mark.parametrize("arguments", [{}, {"text": "a" * 1_000_000}], ids=["short", "long"])
async def test_a_held_batch_loses_only_its_cancelled_call(rig, tmp_path, arguments):
    batch = [call(number=number, arguments=arguments) for number in (2, 3, 4)]
    async with halted(rig, tmp_path, "pause") as guard:
        guard.process.stdin.writelines(map(line, [batch, cancellation(3)]))
        assert await guard.hear() == cancellation(3)
        await guard.proxy.order("resume")
        assert await guard.hear() == batch[::2]


async def test_the_end_of_input_refuses_a_held_call(rig, tmp_path):
    async with halted(rig, tmp_path, "pause") as guard:
        guard.process.stdin.write(line(call(number=2)))
        guard.process.stdin.close()
        assert (await guard.hear())["result"]["_meta"]["headway"]["decision"] == "pause"
        assert (await guard.process.stdout.read(), await guard.process.wait()) == (b"", 3)


async def test_a_stop_refuses_a_call_in_any_form(rig, tmp_path):
    sent = [[call(number=2), call(number=3)], call(number=4, arguments={"text": "a" * 1_000_000})]
    sent += [call(number=None), call(number=5, requestState="x"), call(number=6, inputResponses={})]
    async with halted(rig, tmp_path, "stop") as guard:
        guard.process.stdin.writelines(map(line, sent))
        heard = [*await guard.hear(), *[await guard.hear() for _ in range(3)]]
        assert [(each["id"], each["result"]["isError"]) for each in heard] == [(n, True) for n in range(2, 7)]


async def test_a_huge_call_waits_on_disk_and_meets_the_halt_of_the_run_that_it_names_last(rig):
    meta = {"headway-run": "job"}
    start, _, end = line(call(number=2, arguments={"text": "<>"}, _meta=meta)).partition(b"<>")
    async with guarding(rig) as guard:
        await guard.search(_meta=meta)
        await guard.proxy.order("stop")
        memory = psutil.Process(guard.process.pid).memory_info
        before = memory().rss
        guard.process.stdin.writelines([start, b"a" * 100_000_000])
        await guard.process.stdin.drain()
        assert memory().rss - before < 30_000_000
        guard.process.stdin.write(end)
        refusal = await guard.hear()
        assert (refusal["id"], refusal["result"]["_meta"]["headway"]["reason"]) == (2, "operator")


async def test_long_calls_with_different_arguments_are_no_repeat(rig):
    async with guarding(rig) as guard:
        for letter in "abcdefgh":
            assert await guard.search(arguments={"text": letter * 1_500_000}) == text("No results found.")


async def test_a_line_that_cannot_be_abridged_is_refused_unless_it_is_no_json(rig):
    fields = {f"field {number}": number for number in range(100_000)}
    async with guarding(rig) as guard:
        for sent, number in (({"id": 2} | call(number=2, **fields), 2), (call(number=3, **fields), None)):
            guard.process.stdin.write(line(sent))
            refusal = await guard.hear()
            assert (refusal["id"], refusal["error"]["code"]) == (number, 413)
        guard.process.stdin.write(words := b"no JSON " * 300_000 + b"\n")
        assert await guard.process.stdout.readline() == words


@pytest.mark.parametrize("folder", [".", "missing"])
def test_a_long_line_is_kept_whole_with_or_without_a_temporary_folder(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / folder))
    spool, data = Spool(), os.urandom(600_000)
    spool.add(data[:1000])
    spool.add(data[1000:])
    assert b"".join(spool.read(7, 599_000)) == data[7:599_000]
    assert list(tmp_path.iterdir()) == []


async def test_a_call_that_loops_in_batches_is_told_and_its_batch_is_refused(rig):
    async with guarding(rig) as guard:
        heard, answers = [], [text("No results found.", 1), {"id": 2, "result": {}}]
        while not (heard and heard[-1][0]["result"].get("isError")):
            assert len(heard) < 130
            guard.process.stdin.write(line([call(), message("ping", 2)]))
            heard.append(await guard.hear())
            if "method" in heard[-1][0]:  # The server's echo: the batch reached it.
                guard.send(message("notifications/initialized", None), line(answers))
                heard[-1] = await guard.hear()
        assert heard[0] == answers
        assert "[Headway]" in heard[-2][0]["result"]["content"][1]["text"]


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (b'{"jsonrpc":"2.0","id":7,"result":{"a":"', b'"}}\n', 7),
        (b'{"result":{"a":"', b'"},"jsonrpc":"2.0","id":"a\\"b"}\r\n', 'a"b'),
        (b'{"result":{"a":"', b'","id":7}}\n', None),
        (b'{"method":"sampling/createMessage","params":{"a":"', b'"},"id":7}\n', None),
    ],
)
def test_the_id_of_a_long_answer_is_found_at_either_end(start, end, expected):
    assert answered(Body(start, "unread"), end) == expected


@pytest.mark.parametrize("left", ["cat <&3", "while echo; do sleep 0.1; done"], ids=["silent", "writing"])
def test_a_server_that_dies_by_a_signal_and_leaves_its_output_open(left):
    script = f"exec 3<&0; echo last words; {left} 2>/dev/null & kill -KILL $$"
    with subprocess.Popen(
        [*HEADWAY, "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as it:
        assert (it.wait(PATIENCE), it.stdout.read().strip()) == (128 + signal.SIGKILL, b"last words")


def test_a_client_that_has_stopped_reading_can_end_it_with_one_signal():
    script = "head -c 100000 /dev/zero; echo; echo written >&2; exec sleep 600"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*HEADWAY, "sh", "-c", script], **pipes) as it:
        assert b"written\n" in it.stderr
        it.terminate()
        assert it.wait(PATIENCE) == 128 + signal.SIGTERM


def test_a_slow_client_gets_all_that_a_server_says_on_its_way_out():
    script = "trap 'head -c 400000 /dev/zero; echo; exit' TERM; echo; while sleep 0.05; do :; done"
    with subprocess.Popen(
        [*HEADWAY, "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as it:
        assert it.stdout.readline() == b"\n"
        it.terminate()
        received = 0
        while piece := it.stdout.read1(16384):
            received += len(piece)
            time.sleep(0.06)
        assert received == 400_001


def test_an_interrupt_is_no_reason_to_give_up_on_a_busy_client():
    script = "trap 'printf %0100000d 0; echo written >&2; exit' INT; echo; while sleep 0.05; do :; done"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*HEADWAY, "sh", "-c", script], **pipes) as it:
        assert it.stdout.readline() == b"\n"
        it.send_signal(signal.SIGINT)
        assert b"written\n" in it.stderr
        time.sleep(1.2)
        assert len(it.stdout.read()) == 100_000


async def test_a_stated_run_keeps_its_halt_over_a_restart_and_says_so(rig):
    async with guarding(rig, "--run", "job") as guard:
        await guard.search()
        await guard.proxy.order("stop")
    async with guarding(rig, "--run", "job") as guard:
        assert b"job has a halt from before" in await guard.process.stderr.readline()
        assert (await guard.search())["result"]["isError"]


def test_a_missing_command_is_named(tmp_path):
    done = run("--", str(tmp_path / "absent"), input=b"")
    assert (done.returncode, done.stdout) == (127, b"")
    assert b"absent': command not found" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "COMMAND"), (["--name", "a b", "x"], "--name"), (["--run", "r" * 300, "x"], "300 characters")],
)
def test_bad_options_are_explained(arguments, words):
    done = CliRunner().invoke(main, ["mcp", *arguments])
    assert (done.exit_code, done.stdout, words in done.stderr) == (2, "", True)
