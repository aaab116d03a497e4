"""Headway's own answers, as problem details (RFC 9457)."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec

from headway_proxy.build import build_name
from headway_proxy.messages import HeaderList, Reply


def problem_reply(
    status: int,
    code: str,
    detail: str,
    *,
    proxy_error: str,
    headers: HeaderList = (),
    title: str | None = None,
    members: Mapping[str, object] | None = None,
) -> Reply:
    """The `title`, if given, is also the reason phrase: the one part of a refusal that every client shows."""
    title = title or HTTPStatus(status).phrase
    detail = detail.encode("utf-8", "replace").decode()
    # SDKs keep only the `error` object of a body, so it repeats everything.
    error = {"type": f"headway_{code.replace('-', '_')}", "code": code, "message": detail, **(members or {})}
    problem = {"type": f"urn:headway:{code}", "title": title, "status": status, "detail": detail}
    own = [("Content-Type", "application/problem+json"), ("Proxy-Status", f"headway; error={proxy_error}")]
    if not any(name == "Headway-Build" for name, _ in headers):
        own.append(("Headway-Build", build_name()))
    body = msgspec.json.encode({**problem, **(members or {}), "error": error})
    return Reply(status, title, [*own, *headers], body)


def json_reply(value: object, status: int = 200) -> Reply:
    headers = [
        ("Content-Type", "application/json"),
        ("Cache-Control", "no-store"),
        ("Headway-Build", build_name()),
    ]
    return Reply(status, HTTPStatus(status).phrase, headers, msgspec.json.encode(value))
