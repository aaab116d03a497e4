"""Play scenarios over real sockets: a scripted agent calls a scripted tool through Headway."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import islice

from aiohttp import ClientSession, web

from headway_proxy.config import Config
from headway_proxy.demo.scenarios import Scenario, Turn
from headway_proxy.server import running

_AGENT_GIVES_UP_AFTER = 60
_FREE_PORT = "127.0.0.1:0"


@dataclass(frozen=True)
class Exchange:
    """One call as the agent saw it."""

    request: str
    status: int
    phrase: str
    headers: Mapping[str, str]

    @property
    def refused(self) -> bool:
        return self.headers.get("Headway-Transport") == "not-sent"


class Stage:
    def __init__(self) -> None:
        self.proxy_url = ""
        self._turn = Turn("", None)

    async def answer(self, request: web.BaseRequest) -> web.Response:
        return web.json_response(self._turn.answer, status=self._turn.status, headers=self._turn.headers)

    async def play(self, run_id: str, scenario: Scenario) -> AsyncIterator[Exchange]:
        """The agent heeds no advice: it goes on until its script ends or it is refused."""
        async with ClientSession(headers={"Authorization": "Bearer demo"}) as agent:
            for turn in islice(scenario.script(), _AGENT_GIVES_UP_AFTER):
                self._turn = turn
                await asyncio.sleep(turn.wait_before)
                method, target = turn.request.split()
                async with agent.request(method, f"{self.proxy_url}/r/{run_id}/tools{target}") as response:
                    await response.read()
                exchange = Exchange(turn.request, response.status, response.reason or "", response.headers)
                yield exchange
                if exchange.refused:
                    return


@asynccontextmanager
async def staged() -> AsyncIterator[Stage]:
    stage = Stage()
    tool = web.ServerRunner(web.Server(stage.answer, access_log=None))
    await tool.setup()
    try:
        await web.TCPSite(tool, "127.0.0.1", 0).start()
        upstreams = {"tools": f"http://127.0.0.1:{tool.addresses[0][1]}"}
        settings = {"listen": _FREE_PORT, "admin": {"listen": _FREE_PORT}, "upstreams": upstreams}
        async with running(Config.model_validate(settings)) as proxy:
            stage.proxy_url = proxy.url
            yield stage
    finally:
        await tool.cleanup()
