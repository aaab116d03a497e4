"""The upstreams of one launch, and the addresses through the proxy that stand for their URLs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from urllib.parse import quote

from headway_proxy.config import Upstream
from headway_proxy.config.addresses import check_upstream_url, hide_path
from headway_proxy.relay.addresses import has_dot_segment

_URL = re.compile(r"(?P<scheme>[^/]*//)?(?P<login>[^/?#]*@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.DOTALL)


@dataclass(frozen=True)
class Mount:
    """Where a run's calls go."""

    proxy_url: str
    run_id: str

    def url(self, route: "Route") -> str:
        scheme, _, host = self.proxy_url.partition("//")
        return f"{scheme}//{route.login}{host}/r/{quote(self.run_id, safe='')}/{route.upstream}{route.rest}"


@dataclass(frozen=True)
class Route:
    """Only a URL's origin becomes the upstream. The client keeps the rest, and treats it as it always did."""

    upstream: str
    rest: str = ""  # Path and query.
    login: str = ""  # `user:password@`


class Routes:
    def __init__(self, configured: Mapping[str, Upstream]) -> None:
        self.upstreams = dict(configured)
        self.gateways: dict[str, str] = {}  # The upstreams that the user named in some way, with their URLs.
        self.warnings: list[str] = []
        self._configured = frozenset(name for name, upstream in configured.items() if upstream.url)

    def configured(self, name: str, version: str = "") -> Route | None:
        """The route to a provider that the configuration names. A URL with no path gets the API's version."""
        if name not in self._configured:
            return None
        upstream = self.upstreams[name]
        if upstream.protocol == "auto":
            self.upstreams[name] = upstream.model_copy(update={"protocol": "llm"})
        self.gateways[name] = hide_path(upstream.url)
        return Route(name, "" if upstream.url.count("/") > 2 else version)

    def through(self, name: str, url: str, source: str | None = None) -> Route | None:
        """The route that stands for a URL. `source` is the setting that gave it, unless it is a default."""
        parts = _URL.fullmatch(url.strip())
        assert parts is not None  # Every part is optional.
        try:
            origin = check_upstream_url(f"{parts['scheme'] or ''}{parts['host']}")
            if has_dot_segment(parts["rest"].partition("?")[0]):
                raise ValueError("its path has . or .. segments")
        except ValueError as error:
            self.warnings.append(f"{source} is left as it is, so its calls are not guarded: {error}.")
            return None
        upstream = Upstream(url=origin, protocol="llm")
        if (rules := self.upstreams.get(name)) and not rules.url and rules.protocol == "auto":
            self.upstreams[name] = rules.model_copy(update={"url": origin, "protocol": "llm"})
        names = (name if number == 1 else f"{name}-{number}" for number in count(1))
        free = next(each for each in names if self._takes(each, upstream))
        if source:
            self.gateways[free] = origin
        return Route(free, parts["rest"], parts["login"] or "")

    def _takes(self, name: str, upstream: Upstream) -> bool:
        """Whether the name was free, or this launch has already given it to the same origin."""
        return name not in self._configured and self.upstreams.setdefault(name, upstream).url == upstream.url
