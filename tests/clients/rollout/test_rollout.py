"""docs/rollout.md, followed as written with real processes and a real browser. Only the ports differ."""

import asyncio
import contextlib
import json
import os
import re
import sys
from pathlib import Path

import pytest
from aiohttp.test_utils import TestServer, unused_port
from playwright.async_api import async_playwright, expect

from tests.clients.rollout.agents import MOST_CALLS, NOTE, POLICY, SECRET, llm_agent, rest_agent, services
from tests.dashboard.browser import launch

GUIDE = Path(__file__).parents[3] / "docs" / "rollout.md"
PATIENCE = 60
RED = "rgb(192, 31, 47)"


class Reader:
    """Takes the guide's blocks in order: settings go into the file, and commands to a shell."""

    def __init__(self, folder, variables):
        listen, admin = (f"127.0.0.1:{unused_port()}" for _ in range(2))
        text = GUIDE.read_text().replace("localhost:8787", listen).replace("localhost:8788", admin)
        self.blocks = re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
        self.url, self.admin_url, self.folder = f"http://{listen}", f"http://{admin}", folder
        self.ports = {"HEADWAY_LISTEN": listen, "HEADWAY_ADMIN": admin}
        self.variables = {
            name: value for name, value in os.environ.items() if not name.startswith("HEADWAY_")
        }
        self.variables |= variables | {
            "HEADWAY_STATE_DIR": str(folder / "state"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def next_commands(self):
        while (block := self.blocks.pop(0))[0] == "yaml":
            with (self.folder / "headway.yaml").open("a") as file:
                file.write(block[1])
        return block[1]

    async def _start(self, commands, variables):
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        return await asyncio.create_subprocess_exec(
            "sh", "-ec", commands, cwd=self.folder, env=variables, **pipes
        )

    async def run(self, commands):
        """They are told no address or token, so they must find the proxy by themselves."""
        process = await self._start(commands, self.variables)
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0, output
        return output

    @contextlib.asynccontextmanager
    async def serving(self):
        """Gives the token in the link to its dashboard."""
        process, banner = await self._start(f"exec {self.next_commands()}", self.variables | self.ports), ""
        try:
            while "The admin API" not in banner:
                banner += (line := (await process.stdout.readline()).decode())
                assert line, banner
            yield (await self.run("headway dashboard")).strip().partition("#token=")[2]
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
            log = (await process.communicate())[0].decode()
        assert "Traceback" not in log, log


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await launch(playwright)
        expect.set_options(timeout=PATIENCE * 1000)
        yield await browser.new_page(color_scheme="light")
        await browser.close()


@pytest.fixture
def alerts():
    return asyncio.Queue()


@pytest.fixture
async def reader(tmp_path, store_url, alerts):
    async with TestServer(services(alerts)) as server:
        url = str(server.make_url(""))
        variables = {"TOOLS_URL": url, "MODEL_URL": url, "ALERT_URL": f"{url}/alerts", "ALERT_SECRET": SECRET}
        yield Reader(tmp_path, variables | {"HEADWAY_STORE": store_url})


@pytest.mark.parametrize("agent", [rest_agent, llm_agent])
async def test_from_observing_a_loop_to_passing_the_gate(reader, page, alerts, agent):
    async with asyncio.timeout(3 * PATIENCE):
        await observe_and_look(reader, page, agent)
        replayed = await reader.run(reader.next_commands())
        changed = re.search(r"now halted after call (\d+).*halted after call (\d+)", replayed)
        halt, observed_halt = map(int, changed.groups())
        assert halt < observed_halt < MOST_CALLS
        await enforce(reader, page, alerts, agent, halt)
    assert reader.blocks == []


async def observe_and_look(reader, page, agent):
    async with reader.serving() as token:
        await page.goto(f"{reader.admin_url}/#token={token}")
        assert await agent(f"{reader.url}/r/job-42") is None
        await page.locator("#runs a", has_text="job-42").click()
        await expect(page.locator(".node.looping rect")).to_have_css("stroke", RED)
        await expect(page.locator(".run-head")).to_contain_text("Would")
        shown = await reader.run(reader.next_commands())
        assert shown.count("job-42") >= 2
        assert "The same call" in shown
        assert ("fallback price for scripted" in shown) == (agent is llm_agent)
    assert "refunds" not in (reader.folder / "day.jsonl").read_text()


async def enforce(reader, page, alerts, agent, halt):
    async with reader.serving() as token, asyncio.TaskGroup() as tasks:
        ask_the_gate = reader.next_commands()
        working = tasks.create_task(agent(f"{reader.url}/r/job-43"))
        alert = await alerts.get()
        assert (alert["type"], alert["run"], alert["finding"]["decision"]) == (
            "finding.raised",
            "job-43",
            "pause",
        )
        assert alert["event"]["steps"] == halt, "replay foretold the step"
        missing = json.loads(await reader.run(ask_the_gate))["missing"]
        assert {"evidence", "replan"} <= {piece["kind"] for piece in missing}

        await page.goto(alert["url"])
        await page.get_by_label("Admin token").fill(token)
        await page.keyboard.press("Enter")
        await expect(page.locator(".run-head .badge")).to_have_text(
            "Paused" if agent is rest_agent else "Partly halted"
        )
        await page.get_by_role("button", name="Resume").click()
        await page.keyboard.type(NOTE)
        assert not working.done(), "its call is held"
        await page.get_by_role("button", name="Resume run").click()

        assert await working == POLICY
        assert (await alerts.get())["type"] == "finding.resolved"
        assert json.loads(await reader.run(ask_the_gate))["state"] == "completed"
        await expect(page.locator(".run-head .badge")).to_have_text("Completed")
        await expect(page.locator(".intervention", has_text=NOTE)).to_be_visible()
    assert alerts.empty()
