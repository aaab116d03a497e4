"""Decides where each connection and request goes.

This is the one module that touches parts of mitmproxy and h11 that are not public.
"""

import asyncio
import base64
import json
import secrets
import socket
import struct
from contextlib import closing, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlencode, urlsplit

import h11
from h11._readers import ChunkedReader
from mitmproxy import ctx, http
from mitmproxy.proxy import layers
from mitmproxy.proxy.layers.http import HTTPMode, _http1
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy
from mitmproxy.proxy.mode_servers import ServerInstance

_LOOPBACK = "127.0.0.1"
_NO_KEY = b"-"  # Some clients send no user name unless it has a password.
_MAX_HEAD_BYTES = 256 * 64 * 1024  # The most that the relay takes.

Endpoint = tuple[str, int]


class Login(NamedTuple):
    run: bytes = b""
    key: bytes = b""


@dataclass
class Client:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    target: Endpoint | None = None  # Of its CONNECT.
    scheme: str | None = None  # What is spoken to the target, if that is intercepted.
    login: Login | None = None
    egress: dict[str, Any] = field(default_factory=dict)  # Where mitmproxy may connect for it.
    is_waiting: bool = False  # For the end of an answer.
    reads_until_close: bool = False
    head_bytes: int | None = 0  # Read since the last request. None in a body or a tunnel.

    def next_hop(self) -> Endpoint | None:
        return _endpoint(self.egress["host"], self.egress["port"]) if "host" in self.egress else None

    async def read(self, size: int) -> bytes:
        """Stands in for the reader, because mitmproxy would buffer a head of any length."""
        data = await self.reader.read(size)
        if self.head_bytes is not None:
            self.head_bytes += len(data)
            if self.head_bytes > _MAX_HEAD_BYTES:
                return b""
        return data


class WithoutTrailers(ChunkedReader):
    """mitmproxy gives up on a message that has trailers, and leaves its client waiting."""

    def __call__(self, buf: Any) -> Any:
        event = super().__call__(buf)
        if event is None and len(buf) > _MAX_HEAD_BYTES:
            raise h11.RemoteProtocolError("a chunk's size or the trailers are too long")
        return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event


