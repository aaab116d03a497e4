"""Where Headway listens and what it connects to. Errors never quote a URL, which may hold a password."""

import re
from dataclasses import dataclass
from ipaddress import IPv6Address
from typing import Self
from urllib.parse import SplitResult, parse_qsl, urlsplit

from headway_detectors.classify.summaries import is_plain_segment

LOOPBACK = "127.0.0.1"
_HOST_NAME = re.compile(r"[\w-]+(\.[\w-]+)*\.?")
_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]*)):)?(?P<port>[0-9]{1,9})")
_BAD_PORT = "the port must be a number up to 65535"

_STORE_SCHEME = re.compile(r"(?:rediss?(?:\+(?P<kind>sentinel|cluster))?|unix)://")
_STORE_PATHS = {
    None: (r"/?[0-9]*/?", "the path must be a database number, as in redis://localhost:6379/0"),
    "sentinel": (
        r"/[^/]+(/[0-9]+)?/?",
        "the path must name the primary, and may add a database, as in redis+sentinel://a,b,c/mymaster/0",
    ),
    "cluster": (r"/?0?/?", "a Cluster has only database 0, so leave out the path"),
}
_ANY, _SECONDS = "(?s).*", r"(?=.*[1-9])[0-9]*\.?[0-9]+"
_STORE_OPTIONS = {
    "username": _ANY,
    "password": _ANY,
    "client_name": "[!-~]+",
    "protocol": "[23]",
    "socket_timeout": _SECONDS,
    "socket_connect_timeout": _SECONDS,
}
_STORE_TLS_OPTIONS = {
    "ssl_ca_certs": ".+",
    "ssl_certfile": ".+",
    "ssl_keyfile": ".+",
    "ssl_cert_reqs": "required|optional|none",
    "ssl_check_hostname": "(?i)true|false",
}


@dataclass(frozen=True, slots=True)
class Address:
    host: str  # An IPv6 address has no brackets here.
    port: int  # 0 asks the system for a free one.

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `HOST:PORT`, `[IPV6]:PORT`, or `:PORT` or `PORT` for loopback."""
        if "://" in text:
            raise ValueError("expected HOST:PORT, not a URL; leave out the scheme and the path")
        match = _ADDRESS.fullmatch(text.strip())
        if not match and text.count(":") > 1 and "[" not in text:
            raise ValueError("an IPv6 address needs brackets, as in [::1]:8787")
        if not match:
            raise ValueError("expected HOST:PORT, or a port alone for loopback")
        host = match["ipv6"] or match["name"] or LOOPBACK
        if not (_is_ipv6(host) if match["ipv6"] else _HOST_NAME.fullmatch(host)):
            raise ValueError("the host is not a name or an IP address; 0.0.0.0 means every interface")
        if int(match["port"]) > 65535:
            raise ValueError(_BAD_PORT)
        return cls(host, int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def check_upstream_url(url: str) -> str:
    """Return the URL with a lower-case scheme and no trailing slash."""
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("expected a URL that starts with http:// or https://")
    if "?" in url:
        raise ValueError("the URL cannot have a query: each call brings its own, which passes unchanged")
    if "#" in url:
        raise ValueError("the URL cannot have a #fragment: it is never sent to a server")
    if "@" in url.split("/")[2]:
        raise ValueError(
            "the URL cannot have a user or password: Headway adds no credentials, it relays the agent's own"
        )
    parts = _split(url)
    if not parts.hostname or not (_HOST_NAME.fullmatch(parts.hostname) or _is_ipv6(parts.hostname)):
        raise ValueError("the URL needs a host name or an IP address, as in https://api.example.com")
    if {".", ".."} & set(parts.path.split("/")):
        raise ValueError("the URL's path cannot have . or .. segments; write the path they lead to")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def check_store(store: str) -> str:
    if store.lower() in ("local", "memory"):
        return store.lower()
    if not (start := _STORE_SCHEME.match(store)):
        raise ValueError(
            "expected local, memory, or a URL that starts with redis://, redis+sentinel:// or redis+cluster://"
            " (each with rediss for TLS), or unix://"
        )
    authority = re.split(r"[/?]", store)[2]
    if "#" in store or ("@" in store and "@" not in authority and "=" not in store):
        raise ValueError("a password must have / ? and # written as %2F, %3F and %23")
    kind, (credentials, at, hosts) = start["kind"], authority.rpartition("@")
    if "," in hosts and not kind:
        raise ValueError("several hosts need redis+sentinel:// or redis+cluster://")
    rest = store[start.end() + len(authority) :]
    for host in hosts.split(","):
        parts = _split(f"{start[0]}{credentials}{at}{host}{rest}")
        _check_store_place(parts, kind)
    _check_store_options(parts, kind)
    return store


def _check_store_place(parts: SplitResult, kind: str | None) -> None:
    if parts.scheme == "unix":
        if parts.hostname or not parts.path.strip("/"):
            raise ValueError("expected the socket's absolute path, as in unix:///run/redis.sock")
    elif not parts.hostname:
        raise ValueError("the URL needs a host, as in redis://localhost:6379/0")
    elif not re.fullmatch(_STORE_PATHS[kind][0], parts.path):
        raise ValueError(_STORE_PATHS[kind][1])


def _check_store_options(parts: SplitResult, kind: str | None) -> None:
    known = dict(_STORE_OPTIONS)
    if kind != "cluster":
        known["db"] = "[0-9]+"
    if kind == "sentinel":
        known |= {"sentinel_username": _ANY, "sentinel_password": _ANY}
    if parts.scheme.startswith("rediss"):
        known |= _STORE_TLS_OPTIONS
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        if name in _STORE_TLS_OPTIONS and name not in known:
            raise ValueError(f"{name} needs TLS: start the URL with rediss")
        if name not in known:
            raise ValueError(f"the URL has an unknown option; it can have {', '.join(sorted(known))}")
        if not re.fullmatch(known[name], value):
            raise ValueError(f"the URL's option {name} has a value that it cannot take")


def hide_password(store: str) -> str:
    """Return a store's URL in a form that is safe to print."""
    store = re.sub(r"(?i)([?&]\w*password=)[^&]*", r"\1***", store)
    return re.sub(r"(?<=://)([^:/@]*:)?[^/]*@", r"\1***@", store, count=1)


def hide_path(url: str) -> str:
    """Return an upstream's URL with only the plain words of its path, since the rest may be a key."""
    parts = url.split("/")
    return "/".join(
        [*parts[:3], *(part if is_plain_segment(part) or not part else "***" for part in parts[3:])]
    )


def split_url(url: str) -> SplitResult:
    if " " in url or not url.isprintable():
        raise ValueError("the URL has a space or an invisible character in it")
    try:
        return urlsplit(url)
    except ValueError:
        raise ValueError("the URL's host cannot be read; an IPv6 address goes in brackets") from None


def _split(url: str) -> SplitResult:
    parts = split_url(url)
    try:
        _ = parts.port
    except ValueError:
        raise ValueError(_BAD_PORT) from None
    return parts


def _is_ipv6(host: str) -> bool:
    try:
        IPv6Address(host)
    except ValueError:
        return False
    return True
