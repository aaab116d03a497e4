"""`headway run`, given a file that has client keys."""

from tests.launch.stage import python, staged

KEYS, ENVIRON = {"red": "${RED_KEY}"}, {"RED_KEY": "key-of-the-red-team"}
AGENT = """
import os, urllib.request
answer = urllib.request.urlopen(os.environ["HEADWAY_URL_API"] + "/search")
print(answer.headers["Headway-Run"], "RED_KEY" in os.environ)
"""


async def test_the_command_of_run_needs_no_key_and_gets_none(tmp_path):
    async with staged(tmp_path) as stage:
        file = stage.config(client_keys=KEYS, upstreams={"api": stage.url})
        ended = await stage.run(*file, "--run", "job", "--", *python(AGENT), env=ENVIRON)
    assert (ended.status, ended.out) == (0, "job False\n")
