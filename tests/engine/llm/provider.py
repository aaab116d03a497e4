"""One scripted server that speaks each API, and a plain client of a proxy before it."""

import asyncio
import json
import re
import zlib
from collections.abc import Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from uuid import uuid4

from aiohttp import web

from tests.engine.llm.histories import APIS, HISTORY_FIELDS, Use, body_of, loop, path_of
from tests.engine.llm.rules import RULES, seal
from tests.harness import ADMIN_TOKEN, Proxy, Rig, Seen
from tests.protocols.llm.wire import ARGUMENTS, CALL, FORMS, Script, pieces, rendered

_ERROR = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded", "code": 503}}


@dataclass(frozen=True)
class Say:
    """What the provider answers. It reports 100 tokens in, 60 of them cached, and 30 out."""

    text: str = "Noted."
    use: Use | None = None
    stop: str = "stop"
    status: int = 200
    error: dict = field(default_factory=lambda: _ERROR)
    headers: dict = field(default_factory=dict)
    mishap: str = ""  # After half of a stream: "error", "break" or "hang".
    gzip: bool = False


@dataclass(frozen=True)
class Asked:
    api: str
    headers: dict
    raw: bytes

    @cached_property
    def body(self) -> dict:
        return json.loads(self.raw)

    @property
    def items(self) -> list[dict]:
        return self.body[HISTORY_FIELDS[self.api]]

    @property
    def notes(self) -> list[str]:
        return re.findall(r'\[Headway\] ([^"]*)', self.raw.decode())

    @property
    def tools_off(self) -> bool:
        if self.body.get("thread", {}).get("type") == "continue":  # It cannot change its choice.
            return "tools are off" in "".join(self.notes)
        if self.api == "ollama":
            return "tools" not in self.body
        if self.api == "interactions":
            return self.body.get("generation_config", {}).get("tool_choice") == "none"
        mode = self.body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
        return mode == "NONE" or self.body.get("tool_choice") in ("none", {"type": "none"})


def stuck(asked: Asked) -> Say:
    return Say("Bolts are in aisle 4.") if asked.tools_off else Say("", Use())


