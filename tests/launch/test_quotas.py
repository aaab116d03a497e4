"""Separate commands under one daily quota, as a cron job runs them. Each answer costs $1."""

import asyncio

from tests.launch.stage import AGENT, STOPPED, python

PRICES = {"*": {"input": 1000, "output": 0}}
RETRY_FOR_EVER = """
import json, os, time, urllib.request
body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
while True:
    try:
        urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"}))
    except OSError:
        time.sleep(0.05)
"""


async def test_commands_share_a_quota_and_say_when_it_refuses_them(stage):
    # By the month, so that the period is all but sure not to end during the test.
    options = stage.config(prices=PRICES, quotas=[{"per": "month", "max_cost": 3}])
    together = await asyncio.gather(
        *(stage.run(*options, "--", *AGENT, "a", "b", "c", "d") for _ in range(2))
    )
    assert (len(stage.received), [one.status for one in together]) == (3, [STOPPED] * 2)

    ended = await stage.run(*options, "--grace", "0.1s", "--", *python(RETRY_FOR_EVER))
    assert (len(stage.received), ended.status, ended.report["exit"]["terminated"]) == (3, STOPPED, True)
    assert ended.err.count("The quota month is spent") == 1
    assert "Paused the run (quota)" in ended.err

    added = await stage.run("month", "--extra-cost", "1", verb="quota")  # No proxy is running.
    assert added.out.split()[6:11] == ["month", "open", "$3.00", "$4.00", "$1.00"]
    assert (await stage.run(*options, "--", *AGENT, "e")).status == 0
