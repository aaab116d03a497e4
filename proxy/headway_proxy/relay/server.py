"""The reverse proxy: it listens, admits each call, and shuts down without cutting calls short."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from aiohttp import hdrs, web
from msgspec.structs import replace
from multidict import CIMultiDict, MultiMapping

from headway_proxy.config import Config
from headway_proxy.engine.core import Engine
from headway_proxy.engine.forwarding import Forward
from headway_proxy.protocols.messages import Body, Reply, Request
from headway_proxy.relay import errors, websocket
from headway_proxy.relay.addresses import OWN_PREFIX, Address, AddressRewriter, has_dot_segment, parse_address
from headway_proxy.relay.aiohttp_internals import Connections
from headway_proxy.relay.bodies import MemoryBudget, Unpacker, invite_body, read_start, unfinished_body
from headway_proxy.relay.capacity import most_calls_and_connections
from headway_proxy.relay.errors import FaultError
from headway_proxy.relay.exchange import Exchange
from headway_proxy.relay.headers import declared_length, for_upstream, tokens
from headway_proxy.relay.listening import BACKLOG, bind
from headway_proxy.relay.mcp_answers import AnswerStream, BatchReply, Session, Sessions
from headway_proxy.relay.outbound import Egress, as_address
from headway_proxy.relay.sigv4 import Signature, Signer, cannot_sign
from headway_proxy.relay.upstream import ONE_WRITE, Pool, Upload, UpstreamClient
from headway_proxy.relay.websocket import ModelSocket

# How long calls that were cut off at shutdown get to record their steps.
_RECORDING_SECONDS = 2.0
_LOG_EVERY = 30.0  # Seconds.

_log = logging.getLogger("headway")

OwnEndpoints = Callable[[web.BaseRequest], Awaitable[Reply]]

# Nobody can register these, so no stranger can point one at this machine.
_PRIVATE_SUFFIXES = (".localhost", ".internal", ".cluster.local")


class ReverseProxy:
    def __init__(
        self,
        config: Config,
        engine: Engine,
        own_endpoints: OwnEndpoints,
        *,
        intercepted: bool = False,
    ) -> None:
        """`intercepted` calls come from the forward proxy, whose clients use the upstreams' own addresses."""
        self._intercepted = intercepted
        self.draining = False
        self._engine = engine
        # Unique, so that a loop through this proxy can be told from a chain of two.
        self._pseudonym = f"headway-{engine.caps.hop}{int(intercepted)}"
        self._most_calls, most_connections = most_calls_and_connections()
        # Held calls are in flight too, and one paused run must leave room for the others.
        engine.held_calls.free_slots = min(engine.held_calls.free_slots, self._most_calls // 2)
        self._connections = Connections(self.handle, most_connections)
        self._listeners: list[asyncio.Server] = []
        self._pool, self._buffers = Pool(), MemoryBudget(config.conversation_memory)
        self._unpacker = Unpacker(self._buffers)
        self._sessions: Sessions = {}
        self._in_flight = 0
        self._warn_after = 0.0
        self._idle = asyncio.Event()
        self.reconfigure(config, own_endpoints)

    def reconfigure(self, config: Config, own_endpoints: OwnEndpoints) -> None:
        """Calls in flight end as they began."""
        egress = Egress(config.outbound)
        self._upstreams = {
            name: UpstreamClient(upstream, self._pool, egress) for name, upstream in config.relayed.items()
        }
        self._config, self._own_endpoints, self._limit = config, own_endpoints, config.inspect_limit
        self._buffers.total = config.conversation_memory

    async def start(
        self, sockets: Sequence[socket.socket] = (), tls: ssl.SSLContext | None = None
    ) -> tuple[str, int]:
        """Start listening, on `listen` unless given sockets, and return the bound host and port."""
        sockets, loop = sockets or bind(self._config.listen), asyncio.get_running_loop()
        host, port = sockets[0].getsockname()[:2]
        for each in sockets:
            self._listeners.append(
                await loop.create_server(self._connections, sock=each, backlog=BACKLOG, ssl=tls)
            )
        return host, port

    async def close(self, drain_seconds: float) -> None:
        """Stop accepting, give calls in flight until the deadline, and cut off those that remain."""
        self.draining = True
        server = self._connections
        while self._listeners:
            self._listeners.pop().close()
        try:
            # aiohttp's own shutdown stops reading at once, which would strand an upload.
            with suppress(TimeoutError):
                async with asyncio.timeout(drain_seconds):
                    await self._until_idle()
                    await server.until_flushed()
        finally:
            for connection in server.connections:
                if connection.transport is not None:
                    connection.transport.abort()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECORDING_SECONDS):
                    await self._until_idle()
                    await server.shutdown()
            await self._pool.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._in_flight += 1
        self._connections.call_began(request.protocol)
        result: Reply | web.StreamResponse
        try:
            # An intercepted call names the upstream's host, and its client chose to use the proxy.
            if not self._intercepted and _is_from_foreign_page(request.headers, self._config.allowed_origins):
                result = errors.foreign_page()
            elif request.raw_path.startswith(OWN_PREFIX):
                invite_body(request)
                result = await self._own_endpoints(request)
            else:
                result = await self._relay(request)
        finally:
            self._in_flight -= 1
            self._buffers.release(request.content)
            self._connections.call_ended(request.protocol)
            if self.draining:
                self._idle.set()
        response = errors.to_response(result, request) if isinstance(result, Reply) else result
        if self.draining:
            response.force_close()
        return response

    async def _until_idle(self) -> None:
        while self._in_flight:
            self._idle.clear()
            await self._idle.wait()

    async def _relay(self, request: web.BaseRequest) -> Reply | web.StreamResponse:
        # The engine checks too, but by then a stranger would know the upstreams and have had a body read.
        if not self._intercepted and (refusal := self._engine.runs.teams.refusal(request.headers)):
            return refusal
        address = self._address_of(request)
        if isinstance(address, Reply):
            return address
        upstream = self._upstreams[address.upstream]
        try:
            upstream = upstream if self._intercepted else upstream.for_call(address.path, request.headers)
        except LookupError as error:
            return errors.unknown_host(str(error))
        return await self._relay_to(upstream, address, request)

    async def _relay_to(
        self, upstream: UpstreamClient, address: Address, request: web.BaseRequest
    ) -> Reply | web.StreamResponse:
        content, limit = request.content, self._limit
        try:
            if content.is_eof() and content.exception() is None and content.total_bytes <= limit:
                start = content.read_nowait()
            else:
                start, limit = await self._read_start(request, address, upstream.read_timeout)
        except FaultError as error:
            return error.fault.reply(address.upstream)

        body = unfinished_body(start[:limit]) if len(start) > limit else Body(start)
        signer = self._signer_for(request, address, upstream, body)
        if isinstance(signer, Reply):
            return signer
        call = Request(
            address.upstream,
            request.method,
            address.path,
            address.query[1:],
            request.headers,
            body,
            address.run_id,
            request.headers.get("Headway-Caller", "") if self._intercepted else request.remote or "",
            signer is not None,
        )
        if hdrs.CONTENT_ENCODING in request.headers:
            most = self._engine.request_limit(
                address.upstream, address.path, address.query[1:], request.headers
            )
            call = await self._unpacker.plain(call, content, self._limit, most)
        upgrading = hdrs.UPGRADE in request.headers and websocket.is_handshake(request)
        forward = await self._engine.before(call)
        if session := self._session_of(call, upstream, address):
            forward = await session.take(call.body.data, forward)
        if isinstance(forward, Reply):
            return forward

        via = f"{request.version.major}.{request.version.minor} {self._pseudonym}"
        fields = request.headers if forward.request is call else forward.request.headers  # Still packed.
        headers = for_upstream(fields, upstream.host, via)
        model = self._reader_of(call) if upgrading else None
        if upgrading:
            websocket.add_upgrade(headers)
        if model:
            headers.popall(hdrs.SEC_WEBSOCKET_EXTENSIONS, None)  # They would make its messages unreadable.
        payload = _frame_body(request, start, call, forward, headers, upstream.read_timeout)
        # Halts and budgets apply to a handshake, but it is no step.
        judge = None if upgrading else self._engine
        rewriter = None if self._intercepted else partial(AddressRewriter.of, upstream.base, address, request)
        exchange = Exchange(
            request,
            address,
            upstream,
            forward,
            judge,
            forward.body_limit or self._limit,
            rewriter=rewriter,
            answers=None if session else self._answers(request, address, upstream, forward, rewriter),
            model=model,
            signer=signer,
        )
        return await exchange.run(_target(address, call, forward.request), headers, payload)

    def _signer_for(
        self, request: web.BaseRequest, address: Address, upstream: UpstreamClient, body: Body
    ) -> Signer | Reply | None:
        """None for a call that needs no new signature, and a refusal for one that cannot be given one."""
        received = request.headers
        if (signature := Signature.of(received)) is None:
            return None
        sent, is_whole = for_upstream(received, upstream.host, self._pseudonym), body.unread_checksum is None
        if is_whole and (signer := upstream.keyring.signer_for(signature)):
            # The caller signed for either address: Headway's or the upstream's.
            views = ((request.raw_path, received), (upstream.target(address.path + address.query), sent))
            if any(signer.has_signed(request.method, target, fields, body.data) for target, fields in views):
                return signer
        return None if signature.survives(received, sent) else cannot_sign(has_whole_body=is_whole)

    def _reader_of(self, handshake: Request) -> ModelSocket | None:
        if self._engine.reads_socket(handshake):
            return ModelSocket(self._engine, handshake)
        for tell in self._engine.on_unread_socket:
            tell(handshake)
        return None

    def _session_of(self, call: Request, upstream: UpstreamClient, address: Address) -> Session | None:
        if not self._sessions or call.method != "POST":
            return None
        return self._sessions.get((call.upstream, upstream.target(address.path + address.query)))

    def _answers(
        self,
        request: web.BaseRequest,
        address: Address,
        upstream: UpstreamClient,
        forward: Forward,
        rewriter: Callable[[], AddressRewriter] | None,
    ) -> AnswerStream | None:
        """What reads the reply, if it may hold the answers to several MCP calls."""
        if forward.parts:
            return BatchReply(self._engine, self._limit, forward)
        if request.method != "GET" or "text/event-stream" not in request.headers.get(hdrs.ACCEPT, ""):
            return None
        if upstream.protocol not in ("auto", "mcp"):
            return None
        place = address.upstream, upstream.target(address.path)
        return Session(
            self._engine, self._limit, self._sessions, place, rewriter().reference if rewriter else str
        )

    async def _read_start(
        self, request: web.BaseRequest, address: Address, read_timeout: float
    ) -> tuple[bytes, int]:
        """The start of the body, and the limit that it was read to."""
        wanted = self._engine.request_limit(
            address.upstream, address.path, address.query[1:], request.headers
        )
        if not self._intercepted and Signature.of(request.headers):
            wanted = self._config.conversation_limit  # Its signature covers all of it.
        limit = min(wanted, self._limit)
        start = await read_start(request, limit, read_timeout)
        if len(start) <= limit or wanted == limit:
            return start, limit
        # Room for all of it is taken first, or many large requests could each get half and none be judged.
        size = declared_length(request.headers) or min(wanted, self._buffers.total)
        if size > wanted or not self._buffers.take(request.content, size):
            return start, limit
        start = await read_start(request, size, read_timeout, start)
        self._buffers.take(request.content, min(len(start), size))
        return start, size

    def _address_of(self, request: web.BaseRequest) -> Address | Reply:
        if not request.raw_path.startswith("/") or request.method == "CONNECT":
            return errors.not_a_path()
        address = parse_address(request.raw_path)
        if has_dot_segment(address.mount + address.path):
            return errors.dot_segment()
        if address.upstream not in self._upstreams:
            return errors.unknown_upstream(address.upstream, self._upstreams)
        headers = request.headers
        if hdrs.VIA in headers and any(self._pseudonym in hop for hop in headers.getall(hdrs.VIA)):
            return errors.proxy_loop()
        if hdrs.TRANSFER_ENCODING in headers and tokens(headers, hdrs.TRANSFER_ENCODING) != ["chunked"]:
            return errors.unknown_transfer_coding()
        if self._in_flight > self._most_calls:
            return self._turn_away()
        if not self._intercepted and (
            other := self._upstreams[address.upstream].diverted(address.path, headers)
        ):
            return replace(address, upstream=other[0], path=other[1])
        return address

    def _turn_away(self) -> Reply:
        if time.monotonic() >= self._warn_after:
            self._warn_after = time.monotonic() + _LOG_EVERY
            _log.warning(
                "Calls are getting a 503, since %d are in flight. Add workers, or raise ulimit -n.",
                self._most_calls,
            )
        return errors.too_many_calls(self._most_calls)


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
    read_timeout: float,
) -> bytes | Upload:
    """Choose the body to send, and say in `headers` how it is framed."""
    sent = forward.request
    # Only a body that was read to its end can be replaced.
    if sent is not call and sent.body.unread_checksum is None:
        data, rest = sent.body.data, None
        if data or hdrs.CONTENT_LENGTH in headers:
            headers[hdrs.CONTENT_LENGTH] = str(len(data))
    elif not request.body_exists:
        return b""
    else:
        data, rest = start, None if request.content.at_eof() else request.content
        length = declared_length(request.headers)
        if length is None:
            headers[hdrs.TRANSFER_ENCODING] = "chunked"
        else:
            headers[hdrs.CONTENT_LENGTH] = str(length)
    if rest is None and len(data) <= ONE_WRITE:
        return data
    return Upload(data, rest, read_timeout)


