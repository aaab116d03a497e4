"""Shows the demo: step by step in the terminal, and on request in the dashboard."""

import asyncio
import itertools
import logging
import sys
from collections.abc import Sequence
from urllib.parse import unquote_plus

import click
from aiohttp import web

from headway_proxy.demo.scenarios import SCENARIOS
from headway_proxy.demo.stage import Agent, ModelAgent, ModelError, Stage, staged
from headway_proxy.engine.core import Services
from headway_proxy.system.discovery import announced
from headway_proxy.system.terminal import plain, step_line

_SECONDS_TO_READ_A_STEP = 0.12
_SKIMMED = 0.2  # Of that, for a step with the decision of the one before.
_SECONDS_TO_WATCH_A_STEP = 0.4  # In the dashboard.

_log = logging.getLogger("headway")


async def show(
    names: Sequence[str], *, ui: bool, model_url: str | None, model_name: str | None, model_key: str | None
) -> dict[str, str]:
    """How each scenario ended. With `ui` it goes on until it is interrupted."""
    stage = Stage()
    agent = ModelAgent(stage, model_name, model_key).play if model_url else stage.play
    routes = _ScenarioRoutes(agent)
    async with staged(stage, model_url, [routes.start] if ui else []):
        pause = _SECONDS_TO_READ_A_STEP if sys.stdout.isatty() and not ui else 0
        endings = {name: await _play(agent, name, pause) for name in names}
        if ui:
            proxy = stage.proxy
            click.echo(f"The dashboard is at {proxy.admin_url}/#token={proxy.admin_token}")
            click.echo("Pick a scenario there to watch it. Ctrl-C ends the demo.")
            try:
                with announced(proxy.admin_url, proxy.admin_token, "demo"):
                    await asyncio.Event().wait()
            finally:
                await routes.close()
    return endings


async def _play(agent: Agent, name: str, pause: float) -> str:
    scenario, calls = SCENARIOS[name], 0
    click.echo(f"{click.style(name, bold=True)}: {scenario.story}")
    ending, last_line = "finish", "Finished."
    previous = None
    async for exchange in agent(name, scenario):
        headers = exchange.headers
        decision, calls = headers["Headway-Decision"], calls + 1
        facts = f"{exchange.status} {'refused' if exchange.refused else headers['Headway-Outcome']:<8}"
        detail = exchange.phrase if exchange.refused else headers.get("Headway-Detail", "")
        is_answer = exchange.request.startswith("answer: ")
        label = "the model answers" if is_answer else unquote_plus(exchange.request)
        click.echo(step_line(calls, label, facts, decision, detail))
        if is_answer:
            click.echo(f"       {plain(' '.join(exchange.request.split()[1:]))}")
        if exchange.refused or "wrap-up" in headers.get("Headway-Modified", ""):
            lasting = f", for {headers['Retry-After']} s" if "Retry-After" in headers else ""
            ending = decision
            last_line = f"Halted after {calls - 1} calls: {decision}, {headers['Headway-Reason']}{lasting}."
        await asyncio.sleep(pause * (_SKIMMED if decision == previous else 1))
        previous = decision
    click.echo(f"  {last_line}\n")
    return ending


class _ScenarioRoutes:
    """The routes by which the dashboard offers the scenarios and starts one."""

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
