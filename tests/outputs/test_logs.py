"""Text and JSON logs, and that neither can hold up traffic."""

import asyncio
import json
import logging
import os
import re
import sys

from headway_proxy.config import Config
from headway_proxy.serving.server import running
from tests.harness import eventually
from tests.outputs.outputs import CHAT, CHAT_ANSWER, PRIVATE, THROTTLED

SECONDS_TO_START = 60
FLOOD = """
import logging, sys
from headway_proxy.outputs.logs import set_up_logging
set_up_logging("json")
for number in range(6000):
    logging.getLogger("headway").info("%d %s", number, "x" * 2000)
print("done", flush=True)
sys.stdin.read()
"""


async def test_text_has_a_line_for_each_decision_and_intervention(rig, caplog):
    caplog.set_level(logging.INFO, "headway")
    proxy = await rig.start(limits={"max_tokens": 1000})
    await proxy.call("/v1/chat/completions", CHAT_ANSWER, json=CHAT, run="spender")
    await proxy.until_halted("/x", THROTTLED, wait=1)
    rig.clock.advance(600)

    async def has_lapsed():
        return "lapse" in caplog.text

    await eventually(has_lapsed)
    await proxy.order("stop")
    budget, *_, pause, lapse, stop = caplog.messages
    assert budget.startswith('stop run="spender" step=0 reason=token-budget detail="The run has used 1200')
    assert re.match(
        r'pause run="job" step=\d+ tool="api GET /x" outcome=rejected reason=throttle-ignored', pause
    )
    assert lapse == 'signal=lapse run="job" state=running cause="The pause ran out."'
    assert stop.startswith('signal=stop run="job" state=stopped cause=')


async def test_a_failing_output_is_reported_once_and_stops_nothing_else(rig, caplog):
    def fail(events):
        raise ValueError(PRIVATE)

    async def add_outputs(services):
        services.bus.subscribe(fail)
        services.bus.subscribe(seen.extend)

    seen, upstreams = [], {"api": rig.upstream.url}
    config = Config(listen=0, admin={"listen": 0}, store="memory", upstreams=upstreams)
    async with running(config, extras=[add_outputs]) as proxy:
        for _ in range(4):
            await rig.fetch(f"{proxy.url}/r/job/api/search")
    assert [event.steps for event in seen] == [1, 2, 3, 4]
    assert caplog.text.count("An output of events failed with ValueError") == 1
    assert PRIVATE not in caplog.text


async def test_serve_writes_json_lines_up_to_its_exit(rig, tmp_path):
    path = tmp_path / "headway.yaml"
    path.write_text("log_format: json")
    flags = ["-c", path, "--upstream", f"api={rig.upstream.url}", "--listen", "0", "--admin", "0"]
    command = ["-c", "from headway_proxy.cli.main import main; main()", "serve", *flags]
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stderr=asyncio.subprocess.PIPE)
    try:
        banner = await asyncio.wait_for(process.stderr.readline(), SECONDS_TO_START)
        url = re.search(r"listening on (\S+)", banner.decode())[1]
        await rig.fetch(f"{url}/r/job/api/search?q={PRIVATE}")
    finally:
        process.terminate()
        _, log = await process.communicate()
    event = json.loads(log.splitlines()[-1])
    assert (event["type"], event["run"], event["call"]["tool"]) == ("step", "job", "api GET /search")
    assert PRIVATE.encode() not in log


async def test_a_blocked_standard_error_loses_lines_says_so_and_holds_nobody_up():
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", FLOOD, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(SECONDS_TO_START):
            assert await process.stdout.readline() == b"done\n"
            messages = []
            while not (messages and "were lost" in messages[-1]):
                messages.append(json.loads(await process.stderr.readline())["message"])
    finally:
        await process.communicate(b"")
    assert messages[-1] == f"Standard error was blocked, so {6000 - len(messages[:-1])} lines were lost."


async def test_a_blocked_standard_error_does_not_keep_the_process_from_exiting():
    unread, blocked = os.pipe()
    with open(unread), open(blocked):  # noqa: ASYNC230, PTH123
        null = asyncio.subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", FLOOD, stdin=null, stdout=null, stderr=blocked
        )
        assert await asyncio.wait_for(process.wait(), SECONDS_TO_START) == 0
