"""The proxy's addresses, `/<upstream>/<path>` and `/r/<run>/<upstream>/<path>`.

They are read from requests, and replace the upstream's own in answers, so that a client stays in its run.
"""

import re
from urllib.parse import unquote, urljoin

from aiohttp import web
from msgspec import Struct
from multidict import CIMultiDict
from yarl import URL

OWN_PREFIX = "/_headway/"

# Some servers also split on a backslash, or ignore what follows a semicolon.
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|\Z)")

# RFC 3986 appendix B. It matches any string.
_REFERENCE = re.compile(r"(?:([A-Za-z][A-Za-z0-9+.-]*):)?(?://([^/?#]*))?([^?#]*)(.*)", re.DOTALL)
# Quoted parameters are matched too, so that angle brackets inside one are left alone (RFC 8288 3).
_LINK_PART = re.compile(r'"(?:[^"\\]|\\.)*+"?|<([^<>]*+)>')
_AUTHORITY = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d+)?", re.ASCII)


class Address(Struct, frozen=True, gc=False):
    upstream: str
    run_id: str | None  # Percent-decoded.
    mount: str  # The start of the target that names the run and the upstream, as the client spelled it.
    path: str  # What follows the mount: empty, or it starts with a slash.
    query: str  # With its question mark, since a bare one must be sent on too (RFC 9110 7.7).


def parse_address(target: str) -> Address:
    """Split a target that starts with a slash. The upstream's name is empty if it gives none."""
    whole_path, mark, query = target.partition("#")[0].partition("?")
    run_id = None
    name_start = 1
    if whole_path.startswith("/r/"):
        run = whole_path[3:].partition("/")[0]
        run_id = unquote(run)
        name_start = len(run) + 4
    upstream, slash, rest = whole_path[name_start:].partition("/")
    return Address(upstream, run_id, whole_path[: name_start + len(upstream)], slash + rest, mark + query)


def has_dot_segment(path: str) -> bool:
    """Whether a server might resolve the path to somewhere above where it starts."""
    if "%" in path:
        path = unquote(path)
    return "." in path and _DOT_SEGMENT.search(path) is not None


def has_addresses(headers: CIMultiDict[str]) -> bool:
    return (
        "Location" in headers
        or "Link" in headers
        or "Set-Cookie" in headers
        or "Operation-Location" in headers
    )


class AddressRewriter:
    """Maps addresses under an upstream's base URL to the mount through which one call came."""

    def __init__(self, base: URL, address: Address, authority: str, scheme: str = "http") -> None:
        self._base = base
        self._prefix = base.raw_path.rstrip("/")
        self._address = address
        self._authority, self._scheme = authority, scheme

    @classmethod
    def of(cls, base: URL, address: Address, request: web.BaseRequest) -> "AddressRewriter":
        return cls(base, address, _proxy_authority(request), _proxy_scheme(request))

    def rewrite(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        rules = {
            "location": self.reference,
            "operation-location": self.reference,
            "link": self.links,
            "set-cookie": self.cookie,
        }
        return CIMultiDict(
            (name, rule(value) if (rule := rules.get(name.lower())) else value)
            for name, value in headers.items()
        )

    def reference(self, reference: str) -> str:
        """The result keeps its form, because many clients can only follow an absolute link."""
        parts = _REFERENCE.fullmatch(reference)
        assert parts is not None
        scheme, authority, path, query_and_fragment = parts.groups()
        if authority is None:
            if scheme or self._stays_under_the_mount(path):
                return reference
            origin, path = "", self._from_the_root(path)
            # Left relative, it would lead the client, credentials and all, to another part of the proxy.
            reference = f"{self._base.origin()}{path}{query_and_fragment}"
        elif self._is_upstream(scheme or self._base.scheme, authority):
            origin = f"{f'{self._scheme}:' if scheme else ''}//{self._authority}"
        else:
            return reference
        if has_dot_segment(path):
            path = urljoin("http://host", "/" + path.lstrip("/")).removeprefix("http://host")
        if has_dot_segment(path) or not _is_under(path, self._prefix):
            return reference
        return origin + self._address.mount + path.removeprefix(self._prefix) + query_and_fragment

    def links(self, value: str) -> str:
        return _LINK_PART.sub(lambda part: f"<{self.reference(part[1])}>" if part[1] else part[0], value)

    def cookie(self, value: str) -> str:
        pair, *attributes = value.split(";")
        kept = [pair]
        has_path = False
        for attribute in attributes:
            name, _, argument = attribute.partition("=")
            kind, argument = name.strip().lower(), argument.strip()
            if kind == "path" and argument.startswith("/"):
                has_path = True
                kept.append(f"{name}={self._cookie_path(argument)}")
            # A client rejects a cookie for a domain that it did not call (RFC 6265 5.3).
            elif kind != "domain" or not self._is_upstream_domain(argument):
                kept.append(attribute)
        if not has_path and not self._address.path:
            # The default path would be the mount's parent, which other upstreams share (RFC 6265 5.1.4).
            kept.append(f" Path={self._address.mount}")
        return ";".join(kept)

    def _stays_under_the_mount(self, path: str) -> bool:
        """Whether a client that resolves the path against the address it called needs no help."""
        may_climb = path.startswith(("/", "\\")) or has_dot_segment("/" + path) or not self._address.path
        return not path or not may_climb

    def _from_the_root(self, path: str) -> str:
        if path.startswith("/"):
            return path
        return (self._prefix + self._address.path).rpartition("/")[0] + "/" + path

    def _cookie_path(self, path: str) -> str:
        if _is_under(self._prefix, path.rstrip("/")):
            return self._address.mount
        if _is_under(path, self._prefix):
            return self._address.mount + path.removeprefix(self._prefix)
        return path

    def _is_upstream(self, scheme: str, authority: str) -> bool:
        if not _AUTHORITY.fullmatch(authority):
            return False
        try:
            url = URL(f"{scheme}://{authority}")
        except ValueError:
            return False
        base = self._base
        return (url.scheme, url.raw_host, url.port) == (base.scheme, base.raw_host, base.port)

    def _is_upstream_domain(self, domain: str) -> bool:
        return f".{self._base.raw_host}".endswith("." + domain.lower().removeprefix("."))


def _proxy_authority(request: web.BaseRequest) -> str:
    """The host and port by which this client knows the proxy."""
    stated = request.headers.get("Host", "")
    if _AUTHORITY.fullmatch(stated):
        return stated
    host, port = request.get_extra_info("sockname", ("localhost", 80))[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _proxy_scheme(request: web.BaseRequest) -> str:
    """TLS may end at a load balancer. A client that lies about it misleads only itself."""
    return "https" if request.headers.get("X-Forwarded-Proto", "").startswith("https") else request.scheme


def _is_under(path: str, prefix: str) -> bool:
    return path == prefix or path.startswith(prefix + "/")
