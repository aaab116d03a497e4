"""Plain HTTP, which is what any request is if no other protocol knows it. Each response is one step."""

import math
from urllib.parse import quote

from headway_detectors.calls import Result
from headway_detectors.verdict import Decision, Scope, Verdict
from headway_proxy.decision_headers import header_text
from headway_proxy.messages import Annotation, Reply, Request, Response
from headway_proxy.problems import problem_reply
from headway_proxy.protocols.base import Reading, Refusal
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.rest_calls import read_call

# No SDK retries these statuses, or takes them for bad credentials.
_STATUSES = {Decision.STOP: 400, Decision.PAUSE: 423}
_VERBS = {Decision.STOP: "stopped", Decision.PAUSE: "paused"}
_SUBJECTS = {
    Scope.CALLS: "Call",
    Scope.UPSTREAM: "Upstream",
    Scope.CONVERSATION: "Conversation",
    Scope.RUN: "Run",
}


class Rest:
    name = "rest"

    def __init__(self, inspect_limit: int) -> None:
        self._inspect_limit = inspect_limit

    def read_request(self, request: Request) -> Reading:
        return Reading(request, *read_call(request, self._inspect_limit))

    def read_response(self, reading: Reading, response: Response) -> Result:
        headers = {name.lower(): value for name, value in response.headers.items()}
        body = decoded(response.body, headers.get("content-encoding", ""), self._inspect_limit)
        return Result(body.data, response.status, headers, None, response.fault, body.unread_checksum)

    def advise_in_request(self, reading: Reading, verdict: Verdict) -> Request:
        return reading.request

    def advise_in_response(self, reading: Reading, response: Response, verdict: Verdict) -> Annotation:
        return Annotation([("Headway-Advice", header_text(f"{verdict.detail} {verdict.advice}"))])

    def refuse(self, reading: Reading, refusal: Refusal) -> Reply:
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
