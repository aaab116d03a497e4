"""A real proxy between a test and a scripted upstream, on a clock that the test sets."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

from aiohttp import ClientSession, ClientTimeout, DummyCookieJar, TCPConnector, web
from multidict import CIMultiDictProxy
from yarl import URL

from headway_proxy.config import Config
from headway_proxy.serving.server import running
from tests.relay.wire import Peer

PATIENCE = 10  # Seconds. Only a failing test waits this long.
ADMIN_TOKEN = "admin-token-for-tests"
SECRET = "fingerprint-secret-for-tests"

_FREE_PORT = "127.0.0.1:0"
_ANSWER_HEADER = "Test-Answer"  # Not an X- header, which would count as one of the call's arguments.


class Clock:
    def __init__(self, now: float = 1_800_000_000.0) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        self.now += seconds


@dataclass(frozen=True)
class Answer:
    """What the upstream sends. A body that is not bytes goes as JSON."""

    body: object = field(default_factory=lambda: {"results": []})
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    before: Callable[[], Awaitable[object]] | None = None  # Awaited first, to hold the answer back.
    hang_up: bool = False  # Close the connection instead.


NOTHING = Answer()


@dataclass(frozen=True)
class Received:
    method: str
    target: str
    headers: CIMultiDictProxy[str]
    body: bytes


@dataclass(frozen=True)
class Seen:
    """A response as the client saw it."""

    status: int
    phrase: str
    headers: CIMultiDictProxy[str]
    body: bytes

    def __getitem__(self, name: str) -> str | None:
        """A `Headway-*` header, by the rest of its name."""
        return self.headers.get(f"Headway-{name}")

    @property
    def decision(self) -> str | None:
        return self["Decision"]

    @property
    def refused(self) -> bool:
        return self["Transport"] == "not-sent"

    @property
    def halt(self) -> tuple[str | None, str | None, str | None]:
        return self["Decision"], self["Reason"], self["Scope"]

    def json(self):
        return json.loads(self.body)


class Upstream:
    """Gives each call the answer that was promised for it, or else `default`."""

    def __init__(self) -> None:
        self.url = ""
        self.default = NOTHING
        self.received: list[Received] = []
        self._promised: list[Answer] = []

    def promise(self, answer: Answer) -> dict[str, str]:
        """The request header that calls for this answer."""
        self._promised.append(answer)
        return {_ANSWER_HEADER: str(len(self._promised) - 1)}

    async def handle(self, request: web.BaseRequest) -> web.Response:
        sent = await request.content.read()
        self.received.append(Received(request.method, request.raw_path, request.headers, sent))
        number = request.headers.get(_ANSWER_HEADER)
        answer = self.default if number is None else self._promised[int(number)]
        if answer.before:
            await answer.before()
        if answer.hang_up:
            request.transport.abort()
        if isinstance(answer.body, bytes):
            return web.Response(body=answer.body, status=answer.status, headers=answer.headers)
        return web.json_response(answer.body, status=answer.status, headers=answer.headers)


@dataclass
class Proxy:
    rig: "Rig"
    url: str
    admin_url: str
    stop: Callable[[], Awaitable[None]]

    async def call(
        self, target="/search?q=x", answer=None, *, run="job", upstream="api", wait=5.0, headers=(), **options
    ) -> Seen:
        """One tool call, `wait` seconds after the last. With `run=None` the address names no run."""
        self.rig.clock.advance(wait)
        promise = self.rig.upstream.promise(answer) if answer else {}
        mount = f"/{upstream}" if run is None else f"/r/{run}/{upstream}"
        return await self.rig.fetch(
            self.url + mount + target, headers={**dict(headers), **promise}, **options
        )

    async def until_halted(self, *call, most=30, **options) -> list[Seen]:
        """Repeat a call until its answer carries a halt."""
        answers = []
        while not (answers and answers[-1]["Scope"]):
            assert len(answers) < most, f"no halt in {most} calls"
            answers.append(await self.call(*call, **options))
        return answers

    async def own(self, path: str, method: str = "GET", **options) -> Seen:
        return await self.rig.fetch(f"{self.url}/_headway/{path}", method=method, **options)

    async def state(self, run: str = "job") -> dict:
        return (await self.own(f"runs/{run}")).json()

    async def order(self, action: str, run: str = "job", **fields) -> Seen:
        """Pause, resume or stop a run, as its operator."""
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        return await self.rig.fetch(
            f"{self.admin_url}/api/runs/{run}/{action}", method="POST", headers=headers, json=fields
        )


class ReverseFront:
    """How a test's calls reach the proxy. `ForwardFront` sends the same calls through forward mode."""

    is_forward = False

    def running(self, config: Config, **options):
        return running(config, **options)

    def route(self, url: str) -> dict:
        """The arguments with which an aiohttp session makes a call to this address."""
        return {"url": URL(url, encoded=True)}

    async def connect(self, url: str, first: bytes, **options) -> Peer:
        """A scripted client's connection to the proxy at `url`. `first` is what it is going to send."""
        return Peer(*await asyncio.open_connection("127.0.0.1", URL(url).port, **options))


