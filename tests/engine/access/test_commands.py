"""`headway run` and `headway mcp`, given a file that has client keys."""

import json
import os
import subprocess

from tests.launch.stage import HEADWAY, PATIENCE, python, staged
from tests.protocols.mcp import wire as mcp

KEYS, ENVIRON = {"red": "${RED_KEY}"}, {"RED_KEY": "key-of-the-red-team"}
AGENT = """
import os, urllib.request
answer = urllib.request.urlopen(os.environ["HEADWAY_URL_API"] + "/search")
print(answer.headers["Headway-Run"], "RED_KEY" in os.environ)
"""
SERVER = """
import json, os
print(json.dumps({"jsonrpc": "2.0", "id": json.loads(input())["id"], "result": "RED_KEY" in os.environ}))
"""


async def test_the_command_of_run_needs_no_key_and_gets_none(tmp_path):
    async with staged(tmp_path) as stage:
        file = stage.config(client_keys=KEYS, upstreams={"api": stage.url})
        ended = await stage.run(*file, "--run", "job", "--", *python(AGENT), env=ENVIRON)
    assert (ended.status, ended.out) == (0, "job False\n")


def test_the_server_of_mcp_needs_no_key_and_gets_none(tmp_path):
    (tmp_path / "headway.yaml").write_text(json.dumps({"client_keys": KEYS}))
    answer = subprocess.check_output(
        [HEADWAY, "mcp", "-c", "headway.yaml", "--", *python(SERVER)],
        input=json.dumps(mcp.call()).encode() + b"\n",
        cwd=tmp_path,
        env=os.environ | ENVIRON | {"HOME": str(tmp_path)},
        timeout=PATIENCE,
    )
    assert json.loads(answer)["result"] is False
