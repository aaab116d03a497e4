"""A refusal over plain HTTP, which LLM SDKs also read as their provider's own error."""

import math
from urllib.parse import quote

from headway_detectors.verdict import Decision, Scope
from headway_proxy.messages import Reply
from headway_proxy.problems import problem_reply
from headway_proxy.protocols.base import Refusal

# No SDK retries these statuses, or takes them for bad credentials.
_STATUSES = {Decision.STOP: 400, Decision.PAUSE: 423}
_VERBS = {Decision.STOP: "stopped", Decision.PAUSE: "paused"}
_SUBJECTS = {
    Scope.CALLS: "Call",
    Scope.UPSTREAM: "Upstream",
    Scope.CONVERSATION: "Conversation",
    Scope.RUN: "Run",
}


def http_refusal(refusal: Refusal) -> Reply:
    verdict = refusal.verdict
    title = f"{_SUBJECTS[verdict.scope or Scope.RUN]} {_VERBS[verdict.decision]} by Headway"
    headers = [*refusal.headers, ("x-should-retry", "false"), ("Cache-Control", "no-store")]
    address = f"/api/runs/{quote(refusal.run_id, safe='')}/resume"
    resume = f"A person can resume the run: POST {address} on the admin port."
    members: dict[str, object] = {
        "run": refusal.run_id,
        "decision": verdict.decision,
        "reason": verdict.reason,
        "scope": verdict.scope,
        "evidence": {"detail": verdict.detail, "steps": verdict.evidence},
        "resume": resume,
    }
    if refusal.seconds_left is not None:
        seconds = max(math.ceil(refusal.seconds_left), 1)
        headers.append(("Retry-After", str(seconds)))
        members |= {"retry_after": seconds, "resume": f"The pause ends by itself in {seconds} s."}
    return problem_reply(
        _STATUSES[verdict.decision],
        _VERBS[verdict.decision],
        f"{title}: {verdict.detail} {verdict.advice}".rstrip(),
        proxy_error="http_request_denied",
        headers=headers,
        title=title,
        members=members,
    )
