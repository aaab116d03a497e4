"""Which outbound proxy leads to an upstream, and which certificate authorities are trusted."""

import base64
import logging
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote_to_bytes

from yarl import URL

from headway_proxy.config.sections import NO_OUTBOUND_PROXY, Outbound, check_proxy_url

# Headway makes the agent's connections for it, so it must trust what the agent would have.
_AGENTS_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")

_log = logging.getLogger("headway")


class UnusableProxyError(Exception):
    """A variable asks for a proxy that Headway cannot use. Going round it would give the caller away."""


@dataclass(frozen=True)
class OutboundProxy:
    url: URL  # Without its login.
    headers: Mapping[str, str] = field(repr=False)

    @classmethod
    def at(cls, url: str) -> "OutboundProxy":
        scheme, _, rest = url.partition("://")
        login, _, host = rest.rpartition("@")
        user, _, password = login.partition(":")
        basic = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
        return cls(URL(f"{scheme}://{host}"), {"Proxy-Authorization": f"Basic {basic}"} if login else {})


class Egress:
    def __init__(self, settings: Outbound, environ: Mapping[str, str] = os.environ) -> None:
        self._settings, self._environ = settings, environ
        listed = _variable("no_proxy", environ).replace(",", " ").split()
        self._direct = [entry.lower() for entry in (*settings.no_proxy, *listed)]
        self._complained: set[str] = set()

    def proxy_for(self, url: URL) -> OutboundProxy | None:
        host = (url.raw_host or "").rstrip(".")
        if any(_covers(entry, host, url.port) for entry in self._direct):
            return None
        if self._settings.proxy is not None:
            chosen = self._settings.proxy.get_secret_value()
            return None if chosen == NO_OUTBOUND_PROXY else OutboundProxy.at(chosen)
        return None if _is_this_machine(host) else self._from_variables(url.scheme)

    @cached_property
    def trust(self) -> ssl.SSLContext | bool:
        """True stands for aiohttp's own context, which has the system's authorities or SSL_CERT_FILE's."""
        named = (self._environ.get(name) for name in _AGENTS_CA_VARIABLES)
        files = {self._settings.ca_file, *named} - {self._environ.get("SSL_CERT_FILE")}
        if not any(files):
            return True
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        # On from Python 3.13. It refuses many corporate authorities that curl and Node accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        for path in filter(None, files):
            try:
                context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})  # noqa: PTH112
            except OSError as error:
                _log.warning("The certificate authorities in %s are not used: %s.", path, error.strerror)
        return context

    def _from_variables(self, scheme: str) -> OutboundProxy | None:
        faults = []
        for name in (f"{scheme}_proxy", "all_proxy"):
            if text := _variable(name, self._environ).strip():
                try:
                    return OutboundProxy.at(check_proxy_url(text))
                except ValueError as error:
                    faults.append(f"{name.upper()} cannot be used: {error}")
        if not faults:
            return None
        if faults[0] not in self._complained:
            self._complained.add(faults[0])
            _log.warning(
                "%s. Calls that need it will fail. Name an HTTP proxy, or set `outbound.proxy: off`.",
                faults[0],
            )
        raise UnusableProxyError


def as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _variable(name: str, environ: Mapping[str, str]) -> str:
    return environ.get(name) or environ.get(name.upper(), "")


def _is_this_machine(host: str) -> bool:
    if (address := as_address(host)) is None:
        return f".{host}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _covers(entry: str, host: str, port: int | None) -> bool:
    """Whether an entry of NO_PROXY is the host, a domain above it or a network around it."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    if (address := as_address(host)) is None:
        return f".{host}".endswith("." + entry.lstrip("*").strip("."))
    try:
        return address in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False
