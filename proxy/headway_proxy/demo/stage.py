"""Plays scenarios over real sockets: a scripted agent or a real model calls a scripted tool via Headway."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any
from urllib.parse import quote_plus

from aiohttp import ClientResponse, ClientSession, web

from headway_proxy.config import Config
from headway_proxy.demo.scenarios import Scenario, Turn
from headway_proxy.engine.core import Services
from headway_proxy.serving.server import Running, running

_AGENT_GIVES_UP_AFTER = 100

_FREE_PORT = "127.0.0.1:0"
_RUN_HEADER = "Demo-Run"  # Tells the tool whose script to answer from.

_INSTRUCTIONS = (
    "You do tasks with the tool `request`. Keep at it until the task is done, then answer briefly."
)
_TOOL = {
    "name": "request",
    "description": "Send one request to the service.",
    "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
}
_LONGEST_QUERY = 500


@dataclass(frozen=True)
class Exchange:
    """One call as the agent saw it."""

    request: str
    status: int
    phrase: str
    headers: Mapping[str, str]
    body: str

    @classmethod
    async def of(cls, request: str, response: ClientResponse) -> "Exchange":
        body = await response.text(errors="replace")
        return cls(request, response.status, response.reason or "", response.headers, body)

    @property
    def refused(self) -> bool:
        return self.headers.get("Headway-Transport") == "not-sent"


class Stage:
    proxy: Running
    client: ClientSession

    def __init__(self) -> None:
        self._turns: dict[str, Turn] = {}

    async def answer(self, request: web.BaseRequest) -> web.Response:
        turn = self._turns[request.headers[_RUN_HEADER]]
        return web.json_response(turn.answer, status=turn.status, headers=turn.headers)

    async def call_tool(self, run_id: str, turn: Turn) -> Exchange:
        self._turns[run_id] = turn
        method, target = turn.request.split()
        headers = {"Authorization": "Bearer demo", _RUN_HEADER: run_id}
        url = f"{self.proxy.url}/r/{run_id}/tools{target}"
        try:
            async with self.client.request(method, url, headers=headers) as response:
                return await Exchange.of(turn.request, response)
        finally:
            del self._turns[run_id]

    async def play(self, run_id: str, scenario: Scenario) -> AsyncIterator[Exchange]:
        """The scripted agent heeds no advice: it goes on until its script ends or it is refused."""
        for turn in islice(scenario.script(), _AGENT_GIVES_UP_AFTER):
            await asyncio.sleep(turn.wait_before)
            exchange = await self.call_tool(run_id, turn)
            yield exchange
            if exchange.refused:
                return
        await self.complete(run_id)

    async def complete(self, run_id: str) -> None:
        async with self.client.post(f"{self.proxy.url}/_headway/runs/{run_id}/complete", json={}) as response:
            await response.read()


Agent = Callable[[str, Scenario], AsyncIterator[Exchange]]


@asynccontextmanager
async def staged(
    stage: Stage, model_url: str | None, extras: Sequence[Callable[[Services], Awaitable[None]]]
) -> AsyncIterator[None]:
    tool = web.ServerRunner(web.Server(stage.answer, access_log=None))
    await tool.setup()
    try:
        await web.TCPSite(tool, "127.0.0.1", 0).start()
        upstreams: dict[str, object] = {"tools": f"http://127.0.0.1:{tool.addresses[0][1]}"}
        if model_url:
            upstreams["model"] = {"url": model_url, "protocol": "llm"}
        settings = {"listen": _FREE_PORT, "admin": {"listen": _FREE_PORT}, "upstreams": upstreams}
        settings["store"] = "memory"  # Each show starts afresh, and leaves the user's own runs alone.
        async with (
            ClientSession() as stage.client,
            running(Config.model_validate(settings), extras=extras) as stage.proxy,
        ):
            yield
    finally:
        await tool.cleanup()


class ModelError(Exception):
    """The model's server did not answer as an OpenAI-compatible one does."""


class ModelAgent:
    """A real model in the scripted agent's place. It chooses the calls, and the scripted tool answers."""

    def __init__(self, stage: Stage, model: str | None, key: str | None) -> None:
        self._stage, self._model = stage, model
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def play(self, run_id: str, scenario: Scenario) -> AsyncIterator[Exchange]:
        """Its calls to the tool, and at the end the model's answer or Headway's refusal of its request."""
        messages = [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": scenario.task}]
        script = _without_end(scenario.script())
        for number in range(_AGENT_GIVES_UP_AFTER):
            exchange = await self._ask(run_id, messages, must_call=number == 0)
            if exchange.refused:
                yield exchange
                return
            reply = _found_in(exchange, "choices", 0, "message")
            if not reply.get("tool_calls"):
                yield replace(exchange, request=f"answer: {reply.get('content') or ''}")
                await self._stage.complete(run_id)
                return
            messages.append(reply)
            for call in reply["tool_calls"]:
                result = await self._stage.call_tool(run_id, _as_asked(next(script), call))
                yield result
                messages.append({"role": "tool", "tool_call_id": call.get("id", ""), "content": result.body})

    async def _ask(self, run_id: str, messages: list[dict[str, Any]], *, must_call: bool) -> Exchange:
        self._model = self._model or _found_in(await self._send(run_id, "GET", "models"), "data", 0, "id")
        body = {
            "model": self._model,
            "messages": messages,
            "tools": [{"type": "function", "function": _TOOL}],
            "tool_choice": "required" if must_call else "auto",
        }
        return await self._send(run_id, "POST", "chat/completions", body)

    async def _send(self, run_id: str, method: str, route: str, body: object = None) -> Exchange:
        url = f"{self._stage.proxy.url}/r/{run_id}/model/{route}"
        async with self._stage.client.request(method, url, json=body, headers=self._headers) as response:
            return await Exchange.of(f"{method} /{route}", response)


def _without_end(script: Iterator[Turn]) -> Iterator[Turn]:
    """A model may go on asking after the script has ended, and then gets its last answer again."""
    for turn in script:
        yield turn
    while True:
        yield turn


def _as_asked(turn: Turn, call: dict[str, Any]) -> Turn:
    arguments = call.get("function", {}).get("arguments", "")
    try:
        query = str(json.loads(arguments)["query"])
    except (ValueError, KeyError, TypeError):
        query = str(arguments)
    route = turn.request.partition("?")[0]
    return turn._replace(request=f"{route}?q={quote_plus(query[:_LONGEST_QUERY], errors='replace')}")


def _found_in(exchange: Exchange, *path: str | int) -> Any:
    try:
        value = json.loads(exchange.body)
        for key in path:
            value = value[key]
    except (ValueError, LookupError, TypeError):
        raise ModelError(
            f"{exchange.request} got {exchange.status}: {exchange.body[:300]}\n"
            "--model takes the base URL of an OpenAI-compatible server, such as http://localhost:11434/v1."
            " If it needs a key, set HEADWAY_MODEL_KEY."
        ) from None
    return value
