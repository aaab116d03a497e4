"""Living beside a corporate proxy (HTTP_PROXY and its kin)."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from headway_proxy.config import Upstream

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def bypass_proxies(host: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep calls to Headway away from the proxy. Clients differ in the case they read."""
    if not any(_either_case(f"{scheme}_proxy", environ) for scheme in ("http", "https", "all")):
        return {}
    variables = {}
    for name in ("no_proxy", "NO_PROXY"):
        listed = environ.get(name) or _either_case("no_proxy", environ)
        is_covered = listed.strip() == "*" or host in _hosts(listed)  # A star counts only when it is alone.
        variables[name] = listed if is_covered else f"{listed},{host}".lstrip(",")
    return variables


def proxy_warnings(upstreams: Mapping[str, Upstream], environ: Mapping[str, str]) -> list[str]:
    exempt = [*_LOOPBACK, *(host.lstrip("*.") for host in _hosts(_either_case("no_proxy", environ)))]

    def was_proxied(url: str) -> bool:
        parts = urlsplit(url)
        has_proxy = _either_case(f"{parts.scheme}_proxy", environ) or _either_case("all_proxy", environ)
        is_exempt = any(not host or f".{parts.hostname}".endswith(f".{host}") for host in exempt)
        return bool(has_proxy) and not is_exempt

    names = ", ".join(name for name, upstream in upstreams.items() if was_proxied(upstream.url))
    return [f"An outbound proxy is set, but Headway connects directly to: {names}."] if names else []


def _either_case(name: str, environ: Mapping[str, str]) -> str:
    return environ.get(name) or environ.get(name.upper(), "")


def _hosts(listed: str) -> list[str]:
    return listed.replace(",", " ").split()
