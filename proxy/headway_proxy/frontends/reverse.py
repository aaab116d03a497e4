"""The reverse proxy: it listens, admits each call, and shuts down without cutting calls short."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from headway_proxy.config import Config
from headway_proxy.engine import Engine
from headway_proxy.forwarding import Forward
from headway_proxy.frontends import rejections, websocket
from headway_proxy.frontends.addresses import OWN_PREFIX, Address, has_dot_segment, parse_address
from headway_proxy.frontends.bodies import unfinished_body
from headway_proxy.frontends.exchange import Exchange
from headway_proxy.frontends.faults import FaultError
from headway_proxy.frontends.headers import declared_length, for_upstream, tokens
from headway_proxy.frontends.replies import to_response
from headway_proxy.frontends.uploads import WRITE_SIZE, Upload, invite_body, read_start
from headway_proxy.frontends.upstream import MAX_FIELD_BYTES, MAX_FIELDS, UpstreamClient
from headway_proxy.messages import Body, Reply, Request

MAX_CALLS = 2048
# How long calls that were cut off at shutdown get to record their steps.
_RECORDING_SECONDS = 2.0


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """A malformed request is its sender's problem, and aiohttp's report quotes it, credentials and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_logger = logging.getLogger(__name__)
_logger.addFilter(_is_worth_logging)


class ReverseProxy:
    def __init__(
        self,
        config: Config,
        engine: Engine,
        own_endpoints: Callable[[web.BaseRequest], Awaitable[Reply]],
        *,
        intercepted: bool = False,
    ) -> None:
        """`intercepted` calls come from the forward proxy, whose clients use the upstreams' own addresses."""
        self._intercepted = intercepted
        self.draining = False
        self._config = config
        self._engine = engine
        self._own_endpoints = own_endpoints
        self._limit = config.inspect_limit
        # Unique, so that a loop through this proxy can be told from a chain of two.
        self._pseudonym = f"headway-{secrets.token_hex(4)}"
        self._upstreams: dict[str, UpstreamClient] = {}
        self._running: tuple[web.Server, asyncio.Server] | None = None
        self._in_flight = 0
        self._idle = asyncio.Event()

    async def start(self) -> tuple[str, int]:
        """Start listening, and return the bound host and port."""
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            auto_decompress=False,
            max_line_size=MAX_FIELD_BYTES,
            max_field_size=MAX_FIELD_BYTES,
            max_headers=MAX_FIELDS,
            access_log=None,
            logger=_logger,
        )
        listen = self._config.listen
        listener = await asyncio.get_running_loop().create_server(
            server, listen.host, listen.port, backlog=MAX_CALLS
        )
        self._upstreams = {name: UpstreamClient(each) for name, each in self._config.upstreams.items()}
        self._running = server, listener
        host, port = listener.sockets[0].getsockname()[:2]
        return host, port

    async def close(self, drain_seconds: float) -> None:
        """Stop accepting, give calls in flight until the deadline, and cut off those that remain."""
        self.draining = True
        if self._running is None:
            return
        (server, listener), self._running = self._running, None
        listener.close()
        try:
            # aiohttp's own shutdown stops reading at once, which would strand an upload.
            with suppress(TimeoutError):
                async with asyncio.timeout(drain_seconds):
                    await self._until_idle()
                    await _until_flushed(server)
        finally:
            for connection in server.connections:
                if connection.transport is not None:
                    connection.transport.abort()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECORDING_SECONDS):
                    await self._until_idle()
                    await server.shutdown()
            for upstream in self._upstreams.values():
                await upstream.close()

    async def _until_idle(self) -> None:
        while self._in_flight:
            self._idle.clear()
            await self._idle.wait()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._in_flight += 1
        try:
            if request.raw_path.startswith(OWN_PREFIX):
                invite_body(request)
                result: Reply | web.StreamResponse = await self._own_endpoints(request)
            else:
                result = await self._relay(request)
        finally:
            self._in_flight -= 1
            if self.draining:
                self._idle.set()
        response = to_response(result) if isinstance(result, Reply) else result
        if self.draining:
            response.force_close()
        return response

    async def _relay(self, request: web.BaseRequest) -> Reply | web.StreamResponse:
        address = self._address_of(request)
        if isinstance(address, Reply):
            return address
        upstream = self._upstreams[address.upstream]
        content, limit = request.content, self._limit
        try:
            if content.is_eof() and content.exception() is None and content.total_bytes <= limit:
                start = content.read_nowait()
            else:
                limit = self._engine.request_limit(address.upstream, address.path)
                start = await read_start(request, limit, upstream.silence)
        except FaultError as error:
            return error.fault.reply(address.upstream)

        body = unfinished_body(start[:limit]) if len(start) > limit else Body(start)
        call = Request(
            address.upstream,
            request.method,
            address.path,
            address.query[1:],
            request.headers,
            body,
            address.run_id,
            request.headers.get("Headway-Caller", "") if self._intercepted else request.remote or "",
        )
        upgrading = "Upgrade" in request.headers and websocket.is_handshake(request)
        forward = await self._engine.before(call)
        if isinstance(forward, Reply):
            return forward

        via = f"{request.version.major}.{request.version.minor} {self._pseudonym}"
        headers = for_upstream(forward.request.headers, upstream.host, via)
        if upgrading:
            websocket.add_upgrade(headers)
        payload = _frame_body(request, start, call, forward, headers, upstream.silence)
        # Halts and budgets apply to a handshake, but what follows it is never read.
        judge = None if upgrading else self._engine
        exchange = Exchange(
            request,
            address,
            upstream,
            forward,
            judge,
            forward.body_limit or self._limit,
            keeps_addresses=self._intercepted,
        )
        return await exchange.run(_target(address, call, forward.request), headers, payload)

    def _address_of(self, request: web.BaseRequest) -> Address | Reply:
        if not request.raw_path.startswith("/") or request.method == "CONNECT":
            return rejections.not_a_path()
        address = parse_address(request.raw_path)
        if has_dot_segment(address.mount + address.path):
            return rejections.dot_segment()
        if address.upstream not in self._upstreams:
            return rejections.unknown_upstream(address.upstream, self._upstreams)
        headers = request.headers
        if "Via" in headers and any(self._pseudonym in hop for hop in headers.getall("Via")):
            return rejections.proxy_loop()
        if "Transfer-Encoding" in headers and tokens(headers, "Transfer-Encoding") != ["chunked"]:
            return rejections.unknown_transfer_coding()
        if self._in_flight > MAX_CALLS:
            return rejections.too_many_calls(MAX_CALLS)
        return address


