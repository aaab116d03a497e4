"""Living beside a corporate proxy (HTTP_PROXY and its kin)."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from headway_proxy.config import Upstream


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


def forward_warnings(upstreams: Mapping[str, Upstream], environ: Mapping[str, str]) -> list[str]:
    names = ", ".join(name for name, upstream in upstreams.items() if _is_exempt(upstream.url, environ))
    return [f"NO_PROXY lets calls go round the forward proxy, unguarded, to: {names}."] if names else []


def _is_exempt(url: str, environ: Mapping[str, str]) -> bool:
    exempt = (host.lstrip("*.") for host in _hosts(_either_case("no_proxy", environ)))
    return any(not host or f".{urlsplit(url).hostname}".endswith(f".{host}") for host in exempt)


def _either_case(name: str, environ: Mapping[str, str]) -> str:
    return environ.get(name) or environ.get(name.upper(), "")


def _hosts(listed: str) -> list[str]:
    return listed.replace(",", " ").split()