def _is_from_foreign_page(headers: MultiMapping[str], allowed_origins: Collection[str]) -> bool:
    """Keeps web pages off the port. It goes by headers that a page can neither forge nor remove."""
    origin, site = headers.get(hdrs.ORIGIN), headers.get("Sec-Fetch-Site")
    if origin is None and site is None and not _is_browser_on_plain_http(headers):
        return False
    if origin in allowed_origins:
        return False
    host = headers.get(hdrs.HOST, "").lower()
    if site not in (None, "none", "same-origin") or origin not in (None, f"http://{host}", f"https://{host}"):
        return True
    # The page's own host, then. With DNS rebinding, that is a stranger's name for this machine.
    return not (_is_private(host) or any(each.endswith(f"://{host}") for each in allowed_origins))


def _is_browser_on_plain_http(headers: MultiMapping[str]) -> bool:
    """There a browser sends no Sec-Fetch-* at all, whereas Node's fetch always sends Sec-Fetch-Mode."""
    return hdrs.ACCEPT_LANGUAGE in headers and "Sec-Fetch-Mode" not in headers


def _is_private(authority: str) -> bool:
    name = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    if (address := as_address(name)) is None:
        return "." not in name or name.endswith(_PRIVATE_SUFFIXES)
    # These reach loopback, but a browser does not know it, and so says nothing of the page.
    return not (address.is_unspecified or getattr(address, "ipv4_mapped", None))
