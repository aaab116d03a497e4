"""The admin port: the API, the dashboard and the routes of other parts, all behind a token."""

import base64
import hashlib
import hmac
import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from headway_proxy.admin.api import READ_ONLY, Api, ApiError
from headway_proxy.admin.openapi import Operation, describe_api
from headway_proxy.admin.queries import REASON_TITLES
from headway_proxy.admin.quotas import QuotaApi
from headway_proxy.engine.core import Services
from headway_proxy.protocols.messages import HeaderList, Reply
from headway_proxy.protocols.refusals import json_reply, problem_reply
from headway_proxy.stores.base import StoreError

_LARGEST_BODY = 64 * 1024
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_STYLES = ("base.css", "layout.css", "run.css")
# They share one scope, in this order.
_SCRIPTS = (
    "dom.js",
    "words.js",
    "address.js",
    "api.js",
    "list.js",
    "overview.js",
    "quotas.js",
    "graph.js",
    "timeline.js",
    "run.js",
    "orders.js",
    "false_alarm.js",
    "main.js",
)


async def build_admin_app(services: Services, token: str) -> web.Application:
    read_token = services.config.admin.read_token
    guard = _guard(token, read_token.get_secret_value() if read_token else None)
    app = web.Application(middlewares=[guard, _as_problems], client_max_size=_LARGEST_BODY)
    operations = [*Api(services).operations(), *QuotaApi(services.engine.quotas).operations()]

    @cache
    def description() -> Reply:
        return json_reply(describe_api(app.router, operations))

    async def get_description(request: web.Request) -> web.Response:
        """Describe this API."""
        return _response(description())

    app.add_routes([web.get("/", _get_page), web.get("/api/openapi.json", get_description)])
    app.add_routes([*map(_route, operations), *services.admin_routes])
    app.on_response_prepare.append(_harden)
    return app


def _route(operation: Operation) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        return _response(json_reply(await operation.handler(request)))

    return web.route(operation.method, operation.path, handle)


async def _get_page(request: web.Request) -> web.Response:
    """Serve the dashboard. Without the token the status is 401, and the same page asks for it."""
    body, headers = _dashboard_page()
    return web.Response(body=body, headers=headers)


def _guard(token: str, read_token: str | None) -> Middleware:
    def is_given(request: web.Request, expected: str) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        is_same = hmac.compare_digest(given.encode("utf-8", "replace"), expected.encode())
        return scheme.lower() == "bearer" and is_same

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_given(request, token):
            return await handler(request)
        if read_token and is_given(request, read_token):
            if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
                return _problem(403, "read-only", "This token may only read. An order needs the admin token.")
            request[READ_ONLY] = True
            return await handler(request)
        if request.match_info.handler is _get_page:
            body, headers = _dashboard_page()
            return web.Response(status=401, body=body, headers=headers | _CHALLENGE)
        detail = "Send the admin token as 'Authorization: Bearer <token>'."
        return _problem(401, "unauthorized", detail, list(_CHALLENGE.items()))

    return guard


@web.middleware
async def _as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return _problem(error.status, error.code, str(error), members=error.members)
    except StoreError:
        return _problem(503, "store-unavailable", "The store of runs did not answer. Try again shortly.")
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        return _problem(405, "method-not-allowed", f"Use {allowed}.", [("Allow", allowed)])
    except web.HTTPRequestEntityTooLarge:
        return _problem(413, "too-large", f"The body may have up to {_LARGEST_BODY} bytes.")
    except web.HTTPNotFound:
        if request.match_info.http_exception is None:
            raise
        detail = "There is no such endpoint; /api/openapi.json lists them. Percent-encode a run's id."
        return _problem(404, "not-found", detail)


async def _harden(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.setdefault("X-Content-Type-Options", "nosniff")
    response.headers.setdefault("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")


def _problem(
    status: int, code: str, detail: str, headers: HeaderList = (), members: Mapping[str, str] | None = None
) -> web.Response:
    cause = "proxy_internal_response"
    return _response(problem_reply(status, code, detail, proxy_error=cause, headers=headers, members=members))


def _response(reply: Reply) -> web.Response:
    return web.Response(status=reply.status, headers=list(reply.headers), body=reply.body)


@cache
def _dashboard_page() -> tuple[bytes, dict[str, str]]:
    """The page, which holds no data. Scripts and styles are inline: a browser sends no token for them."""
    style, script = ("\n".join(map(_read, names)) for names in (_STYLES, _SCRIPTS))
    script = f"const REASONS = {json.dumps(REASON_TITLES)};\n{script}"
    page = _read("index.html").replace("<style></style>", f"<style>{style}</style>")
    page = page.replace('<script type="module"></script>', f'<script type="module">{script}</script>')
    policy = [
        "default-src 'none'",
        f"script-src {_hash_source(script)}",
        f"style-src {_hash_source(style)}",
        "connect-src 'self'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",  # No string can become markup, whatever the scripts do.
        "trusted-types 'none'",
    ]
    headers = {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": "; ".join(policy),
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "Cross-Origin-Opener-Policy": "same-origin",
    }
    return page.encode(), headers


def _read(name: str) -> str:
    return (files("headway_proxy.admin") / "static" / name).read_text("utf-8")


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
