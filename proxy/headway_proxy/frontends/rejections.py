"""Requests that the relay turns away by itself. They reach neither the engine nor an upstream."""

from collections.abc import Iterable
from urllib.parse import quote

from headway_proxy.messages import Reply
from headway_proxy.problems import problem_reply

_USAGE = "Call /<upstream>/<path> or /r/<run>/<upstream>/<path>."
_MAX_QUOTED = 64


def not_a_path() -> Reply:
    detail = f"This port is a base URL, not a forward proxy; --forward opens one for HTTP_PROXY. {_USAGE}"
    return problem_reply(400, "bad-address", detail, proxy_error="http_request_error")


def dot_segment() -> Reply:
    detail = "The path has a '.' or '..' segment, which could lead outside the upstream's base URL."
    return problem_reply(400, "bad-address", detail, proxy_error="http_request_error")


def unknown_upstream(name: str, known: Iterable[str]) -> Reply:
    quoted = quote(name[:_MAX_QUOTED], safe="%", errors="replace")
    complaint = f"No upstream is named '{quoted}'." if name else "The address names no upstream."
    detail = f"{complaint} {_USAGE} Upstreams: {', '.join(sorted(known)) or 'none'}."
    return problem_reply(404, "unknown-upstream", detail, proxy_error="destination_not_found")


def proxy_loop() -> Reply:
    detail = "This request has already passed through this proxy: an upstream's URL leads back to it."
    return problem_reply(502, "proxy-loop", detail, proxy_error="proxy_loop_detected")


def unknown_transfer_coding() -> Reply:
    detail = "The only Transfer-Encoding that Headway relays is chunked."  # RFC 9112 6.1
    return problem_reply(501, "unsupported-transfer-coding", detail, proxy_error="http_request_error")


def foreign_page() -> Reply:
    detail = (
        "By its Origin, Sec-Fetch-Site or Host, this request is from a web page, which may not use Headway."
        " If the page is yours, add its origin to the setting 'allowed_origins'."
    )
    return problem_reply(403, "browser-request", detail, proxy_error="http_request_denied")


def too_many_calls(limit: int) -> Reply:
    detail = f"Headway is already relaying {limit} calls, which is its limit. This one was not sent."
    return problem_reply(
        503, "too-many-calls", detail, proxy_error="connection_limit_reached", headers=[("Retry-After", "1")]
    )
