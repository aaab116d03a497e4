"""The forward proxy: mitmdump in front of private relays."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import unquote

from aiohttp import web
from yarl import URL

from headway_detectors.verdict import ALLOW
from headway_proxy.config import Address, Config
from headway_proxy.config.addresses import LOOPBACK
from headway_proxy.engine.context import KEY_HEADER, Teams
from headway_proxy.engine.core import Engine, Services
from headway_proxy.engine.forwarding import Forward
from headway_proxy.forward.mitmdump import Authority, Mitmdump
from headway_proxy.protocols.messages import Reply, Request
from headway_proxy.protocols.refusals import json_reply, problem_reply
from headway_proxy.relay import websocket
from headway_proxy.relay.addresses import OWN_PREFIX
from headway_proxy.relay.errors import to_response
from headway_proxy.relay.listening import bind
from headway_proxy.relay.outbound import Egress, UnusableProxyError
from headway_proxy.relay.server import OwnEndpoints, ReverseProxy

_Launcher = Callable[[Address, Authority], Mitmdump]

_log = logging.getLogger("headway")

_REMEDY = "Add it to `upstreams`, or set `forward.other_hosts: tunnel` to let it pass unguarded."
_LOGIN = "The proxy's URL is http://<run>:<key>@<host>:<port>."
_CHALLENGE = [("Proxy-Authenticate", 'Basic realm="Headway"')]


async def start_forward(
    services: Services, listen: Address, own_url: str | None = None, launcher: _Launcher = Mitmdump
) -> ForwardProxy:
    """It closes with `services.stack`. `own_url` is the reverse proxy, which clients may reach through it."""
    proxy = ForwardProxy(services, listen, own_url, launcher)
    services.stack.push_async_callback(proxy.close)
    await proxy.start()
    services.on_reload.append(proxy.reconfigure)
    return proxy


class ForwardProxy:
    def __init__(self, services: Services, listen: Address, own_url: str | None, launcher: _Launcher) -> None:
        config = self._config = services.config
        authority = Authority(config.forward.ca_folder)
        self._engine, self._own_url, self._egress_policy = (
            services.engine,
            own_url,
            _EgressPolicy(config, own_url),
        )
        self._judged = _PrivateRelay(config, services.engine, self._answer)
        # Each with its view of the configuration.
        self._relays: dict[_PrivateRelay, Callable[[Config], Config]] = {self._judged: lambda config: config}
        if config.forward.other_hosts == "tunnel":
            # The other paths of an intercepted host have been decrypted, so they cannot be tunnelled.
            unjudged = _PassThroughEngine(services)
            self._relays[_PrivateRelay(_by_origin(config), unjudged, self._answer)] = _by_origin
        self._mitmdump = launcher(listen, authority)
        self.url = f"http://{self._mitmdump.address}"
        self.ca_file = authority.certificate

    async def start(self) -> None:
        for relay in self._relays:
            await relay.open()
        if self._tunnels_for_anyone and not ip_address(self._mitmdump.address.host).is_loopback:
            _log.warning(
                "Whoever can reach %s can tunnel to any host that this machine can, itself included."
                " Set client_keys, listen on loopback, or set forward.other_hosts to refuse.",
                self.url,
            )
        await asyncio.to_thread(self._mitmdump.serve, self._settings())

    def reconfigure(self, config: Config) -> None:
        self._config, self._egress_policy = config, _EgressPolicy(config, self._own_url)
        for relay, view in self._relays.items():
            relay.reconfigure(view(config), self._answer)
        self._mitmdump.update(self._settings())

    async def close(self) -> None:
        """Stop accepting, give calls in flight until the deadline, and cut off those that remain."""
        seconds = self._config.shutdown.drain
        deadline = time.monotonic() + seconds
        try:
            self._mitmdump.stop_accepting()
            self._engine.held_calls.close()
            await asyncio.gather(*(relay.close(seconds) for relay in self._relays))
            await asyncio.to_thread(self._mitmdump.finish, max(deadline - time.monotonic(), 0))
        finally:
            self._mitmdump.kill()

    @property
    def _tunnels_for_anyone(self) -> bool:
        return self._config.forward.other_hosts == "tunnel" and not self._config.client_keys

    def _settings(self) -> dict[str, object]:
        config = self._config
        timeouts = [upstream.timeout + upstream.connect_timeout for upstream in config.relayed.values()]
        return {
            "routes": [route for relay, view in self._relays.items() for route in relay.routes(view(config))],
            "relay": self._judged.access,
            "refuse_public_clients": self._tunnels_for_anyone,
            # The relay has the read timeout, so mitmproxy must never time out first.
            "idle_seconds": round(websocket.IDLE_SECONDS + max(timeouts, default=0)),
            "refusals": {
                code: {
                    "status": reply.status,
                    "phrase": reply.phrase,
                    "headers": dict(reply.headers),
                    "body": reply.body.decode(),
                }
                for code, reply in _refusals().items()
            },
        }

    async def _answer(self, request: web.BaseRequest) -> Reply:
        """Stands in for Headway's own endpoints. Only mitmdump's own requests have such a path."""
        asked, query = request.path.removeprefix(OWN_PREFIX), request.query
        if asked != "egress":
            return _refusals()[asked]
        key = unquote(request.headers["Headway-Key"])
        return json_reply(self._egress_policy.decide(query["scheme"], query["host"], int(query["port"]), key))


class _PrivateRelay(ReverseProxy):
    """The reverse proxy on a private port. It serves mitmdump alone, though others can reach that port."""

    def __init__(self, config: Config, engine: Engine, own_endpoints: OwnEndpoints) -> None:
        super().__init__(config, engine, own_endpoints, intercepted=True)
        self._token = secrets.token_urlsafe(24)
        self.access: dict[str, object] = {}  # What mitmdump needs to get in.

    async def open(self) -> None:
        _, port = await self.start(bind(Address(LOOPBACK, 0)))
        self.access = {"port": port, "token": self._token}

    def routes(self, config: Config) -> list[dict[str, object]]:
        """In the order in which they are tried: the longest prefix first."""
        urls = [(name, URL(upstream.url)) for name, upstream in config.relayed.items()]
        return [
            {
                "name": name,
                "scheme": url.scheme,
                "host": url.raw_host,
                "port": url.port,
                "prefix": url.raw_path.rstrip("/"),
                "relay": self.access,
            }
            for name, url in sorted(urls, key=lambda each: -len(each[1].raw_path))
        ]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        shown = request.headers.get("Headway-Relay-Token", "")
        if shown.isascii() and compare_digest(shown, self._token):
            return await super().handle(request)
        return to_response(_refusals()["private-port"], request)


class _PassThroughEngine(Engine):
    """Lets every call pass, unread and unlabelled, if it has any key that is needed."""

    def __init__(self, services: Services) -> None:
        super().__init__(services.config, services.store, services.bus, services.clock)
        self._judge = services.engine  # Its keys follow reloads.

    def request_limit(self, upstream: str, path: str, query: str, headers: object) -> int:
        return 0

    def reads_socket(self, handshake: Request) -> bool:
        return False

    async def before(self, request: Request, on_hold: object = None) -> Forward | Reply:
        return self._judge.runs.teams.refusal(request.headers) or Forward(request, ALLOW, [])


def _by_origin(config: Config) -> Config:
    """With each upstream widened to its whole host."""
    upstreams = {
        name: upstream.model_copy(update={"url": str(URL(upstream.url).origin())})
        for name, upstream in config.relayed.items()
    }
    return config.model_copy(update={"upstreams": upstreams})


class _EgressPolicy:
    """Whether a client may reach a host that is no upstream, and by which route. mitmdump asks each time."""

    def __init__(self, config: Config, own_url: str | None) -> None:
        self._tunnels = config.forward.other_hosts == "tunnel"
        self._teams = Teams(config)
        self._egress = Egress(config.outbound)
        own = URL(own_url) if own_url else None
        self._own = [(host, own.port) for host in (own.raw_host, LOOPBACK, "localhost")] if own else []

    def decide(self, scheme: str, host: str, port: int, key: str) -> dict[str, object]:
        """A refusal's code, or the address to connect to with the headers for it."""
        direct = {"host": host, "port": port, "headers": {}}
        if (host, port) in self._own:
            return {**direct, "is_headway": True}
        if not self._tunnels:
            return {"refusal": "unlisted-host"}
        if self._teams.refusal({KEY_HEADER: key}) is not None:
            return {"refusal": "no-proxy-key"}
        try:
            proxy = self._egress.proxy_for(URL.build(scheme=scheme, host=host, port=port))
        except ValueError:
            return {"refusal": "unlisted-host"}
        except UnusableProxyError:
            return {"refusal": "unusable-proxy"}
        if proxy is None:
            return direct
        url = proxy.url
        return {"host": url.raw_host, "port": url.port, "headers": dict(proxy.headers), "proxy": url.scheme}


