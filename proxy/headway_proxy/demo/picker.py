"""The routes by which the dashboard offers the demo's scenarios and starts one."""

import asyncio
import itertools
import logging

from aiohttp import web

from headway_proxy.demo.model_agent import ModelError
from headway_proxy.demo.scenarios import SCENARIOS
from headway_proxy.demo.stage import Agent
from headway_proxy.services import Services

_SECONDS_TO_WATCH_A_STEP = 0.4

_log = logging.getLogger("headway")


class Picker:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._numbers = itertools.count(2)  # The first run of each scenario fills the dashboard.
        self._playing: set[asyncio.Task[None]] = set()

    async def start(self, services: Services) -> None:
        services.admin_routes.extend(
            [web.get("/api/demo", self._list), web.post("/api/demo/{name}", self._pick)]
        )

    async def close(self) -> None:
        for task in self._playing:
            task.cancel()
        await asyncio.gather(*self._playing, return_exceptions=True)

    async def _list(self, request: web.Request) -> web.Response:
        scenarios = [{"name": name, "description": scenario.story} for name, scenario in SCENARIOS.items()]
        return web.json_response({"scenarios": scenarios})

    async def _pick(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in SCENARIOS:
            return web.json_response({"detail": f"The scenarios are: {', '.join(SCENARIOS)}."}, status=404)
        run_id, begun = f"{name}-{next(self._numbers)}", asyncio.Event()
        task = asyncio.create_task(self._play(run_id, name, begun))
        self._playing.add(task)
        task.add_done_callback(self._playing.discard)
        await begun.wait()  # So that the page finds the run.
        return web.json_response({"run": run_id})

    async def _play(self, run_id: str, name: str, begun: asyncio.Event) -> None:
        try:
            async for _ in self._agent(run_id, SCENARIOS[name]):
                begun.set()
                await asyncio.sleep(_SECONDS_TO_WATCH_A_STEP)
        except ModelError as error:
            _log.error("%s", error)
        finally:
            begun.set()