class Router:
    """`serve` and `owes_answers` are for the control addon. Other public methods are mitmproxy's hooks."""

    def __init__(self) -> None:
        self.clients: dict[Endpoint, Client] = {}
        self.settings: dict[str, Any] = {}
        self._via = f"1.1 headway-{secrets.token_hex(4)}"

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername")
        self.clients[peer] = client = Client(reader, writer)
        try:
            mode = ServerInstance.make("regular", ctx.master.addons.get("proxyserver"))
            await mode.handle_stream(client, writer)
            client.is_waiting = False
            writer.close()
            with suppress(OSError):
                await writer.wait_closed()
        finally:
            if self.clients.get(peer) is client:
                del self.clients[peer]

    def owes_answers(self) -> bool:
        clients = self.clients.values()
        return any(each.is_waiting or each.writer.transport.get_write_buffer_size() for each in clients)

    def client_connected(self, connection: Any) -> None:
        # Kept on the connection, because a hook may run after `serve` has returned.
        connection.headway_client = self.clients[connection.peername]

    async def http_connect(self, flow: Any) -> None:
        client, target = self._client(flow.client_conn), _endpoint(flow.request.host, flow.request.port)
        client.login, routes = _login(flow.request), self._routes(target)
        if client.login is None:
            flow.response = self._refusal("bad-proxy-login")
            return
        client.egress = {} if routes else await self._ask_for_egress("https", target, client.login)
        if "refusal" in client.egress:
            flow.response = self._refusal(client.egress["refusal"])
            return
        client.target, client.scheme = target, routes[0]["scheme"] if routes else None
        if routes or "proxy" in client.egress:
            # With an answer set, mitmproxy opens no connection of its own to the host.
            flow.response = http.Response.make(200)
            flow.response.headers.clear()

    def http_connect_upstream(self, flow: Any) -> None:
        flow.request.headers.update(self._client(flow.client_conn).egress["headers"])

    def http_connect_error(self, flow: Any) -> None:
        self._client(flow.client_conn).target = None

    def next_layer(self, choice: Any) -> None:
        """The CONNECT line alone decides, where mitmproxy would also believe SNI and Host."""
        context = choice.context
        client = self._client(context.client)
        if client.target is None:
            return
        if client.scheme is None:
            client.head_bytes = None
            if "proxy" in client.egress:
                context.server.via = client.egress["proxy"], client.next_hop()
                choice.layer = (
                    HttpUpstreamProxy.make(context, True) / layers.TCPLayer(context, ignore=True)
                )[0]
            else:
                choice.layer = layers.TCPLayer(context, ignore=True)
        elif client.scheme == "https":
            choice.layer = layers.ClientTLSLayer(context)
            choice.layer.child_layer = layers.HttpLayer(context, HTTPMode.transparent)
        else:
            choice.layer = layers.HttpLayer(context, HTTPMode.transparent)

    def tls_clienthello(self, hello: Any) -> None:
        """A certificate is made for the CONNECT target, never for a name that the client picks."""
        target = self._client(hello.context.client).target
        hello.context.client.sni = target[0] if target else None

    async def requestheaders(self, flow: Any) -> None:
        request, client = flow.request, self._client(flow.client_conn)
        request.stream = client.is_waiting = True
        client.head_bytes = None
        target = client.target or _endpoint(request.host, request.port)
        login = client.login if client.target else _login(request)
        scheme = client.scheme or request.scheme
        routes = [route for route in self._routes(target) if route["scheme"] == scheme]
        request.headers.pop("Proxy-Authorization", None)
        if login is None:
            self._refuse(flow, "bad-proxy-login")
        elif client.target and not _names_only(request, target):
            self._refuse(flow, "misdirected")
        elif routes:
            self._intercept(flow, routes, login)
        elif self._via in request.headers.get("Via", ""):
            self._refuse(flow, "not-a-proxy-request")
        elif scheme == "http" and not self._routes(target):
            await self._let_through(flow, target, login)
        else:
            request.headers.add("Connection", "close")  # After a reload, a new connection may be tunnelled.
            self._refuse(flow, "unlisted-host")

    def request(self, flow: Any) -> None:
        self._client(flow.client_conn).head_bytes = 0

    def responseheaders(self, flow: Any) -> None:
        response = flow.response
        response.stream = True
        if flow.metadata.get("is_http10") and response.headers.pop("Transfer-Encoding", None):
            self._client(flow.client_conn).reads_until_close = True

    def response(self, flow: Any) -> None:
        self._client(flow.client_conn).is_waiting = False

    def error(self, flow: Any) -> None:
        client = self._client(flow.client_conn)
        client.is_waiting = False
        if client.reads_until_close:  # An orderly close is how this body would end.
            with suppress(OSError):
                no_linger = struct.pack("ii", 1, 0)
                connection = client.writer.get_extra_info("socket")
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            client.writer.transport.abort()

    def tcp_start(self, flow: Any) -> None:
        self._client(flow.client_conn).head_bytes = None

    def tcp_message(self, flow: Any) -> None:
        flow.messages.clear()  # mitmproxy would keep all that a WebSocket ever carried.

    def server_connect(self, data: Any) -> None:
        """mitmproxy carries on after a hook that raised, so it connects only where it was told to."""
        if _endpoint(*data.server.address[:2]) != self._client(data.client).next_hop():
            data.server.error = "Headway does not connect to this host."

    def _intercept(self, flow: Any, routes: list[dict[str, Any]], login: Login) -> None:
        path: bytes = flow.request.data.path
        for route in routes:
            prefix = route["prefix"].encode()
            rest = path[len(prefix) :]
            if path.startswith(prefix) and rest[:1] in (b"", b"/", b"?"):
                run = f"/r/{quote(login.run, safe='')}" if login.run else ""
                if login.key:
                    flow.request.headers["Headway-Key"] = login.key
                self._hand_over(flow, route["relay"], f"{run}/{route['name']}".encode() + rest)
                return
        self._refuse(flow, "unlisted-path")

    def _refuse(self, flow: Any, code: str) -> None:
        # The relay answers, because mitmproxy would first read the whole body into memory.
        self._hand_over(flow, self.settings["relay"], f"/_headway/{code}".encode())

    def _hand_over(self, flow: Any, relay: dict[str, Any], path: bytes) -> None:
        request = flow.request
        port = relay["port"]
        self._client(flow.client_conn).egress = {"host": _LOOPBACK, "port": port}
        request.headers["Headway-Relay-Token"] = relay["token"]
        request.headers["Headway-Caller"] = flow.client_conn.peername[0]
        if request.is_http10:
            # mitmproxy takes a reset for the end of an unframed body, so the relay must frame it.
            flow.metadata["is_http10"] = True
            request.http_version = "HTTP/1.1"
            request.headers.add("Connection", "close")
        # Set on `data`, since the properties would rewrite Host.
        data = request.data
        data.scheme, data.host, data.port, data.authority, data.path = b"http", _LOOPBACK, port, b"", path

    async def _let_through(self, flow: Any, target: Endpoint, login: Login) -> None:
        request, data = flow.request, flow.request.data
        egress = self._client(flow.client_conn).egress = await self._ask_for_egress("http", target, login)
        if "refusal" in egress:
            self._refuse(flow, egress["refusal"])
            return
        for name in list(request.headers):
            if name.lower() == "proxy-connection" or (
                name.lower().startswith("headway-") and not egress.get("is_headway")
            ):
                del request.headers[name]
        request.headers.add("Via", self._via)
        request.headers.update(egress["headers"])
        if "proxy" in egress:
            host = f"[{target[0]}]" if ":" in target[0] else target[0]
            data.path = f"http://{host}:{target[1]}".removesuffix(":80").encode() + data.path
            data.scheme, data.host, data.port = egress["proxy"].encode(), egress["host"], egress["port"]

    async def _ask_for_egress(self, scheme: str, target: Endpoint, login: Login) -> dict[str, Any]:
        relay = self.settings["relay"]
        query = urlencode({"scheme": scheme, "host": target[0], "port": target[1]})
        fields = f"Headway-Relay-Token: {relay['token']}\r\nHeadway-Key: {quote(login.key)}"
        reader, writer = await asyncio.open_connection(_LOOPBACK, relay["port"])
        with closing(writer):
            writer.write(f"GET /_headway/egress?{query} HTTP/1.0\r\n{fields}\r\n\r\n".encode())
            return dict(json.loads((await reader.read()).partition(b"\r\n\r\n")[2]))

    def _refusal(self, code: str) -> Any:
        reply = self.settings["refusals"][code]
        response = http.Response.make(reply["status"], reply["body"], reply["headers"])
        response.reason = reply["phrase"]
        return response

    def _client(self, connection: Any) -> Client:
        client: Client = connection.headway_client
        return client

    def _routes(self, target: Endpoint) -> list[dict[str, Any]]:
        return [each for each in self.settings["routes"] if _endpoint(each["host"], each["port"]) == target]


