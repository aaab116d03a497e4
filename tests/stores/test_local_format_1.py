"""Every release must open a file that the first local store wrote. Never regenerate it.

In it, `job` has made 70 tool calls and one model call and was paused by its operator, and a session has made
one call. No verdict of the judge is asserted here.
"""

import shutil
from pathlib import Path

import pytest

from headway_proxy.stores.sqlite_file import path_in
from tests.admin.desk import get
from tests.engine.llm.histories import TASK
from tests.engine.llm.provider import provided

WRITTEN_AT, SESSION = 1_800_000_360.0, "session-0b486d370cb0"


@pytest.fixture
async def client(rig, state_folder, caplog):
    state_folder.mkdir()
    shutil.copy(Path(__file__).with_name("local_format_1.sqlite3"), path_in(state_folder))
    rig.clock.now = WRITTEN_AT
    async with provided(rig) as provider:
        yield await provider.start(store="local", secret=None, limits={"max_steps": 71})
    assert "store" not in "".join(record.message for record in caplog.get_records("call"))


async def test_its_runs_are_listed_and_shown(client):
    runs = (await get(client.proxy, "runs"))["runs"]
    assert {run["run"]: (run["state"], run["steps"]) for run in runs} == {
        "job": ("paused", 70),
        SESSION: ("running", 1),
    }
    state = await client.proxy.state()
    assert [(halt["reason"], halt["scope"]) for halt in state["halts"]] == [("operator", "run")]
    assert [step["step"] for step in state["window"]] == list(range(1, 71))


async def test_its_runs_go_on_with_their_halts_counts_spend_and_secret(client, rig):
    proxy = client.proxy
    seen = await proxy.call(*rig.news(), run=None, headers={"x-session-id": "one"})
    assert (seen["Run"], seen["Step"]) == (SESSION, "2")
    assert (await proxy.call()).status == 423
    await proxy.order("resume")
    assert (await client.send("chat", [TASK]))["Tokens"] == "260"
    assert (await proxy.call("/weather"))["Step"] == "71"
    assert (await proxy.call("/tides")).halt == ("stop", "step-budget", "run")