def _refusals() -> dict[str, Reply]:
    """What is turned away, by the addon's code. Of a refused CONNECT, clients show only the title."""
    return {
        "unlisted-host": problem_reply(
            403,
            "unlisted-host",
            f"No upstream has this scheme, host and port. {_REMEDY}",
            proxy_error="http_request_denied",
            title="Host Is Not A Headway Upstream",
        ),
        "unlisted-path": problem_reply(
            403,
            "unlisted-path",
            f"This path is outside the URL of every upstream on its host. {_REMEDY}",
            proxy_error="http_request_denied",
            title="Path Is Not A Headway Upstream",
        ),
        "misdirected": problem_reply(
            421,
            "misdirected",
            "The request names another host than the one that its connection was opened to.",
            proxy_error="http_request_denied",
        ),
        "not-a-proxy-request": problem_reply(
            400,
            "not-a-proxy-request",
            "This is Headway's forward proxy: put its address in HTTPS_PROXY, not in a base URL.",
            proxy_error="proxy_loop_detected",
        ),
        "bad-proxy-login": problem_reply(
            407,
            "bad-proxy-login",
            f"Proxy-Authorization cannot be read. {_LOGIN}",
            proxy_error="http_request_error",
            headers=_CHALLENGE,
        ),
        "no-proxy-key": problem_reply(
            407,
            "no-proxy-key",
            f"Other hosts need a client key too. {_LOGIN}",
            proxy_error="http_request_denied",
            headers=_CHALLENGE,
        ),
        "unusable-proxy": problem_reply(
            502,
            "upstream-unreachable",
            "This host is behind a SOCKS or misspelt proxy; see Headway's log.",
            proxy_error="proxy_configuration_error",
            title="Headway Cannot Use The Outbound Proxy",
        ),
        "private-port": problem_reply(
            403, "private-port", "This port is internal to Headway.", proxy_error="http_request_denied"
        ),
    }