class Rig:
    def __init__(self, stack: AsyncExitStack, client: ClientSession, store: str, front: ReverseFront) -> None:
        self.clock, self.upstream, self.store = Clock(), Upstream(), store
        self._stack, self._client, self._front = stack, client, front
        self._records = count(1)

    async def start(self, api: Mapping | None = None, **settings) -> Proxy:
        """A proxy with two upstreams, `api` and `other`, that both lead to the scripted one."""
        defaults = {
            "listen": _FREE_PORT,
            "admin": {"listen": _FREE_PORT, "token": ADMIN_TOKEN},
            "store": self.store,
            "secret": SECRET,
            "upstreams": {"api": {"url": self.upstream.url, **(api or {})}, "other": self.upstream.url},
        }
        config = Config.model_validate(defaults | settings)
        own = await self._stack.enter_async_context(AsyncExitStack())
        server = await own.enter_async_context(self._front.running(config, clock=self.clock))
        return Proxy(self, server.url, server.admin_url, own.aclose)

    async def fetch(self, url: str, *, method: str | None = None, **options) -> Seen:
        method = method or ("POST" if options.keys() & {"json", "data"} else "GET")
        async with self._client.request(method, **self._front.route(url), **options) as response:
            return Seen(response.status, response.reason, response.headers, await response.read())

    def news(self) -> tuple[str, Answer]:
        """A target and an answer that no run has seen."""
        number = next(self._records)
        name = "".join(chr(ord("g") + int(digit)) for digit in f"{number:04}")
        return f"/records/{number}", Answer({"name": name, "stock": number})

    def together(self, calls: int) -> Callable[[], Awaitable[None]]:
        """For `Answer.before`: no call is answered until this many have arrived, and time has moved on."""
        barrier = asyncio.Barrier(calls)

        async def wait_for_the_rest() -> None:
            if await barrier.wait() == 0:
                self.clock.advance(0.5)
            await barrier.wait()

        return wait_for_the_rest


@asynccontextmanager
async def rigged(store: str = "memory", front: ReverseFront | None = None) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        client = ClientSession(
            connector=TCPConnector(limit=0),
            cookie_jar=DummyCookieJar(),
            timeout=ClientTimeout(PATIENCE),
            auto_decompress=False,
        )
        rig = Rig(stack, await stack.enter_async_context(client), store, front or ReverseFront())
        server = web.Server(
            rig.upstream.handle, access_log=None, handler_cancellation=True, auto_decompress=False
        )
        runner = web.ServerRunner(server)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=512).start()
        rig.upstream.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield rig


async def eventually(probe: Callable[[], Awaitable[object]]):
    """The first true result, for the few things that happen behind a client's back."""
    async with asyncio.timeout(PATIENCE):
        while not (result := await probe()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return result


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}