class Provider:
    def __init__(self, rig: Rig) -> None:
        self.rig, self.url = rig, ""
        self.model: Callable[[Asked], Say] = lambda asked: Say()
        self.next: list[Say] = []  # Given before the model is asked.
        self.gate: Callable[[], Awaitable] | None = None  # Awaited before each answer.
        self.asked: list[Asked] = []
        self.broken_rules: list[str] = []  # By edited requests. Sending again without would hide them.
        self.sent = b""  # The latest answer.
        self.threads: dict[str, dict] = {}  # By the id of an answer: its request, with the whole history.

    async def start(self, **settings) -> "Client":
        """A proxy with this provider as `llm`, and the rig's scripted tool as `api`."""
        upstreams = {"llm": self.url, "api": self.rig.upstream.url}
        return Client(self, await self.rig.start(upstreams=upstreams, **settings))

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if "Upgrade" in request.headers:
            return await self._talk(request)
        api = next((api for api in APIS if request.path == path_of(api)), "gemini")
        asked = Asked(api, dict(request.headers), await request.content.read())
        self.asked.append(asked)
        body = self._with_its_thread(asked.body) if b'"thread"' in asked.raw else None
        if isinstance(body, web.Response):
            return body
        is_edited = body or re.search(rb"\[Headway\]|bound:|include_usage", asked.raw)
        if is_edited and not self.next and (broken := list(RULES[api](body or asked.body))):
            self.broken_rules += broken
            return web.json_response({"error": {"message": broken[0]}}, status=400)
        if self.gate:
            await self.gate()
        say = self.next.pop(0) if self.next else self.model(asked)
        if say.status != 200:
            return web.json_response(say.error, status=say.status, headers=say.headers)
        whole, events = _written(api, say, body and seal(body["messages"]))
        if body:
            self.threads.pop(asked.body["thread"].get("previous_message_id"), None)
            answer = json.loads(whole)
            reply = {"role": "assistant", "content": answer["content"]}
            self.threads[answer["id"]] = body | {"messages": [*body["messages"], reply]}
        return await self._answer(request, asked, say, whole, events)

    async def _answer(self, request, asked: Asked, say: Say, whole: bytes, events: list[bytes]):
        api = asked.api
        if not ("stream" in request.path or re.search(rb'"stream": ?true', asked.raw)):
            return await self._send(request, say, "application/json", [whole])
        if api == "chat" and b"include_usage" not in asked.raw:
            del events[-2]
        if say.mishap:
            events = events[: len(events) // 2]
        if say.mishap == "error":
            named = b"event: error\n" if api in ("responses", "anthropic") else b""
            error = json.dumps(say.error).encode()
            events.append(error + b"\n" if api == "ollama" else named + b"data: " + error + b"\n\n")
        return await self._send(request, say, FORMS[api][2], events)

    def _with_its_thread(self, body: dict) -> dict | web.Response:
        """Anthropic's threads: an answer can be continued once, with the same choice of tools."""
        if body["thread"]["type"] == "create":
            return body
        link = body["thread"]["previous_message_id"]
        if (earlier := self.threads.get(link)) is None:
            error = {"type": "not_found_error", "message": "", "details": {"error_code": "thread_not_found"}}
            return web.json_response({"type": "error", "error": error}, status=404)
        if body.get("tool_choice") != earlier.get("tool_choice") or "tools" in body:
            self.broken_rules.append("a thread keeps its tools and tool_choice")
        return earlier | {"messages": earlier["messages"] + body["messages"]}

    async def _talk(self, request: web.BaseRequest) -> web.StreamResponse:
        """The Responses API over WebSocket."""
        socket = web.WebSocketResponse(max_msg_size=0)
        await socket.prepare(request)
        async for message in socket:
            self.asked.append(asked := Asked("responses", dict(request.headers), message.data.encode()))
            say = self.next.pop(0) if self.next else self.model(asked)
            events = [json.loads(event.partition(b"data: ")[2]) for event in _written("responses", say)[1]]
            if say.status != 200:
                events = [say.error | {"type": "error", "status": say.status}]
            stream = {name: asked.body[name] for name in asked.body.keys() & {"stream_id"}}
            for event in events[: len(events) // 2] if say.mishap else events:
                await socket.send_json(event | stream)
            if say.mishap == "break":
                await socket.close(code=1011, message=b"Overloaded")
        return socket

    async def _send(self, request, say: Say, content_type: str, chunks: list[bytes]) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": content_type})
        if say.gzip:
            response.headers["Content-Encoding"] = "gzip"
            packer = zlib.compressobj(wbits=31)
            chunks = [packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in chunks]
            chunks[-1] += packer.flush()
        self.sent = b"".join(chunks)
        if content_type == "application/json":
            return web.Response(body=self.sent, headers=response.headers)
        await response.prepare(request)
        await response.write(self.sent)
        if say.mishap == "hang":
            await asyncio.Event().wait()
        if say.mishap == "break":
            request.transport.close()
        return response


def _written(api: str, say: Say, signature: str | None = None) -> tuple[bytes, list[bytes]]:
    """The formats' sample answer, with this call and a fresh id in place of the sample's."""
    use = say.use or Use()
    thoughts, arguments = ("Hm.",) if signature else (), (json.dumps(use.args),) if say.use else ()
    script = Script(pieces(say.text, 40), thoughts, arguments, say.stop)
    whole, events = rendered(api, script)
    swaps = {
        f'"id": "{CALL.id}", ' if api == "gemini" else CALL.id: "" if api == "gemini" else use.id,
        CALL.name: use.name,
        json.dumps(ARGUMENTS): json.dumps(use.args),
        **{f"{kind}_1": f"{kind}_{uuid4().hex}" for kind in ("resp", "msg", "v1")},
        '"sealed"': json.dumps(signature or "sealed"),
    }

    def swapped(data: bytes) -> bytes:
        for sample, real in swaps.items():
            data = data.replace(sample.encode(), real.encode())
        return data

    return swapped(json.dumps(whole).encode()), [swapped(event) for event in events]


@dataclass
class Client:
    provider: Provider
    proxy: Proxy

    def base(self, run: str | None = "job") -> str:
        return f"{self.proxy.url}/llm" if run is None else f"{self.proxy.url}/r/{run}/llm"

    async def send(self, api, history, *, streamed=False, extra=(), **options) -> Seen:
        body = body_of(api, history, streamed=streamed) | dict(extra)
        return await self.post(path_of(api, streamed=streamed), json.dumps(body).encode(), **options)

    async def post(self, path, data, *, run="job", wait=2.0, headers=()) -> Seen:
        self.proxy.rig.clock.advance(wait)
        headers = {"Content-Type": "application/json", "Authorization": "Bearer key", **dict(headers)}
        return await self.proxy.rig.fetch(self.base(run) + path, data=data, headers=headers)

    async def play(self, api, history, *, start=1, **options) -> list[Seen]:
        """Send each request that led to this history, from that of `start` entries up to any halt."""
        seen = []
        for end in range(start, len(history) + 1):
            if isinstance(history[end - 1], str) or history[end - 1].uses:
                seen.append(await self.send(api, history[:end], **options))
                if seen[-1]["Scope"] in ("conversation", "run"):
                    break
        return seen

    async def until_stopped(self, api, **options) -> list:
        """The history of a loop, as it was when it was halted."""
        history = loop(12)
        seen = await self.play(api, history, **options)
        assert seen[-1].halt[1:] == ("repeat", "conversation")
        return history[: len(seen)]

    async def refusals(self) -> float:
        token = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        metrics = await self.proxy.rig.fetch(f"{self.proxy.admin_url}/metrics", headers=token)
        return sum(map(float, re.findall(rb"(?m)^headway_refusals_total.* (\S+)$", metrics.body)))

    async def steps(self, run="job") -> int:
        return (await self.proxy.state(run))["steps"]


@asynccontextmanager
async def provided(rig: Rig):
    provider = Provider(rig)
    server = web.Server(provider.handle, access_log=None, handler_cancellation=True, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        provider.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield provider
        assert not provider.broken_rules
    finally:
        await runner.cleanup()
