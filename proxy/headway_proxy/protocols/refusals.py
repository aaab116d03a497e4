"""Headway's own answers: problems and refusals, in the forms that clients read."""

import math
import re
from collections.abc import Mapping
from html import escape
from http import HTTPStatus
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace
from multidict import MultiMapping

from headway_detectors.state.interventions import EXTRA_NEEDED
from headway_detectors.verdict import Decision, Scope
from headway_proxy.build import build_name
from headway_proxy.protocols.base import Refusal
from headway_proxy.protocols.identity import within
from headway_proxy.protocols.messages import HeaderList, Reply
from headway_proxy.system.terminal import command_for

# No SDK retries these statuses, or takes them for bad credentials.
_STATUSES = {Decision.STOP: 400, Decision.PAUSE: 423}
_VERBS = {Decision.STOP: "stopped", Decision.PAUSE: "paused"}
_SUBJECTS = {
    Scope.CALLS: "Call",
    Scope.UPSTREAM: "Upstream",
    Scope.CONVERSATION: "Conversation",
    Scope.RUN: "Run",
}

_PROBLEM = ("Content-Type", "application/problem+json")
_SERVICE = re.compile(r"Credential=[^,&\s]{1,256}/([\w-]+)/aws4_request")
_XML_SERVICES = ("s3", "s3express", "s3-object-lambda", "s3-outposts", "route53", "cloudfront")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")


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
    """RFC 9457. A `title` is also the reason phrase: the one part of a refusal that every client shows."""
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


def http_refusal(refusal: Refusal) -> Reply:
    """LLM SDKs also read it as their provider's own error."""
    verdict = refusal.verdict
    title = f"{_SUBJECTS[verdict.scope or Scope.RUN]} {_VERBS[verdict.decision]} by Headway"
    headers = [*refusal.headers, ("x-should-retry", "false"), ("Cache-Control", "no-store")]
    members: dict[str, object] = {
        "run": refusal.run_id,
        "decision": verdict.decision,
        "reason": verdict.reason,
        "scope": verdict.scope,
        "evidence": {"detail": verdict.detail, "steps": verdict.evidence},
        "resume": _how_to_resume(refusal),
    }
    sentences = [f"{title}:", verdict.detail, verdict.advice]
    if refusal.seconds_left is None:
        sentences.append(f"A person can resume it with: {_command(refusal)}")
    else:
        seconds = max(math.ceil(refusal.seconds_left), 1)
        headers.append(("Retry-After", str(seconds)))
        members |= {"retry_after": seconds, "resume": f"The pause ends by itself in {seconds} s."}
        sentences.append(f"The pause of run {within(refusal.team, refusal.run_id)} ends in {seconds} s.")
    return problem_reply(
        _STATUSES[verdict.decision],
        _VERBS[verdict.decision],
        " ".join(filter(None, sentences)),
        proxy_error="http_request_denied",
        headers=headers,
        title=title,
        members=members,
    )


def as_plain_json(problem: Reply, body: object) -> Reply:
    """For clients that do not take problem details for JSON."""
    headers = [(_PROBLEM[0], "application/json") if each == _PROBLEM else each for each in problem.headers]
    return replace(problem, headers=headers, body=msgspec.json.encode(body))


def for_aws_callers(reply: Reply, headers: MultiMapping[str], target: str) -> Reply:
    """An error in the form that the AWS SDKs read. Other callers and other replies are left as they are."""
    signature = _SERVICE.search(headers.get("Authorization") or unquote(target))
    if _PROBLEM not in reply.headers or not (signature or "amz-sdk-invocation-id" in headers):
        return reply
    problem = msgspec.json.decode(reply.body)
    code, message = problem["error"]["type"].title().replace("_", ""), problem["detail"]
    service, sent_type = signature[1] if signature else "", headers.get("Content-Type", "")
    if headers.get("Smithy-Protocol") == "rpc-v2-cbor":
        form = [("Content-Type", "application/cbor"), ("Smithy-Protocol", "rpc-v2-cbor")]
        body = b"\xa2" + b"".join(map(_cbor_text, ("__type", code, "message", message)))
    elif (
        service in _XML_SERVICES
        or "x-www-form-urlencoded" in sent_type
        or not (service or "json" in sent_type)
    ):
        form, body = [("Content-Type", "text/xml")], _xml(code, message, service, sent_type)
    else:
        form, body = [_PROBLEM], msgspec.json.encode(problem | {"__type": code, "message": message})
    kept = [header for header in reply.headers if header != _PROBLEM]
    return replace(reply, headers=[*form, ("X-Amzn-ErrorType", code), *kept], body=body)


def _command(refusal: Refusal) -> str:
    extra = EXTRA_NEEDED.get(refusal.verdict.reason)
    return command_for("resume", within(refusal.team, refusal.run_id), *filter(None, [extra]))


def _how_to_resume(refusal: Refusal) -> str:
    order = f"POST /api/runs/{quote(within(refusal.team, refusal.run_id), safe=':')}/resume on the admin port"
    if extra := EXTRA_NEEDED.get(refusal.verdict.reason):
        return f"The budget is spent. A person can resume the run only by adding to it: {order} with {extra}."
    return f"A person can resume the run: {order}."


def _xml(code: str, message: str, service: str, sent_type: str) -> bytes:
    text = escape(_NOT_IN_XML.sub(" ", message))
    error = f"<Error><Code>{code}</Code><Message>{text}</Message></Error>"
    if service == "ec2":
        return f"<Response><Errors>{error}</Errors></Response>".encode()
    # An unsigned call names no service, and is most often to S3.
    is_s3 = service.startswith("s3") or not (service or "x-www-form-urlencoded" in sent_type)
    return (error if is_s3 else f"<ErrorResponse>{error}</ErrorResponse>").encode()


def _cbor_text(text: str) -> bytes:
    """With a length of four bytes (RFC 8949 3.1)."""
    data = text.encode()
    return b"\x7a" + len(data).to_bytes(4) + data
