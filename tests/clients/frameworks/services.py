"""A scripted model and a search tool on one loopback server, at the paths that the proxy gives them."""

import json
from dataclasses import dataclass

from aiohttp import web

from tests.clients.frameworks import wire_formats
from tests.clients.frameworks.wire_formats import Move

ANSWER = "The Aurora sails at noon."
SALVAGE = "I found no ferry, and did not check the timetable."
CATALOGUE = {
    "operators": ["Northern Line runs the Oslo route"],
    "fleet": ["Northern Line owns the Aurora and the Borealis"],
    "timetable": ["Aurora: daily at noon from pier four"],
}
FRUITLESS = Move(tool="search", arguments={"query": "ferry to oslo"})


@dataclass(frozen=True)
class Prompt:
    """One request, as the model received it."""

    number: int
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def notes(self):
        return self.raw.count(b"[Headway]")

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def tools_are_off(self):
        return self.body.get("tool_choice") == "none"


def stuck(prompt):
    return Move(SALVAGE) if prompt.tools_are_off else FRUITLESS


def defiant(_):
    return FRUITLESS


def heedful(prompt):
    if b"pier four" in prompt.raw:
        return Move(ANSWER)
    return Move(tool="search", arguments={"query": "timetable"}) if prompt.notes else FRUITLESS


def healthy(prompt):
    for query, [fact] in CATALOGUE.items():
        if fact.encode() not in prompt.raw:
            return Move(tool="search", arguments={"query": query})
    return Move(ANSWER)


def passing_the_buck(prompt):
    [hand_off] = prompt.tools
    return Move(SALVAGE) if prompt.tools_are_off else Move(tool=hand_off)


class Services:
    def __init__(self, clock):
        self.url, self.clock = "", clock
        self.script = healthy  # Gives a Move, or an HTTP response of its own.
        self.prompts, self.searches = [], []
        self.app = web.Application()
        self.app.router.add_post("/openai/v1/{api:chat/completions|responses}", self._answer)
        self.app.router.add_get("/search/find", self._find)

    async def _find(self, request):
        self.searches.append(request.query["q"])
        return web.json_response({"results": CATALOGUE.get(request.query["q"], [])})

    async def _answer(self, request):
        self.clock.advance(5)
        prompt = Prompt(len(self.prompts), await request.read())
        self.prompts.append(prompt)
        move, body = self.script(prompt), prompt.body
        if not isinstance(move, Move):
            return move
        if request.match_info["api"] == "responses":
            whole = wire_formats.response(move, body["model"], prompt.number)
            events = wire_formats.response_stream(whole)
        else:
            whole = wire_formats.chat_completion(move, body["model"], prompt.number)
            events = wire_formats.chat_stream(whole, body.get("stream_options", {}).get("include_usage"))
        if not body.get("stream"):
            return web.json_response(whole)
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        for event in events:
            await stream.write(event.encode())
        return stream
