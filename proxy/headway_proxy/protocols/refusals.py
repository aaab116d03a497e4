"""A refusal over plain HTTP, which LLM SDKs also read as their provider's own error."""

import math
from urllib.parse import quote

from headway_detectors.state.oversight import EXTRA_NEEDED
from headway_detectors.verdict import Decision, Scope
from headway_proxy.messages import Reply
from headway_proxy.problems import problem_reply
from headway_proxy.protocols.base import Refusal
from headway_proxy.protocols.run_ids import within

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
    members: dict[str, object] = {
        "run": refusal.run_id,
        "decision": verdict.decision,
        "reason": verdict.reason,
        "scope": verdict.scope,
        "evidence": {"detail": verdict.detail, "steps": verdict.evidence},
        "resume": _how_to_resume(refusal),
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


def _how_to_resume(refusal: Refusal) -> str:
    order = f"POST /api/runs/{quote(within(refusal.team, refusal.run_id), safe=':')}/resume on the admin port"
    if extra := EXTRA_NEEDED.get(refusal.verdict.reason):
        return f"The budget is spent. A person can resume the run only by adding to it: {order} with {extra}."
    return f"A person can resume the run: {order}."
