"""Keeping web pages off the agents' port. It goes by headers that a page can neither forge nor remove."""

from collections.abc import Collection

from aiohttp import hdrs
from multidict import MultiMapping

from headway_proxy.frontends.outbound import as_address

# Nobody can register these, so no stranger can point one at this machine.
_PRIVATE_SUFFIXES = (".localhost", ".internal", ".cluster.local")


def is_from_foreign_page(headers: MultiMapping[str], allowed_origins: Collection[str]) -> bool:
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