def _target(address: Address, received: Request, sent: Request) -> str:
    if sent.query == received.query:
        return sent.path + address.query
    return f"{sent.path}?{sent.query}" if sent.query else sent.path


def _frame_body(
    request: web.BaseRequest,
    start: bytes,
    call: Request,
    forward: Forward,
    headers: CIMultiDict[str],
    silence: float,
) -> bytes | Upload | None:
    """Choose the body to send, and say in `headers` how it is framed."""
    sent = forward.request
    # Only a body that was read to its end can be replaced.
    if sent is not call and sent.body.unread_checksum is None:
        data, rest = sent.body.data, None
        if data or "Content-Length" in headers:
            headers["Content-Length"] = str(len(data))
    elif not request.body_exists:
        return None
    else:
        data, rest = start, None if request.content.at_eof() else request.content
        length = declared_length(request.headers)
        if length is None:
            headers["Transfer-Encoding"] = "chunked"
        else:
            headers["Content-Length"] = str(length)
    if rest is None and len(data) <= WRITE_SIZE:
        return data or None
    return Upload(data, rest, silence)


async def _until_flushed(server: web.Server) -> None:
    """Wait for slow readers to take the answers that are already written. asyncio has no event for it."""
    while any(each.transport and each.transport.get_write_buffer_size() for each in server.connections):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
