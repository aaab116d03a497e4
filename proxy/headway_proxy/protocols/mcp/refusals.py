"""Refuse a call in a way that reaches the model and keeps every client connected."""

import math

from headway_detectors.verdict import Decision
from headway_proxy.messages import Reply
from headway_proxy.protocols.base import Refusal
from headway_proxy.protocols.mcp.calls import Asked
from headway_proxy.protocols.mcp.jsonrpc import error_bytes, result_bytes

# The statuses of a REST refusal. They lie outside the range that JSON-RPC and MCP give meanings to.
_ERROR_CODES = {Decision.STOP: 400, Decision.PAUSE: 423}


def refusal_reply(asked: Asked, refusal: Refusal) -> Reply:
    verdict = refusal.verdict
    opening = "Stopped by Headway:" if verdict.decision is Decision.STOP else "Paused by Headway:"
    sentences = [opening, verdict.detail, "This call was not sent.", verdict.advice]
    members: dict[str, object] = {
        "run": refusal.run_id,
        "decision": verdict.decision,
        "reason": verdict.reason,
        "scope": verdict.scope,
    }
    if refusal.seconds_left is not None:
        members["retry_after"] = seconds = max(math.ceil(refusal.seconds_left), 1)
        sentences.append(f"The refusal ends by itself in {seconds} s.")
    text = " ".join(filter(None, sentences))
    if asked.expects_tool_result:
        result = {
            "content": [{"type": "text", "text": text}],
            "isError": True,
            "resultType": "complete",  # Required from 2026-07-28 on, and ignored before.
            "_meta": {"headway": members},
        }
        body = result_bytes(asked.id, result)
    else:
        body = error_bytes(asked.id, _ERROR_CODES[verdict.decision], text, members)
    headers = [
        ("Content-Type", "application/json"),
        ("Cache-Control", "no-store"),
        ("Proxy-Status", "headway; error=http_request_denied"),
        *refusal.headers,
    ]
    return Reply(200, "OK", headers, body)
