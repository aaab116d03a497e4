"""The forward proxy: mitmdump in front of private relays."""

import asyncio
import logging
import time
from collections.abc import Callable
from ipaddress import ip_address
from urllib.parse import unquote

from aiohttp import web

from headway_proxy.config import Address, Config
from headway_proxy.forward.authority import Authority
from headway_proxy.forward.exits import Exits
from headway_proxy.forward.mitmdump import Mitmdump
from headway_proxy.forward.refusals import refusals
from headway_proxy.forward.relays import Bystander, PrivateRelay, by_origin
from headway_proxy.frontends import websocket
from headway_proxy.frontends.addresses import OWN_PREFIX
from headway_proxy.messages import Reply
from headway_proxy.problems import json_reply
from headway_proxy.services import Services

_log = logging.getLogger("headway")


async def start_forward(services: Services, listen: Address, own_url: str | None = None) -> "ForwardProxy":
    """It closes with `services.stack`. `own_url` is the reverse proxy, which clients may reach through it."""
    proxy = ForwardProxy(services, listen, own_url)
    services.stack.push_async_callback(proxy.close)
    await proxy.start()
    services.on_reload.append(proxy.reconfigure)
    return proxy


class ForwardProxy:
    def __init__(self, services: Services, listen: Address, own_url: str | None) -> None:
        config = self._config = services.config
        authority = Authority(config.forward.ca_folder)
        self._engine, self._own_url, self._exits = services.engine, own_url, Exits(config, own_url)
        self._judged = PrivateRelay(config, services.engine, self._answer)
        # Each with its view of the configuration.
        self._relays: dict[PrivateRelay, Callable[[Config], Config]] = {self._judged: lambda config: config}
        if config.forward.other_hosts == "tunnel":
            # The other paths of an intercepted host have been decrypted, so they cannot be tunnelled.
            bystander = Bystander(services)
            self._relays[PrivateRelay(by_origin(config), bystander, self._answer)] = by_origin
        self._mitmdump = Mitmdump(listen, authority)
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
        self._config, self._exits = config, Exits(config, self._own_url)
        for relay, view in self._relays.items():
            relay.reconfigure(view(config), self._answer)
        self._mitmdump.update(self._settings())

    async def close(self) -> None:
        """Stop accepting, give calls in flight until the deadline, and cut off those that remain."""
        seconds = self._config.shutdown.drain
        deadline = time.monotonic() + seconds
        try:
            self._mitmdump.stop_accepting()
            self._engine.waiting_room.close()
            await asyncio.gather(*(relay.close(seconds) for relay in self._relays))
            await asyncio.to_thread(self._mitmdump.finish, max(deadline - time.monotonic(), 0))
        finally:
            self._mitmdump.kill()

    @property
    def _tunnels_for_anyone(self) -> bool:
        return self._config.forward.other_hosts == "tunnel" and not self._config.client_keys

    def _settings(self) -> dict[str, object]:
        config = self._config
        silences = [upstream.timeout + upstream.connect_timeout for upstream in config.relayed.values()]
        return {
            "routes": [route for relay, view in self._relays.items() for route in relay.routes(view(config))],
            "door": self._judged.door,
            "refuse_public_clients": self._tunnels_for_anyone,
            # The relay times silence, so mitmproxy must never be the first to.
            "idle_seconds": round(websocket.IDLE_SECONDS + max(silences, default=0)),
            "refusals": {
                code: {
                    "status": reply.status,
                    "phrase": reply.phrase,
                    "headers": dict(reply.headers),
                    "body": reply.body.decode(),
                }
                for code, reply in refusals().items()
            },
        }

    async def _answer(self, request: web.BaseRequest) -> Reply:
        """Stands in for Headway's own endpoints. Only mitmdump's own requests have such a path."""
        asked, query = request.path.removeprefix(OWN_PREFIX), request.query
        if asked != "exit":
            return refusals()[asked]
        key = unquote(request.headers["Headway-Key"])
        return json_reply(self._exits.ruling(query["scheme"], query["host"], int(query["port"]), key))
