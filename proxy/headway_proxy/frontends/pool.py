"""Connections to upstreams. aiohttp's connector opens them; between calls they rest here."""

import asyncio
from collections import defaultdict, deque
from functools import partial
from time import monotonic

import aiohttp
from aiohttp import ClientRequest

from headway_proxy.frontends.lines import Line

# Below the five seconds after which Node, uvicorn and Apache close an idle connection.
IDLE_CONNECTION_SECONDS = 4.0


class Pool:
    """It outlives a reload, so no call in flight loses its connection.

    A route is a request that is never sent: it says where to connect, and how.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        # A bounded pool would queue calls behind streams; the proxy caps calls itself, with a 503.
        self._connector = aiohttp.TCPConnector(limit=0)
        self._connector._factory = partial(Line, loop=self._loop)  # type: ignore[assignment]
        self._resting: defaultdict[ClientRequest, deque[tuple[Line, float]]] = defaultdict(deque)
        self._sweep: asyncio.TimerHandle | None = None

    def resting_line(self, route: ClientRequest) -> Line | None:
        """The one that was used last, so that those left over from a burst run out."""
        lines = self._resting.get(route)
        while lines:
            line, until = lines.pop()
            if monotonic() < until and not line.is_stale():
                return line
            line.hang_up()
        return None

    async def new_line(self, route: ClientRequest, timeout: aiohttp.ClientTimeout) -> Line:  # noqa: ASYNC109
        connection = await self._connector.connect(route, [], timeout)
        line = connection.protocol
        assert isinstance(line, Line)
        line.let_go, line.rest = connection.close, partial(self._rest, route)
        return line

    async def close(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        while self._resting:
            for line, _ in self._resting.popitem()[1]:
                line.hang_up()
        await self._connector.close()

    def _rest(self, route: ClientRequest, line: Line) -> None:
        self._resting[route].append((line, monotonic() + IDLE_CONNECTION_SECONDS))
        if self._sweep is None:
            self._sweep = self._loop.call_later(IDLE_CONNECTION_SECONDS, self._close_the_idle)

    def _close_the_idle(self) -> None:
        for route, lines in list(self._resting.items()):
            while lines and lines[0][1] <= monotonic():
                lines.popleft()[0].hang_up()
            if not lines:
                del self._resting[route]
        self._sweep = None
        if self._resting:
            self._sweep = self._loop.call_later(IDLE_CONNECTION_SECONDS, self._close_the_idle)