def _endpoint(host: str, port: int) -> Endpoint:
    with suppress(ValueError):
        return str(ip_address(host)), port
    with suppress(UnicodeError):
        host = host.encode("idna").decode()
    return host.lower().removesuffix("."), port


def _names_only(request: Any, target: Endpoint) -> bool:
    """Whether Host, and the target if it is an absolute URL, agree with the CONNECT line."""
    try:
        named = [
            urlsplit(f"//{each}") for each in (*request.headers.get_all("Host"), request.authority) if each
        ]
        return all(_endpoint(each.hostname or "", each.port or target[1]) == target for each in named)
    except ValueError:
        return False


def _login(request: Any) -> Login | None:
    """The user and password of the proxy's URL, or None if they cannot be read."""
    scheme, _, encoded = request.headers.get("Proxy-Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return Login()
    try:
        decoded = base64.b64decode(encoded.strip(), validate=True)
    except ValueError:
        return None
    # The last colon, because run ids have colons more often than keys do.
    run, _, key = decoded.rpartition(b":") if b":" in decoded else (decoded, b"", b"")
    if not key.decode("latin-1").isprintable():
        return None
    return Login(unquote_to_bytes(run), b"" if key == _NO_KEY else key)


_http1.ChunkedReader = WithoutTrailers
addons = [Router()]
