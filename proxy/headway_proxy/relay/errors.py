"""The relay's own answers: to a call that fails on the wire (RFC 9209 2.3), or that it turns away."""

import errno
from collections.abc import Iterable
from email.utils import formatdate
from enum import Enum
from urllib.parse import quote

import aiohttp
from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from headway_detectors.calls import Transport
from headway_proxy.protocols.messages import HeaderList, Reply
from headway_proxy.protocols.refusals import for_aws_callers, problem_reply
from headway_proxy.relay.aiohttp_internals import VerbatimResponse
from headway_proxy.relay.headers import may_have_body

# aiohttp raises RuntimeError for a read that starts after its connection has gone.
WIRE_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, RuntimeError)

_USAGE = "Call /<upstream>/<path> or /r/<run>/<upstream>/<path>."
_MAX_QUOTED = 64


def to_response(reply: Reply, request: web.BaseRequest) -> web.StreamResponse:
    reply = for_aws_callers(reply, request.headers, request.raw_path)
    headers = CIMultiDict(reply.headers)
    headers.setdefault(hdrs.DATE, formatdate(usegmt=True))  # RFC 9110 6.6.1
    if may_have_body(reply.status):
        headers[hdrs.CONTENT_LENGTH] = str(len(reply.body))
    return VerbatimResponse(reply.status, reply.phrase, headers, reply.body)


class Fault(Enum):
    """Each value is the status, the `Proxy-Status` error, and what to say of the upstream."""

    UNRESOLVED = 502, "dns_error", "has a host name that could not be resolved"
    REFUSED = 502, "connection_refused", "refused the connection"
    UNROUTABLE = 502, "destination_unavailable", "could not be reached"
    BAD_CERTIFICATE = 502, "tls_certificate_error", "presented a certificate that could not be verified"
    BAD_TLS = 502, "tls_protocol_error", "failed the TLS handshake"
    NO_PROXY = 502, "destination_unavailable", "is behind an outbound proxy that could not be reached"
    PROXY_LOGIN = 502, "proxy_configuration_error", "is behind an outbound proxy that wants other credentials"
    UNUSABLE_PROXY = (
        502,
        "proxy_configuration_error",
        "is behind a SOCKS or misspelt proxy; see Headway's log",
    )
    NO_TUNNEL = 502, "destination_unavailable", "is behind an outbound proxy that would not connect to it"
    TERMINATED = 502, "connection_terminated", "closed the connection without answering"
    INCOMPLETE = 502, "http_response_incomplete", "broke off in the middle of its answer"
    MALFORMED = 502, "http_protocol_error", "sent an answer that is not valid HTTP"
    CONNECT_TIMEOUT = 504, "connection_timeout", "did not accept a connection in time"
    READ_TIMEOUT = 504, "http_response_timeout", "was silent for longer than its timeout"
    UPLOAD_BROKEN = 408, "http_request_error", "did not get the whole request: the client stopped sending it"

    def __init__(self, status: int, proxy_error: str, predicate: str) -> None:
        self.status = status
        self.proxy_error = proxy_error
        self.predicate = predicate

    @property
    def transport(self) -> Transport:
        return Transport.UNREACHABLE if self.status == 502 else Transport.TIMEOUT

    def reply(self, upstream: str, headers: HeaderList = ()) -> Reply:
        # The exception's own text is left out: it can hold the URL, and a URL can hold a key.
        code = "request-incomplete" if self is Fault.UPLOAD_BROKEN else f"upstream-{self.transport}"
        detail = f"The upstream '{upstream}' {self.predicate}."
        return problem_reply(self.status, code, detail, proxy_error=self.proxy_error, headers=headers)


class FaultError(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.proxy_error)
        self.fault = fault


def fault_in_connecting(error: Exception, *, proxied: bool) -> Fault:
    if isinstance(error, TimeoutError):
        return Fault.CONNECT_TIMEOUT
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Fault.PROXY_LOGIN if error.status == 407 else Fault.NO_TUNNEL
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Fault.BAD_CERTIFICATE
    if isinstance(error, aiohttp.ClientSSLError):
        return Fault.BAD_TLS
    if proxied:
        return Fault.NO_PROXY
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Fault.UNRESOLVED
    refused = isinstance(error, OSError) and error.errno == errno.ECONNREFUSED
    return Fault.REFUSED if refused else Fault.UNROUTABLE


def fault_before_answer(error: Exception) -> Fault:
    if isinstance(error, TimeoutError):
        return Fault.READ_TIMEOUT
    return Fault.MALFORMED if isinstance(error, HttpProcessingError) else Fault.TERMINATED


def fault_during_answer(error: Exception) -> Fault:
    return Fault.READ_TIMEOUT if isinstance(error, TimeoutError) else Fault.INCOMPLETE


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


def unknown_host(detail: str) -> Reply:
    return problem_reply(400, "unknown-host", detail, proxy_error="destination_not_found")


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
