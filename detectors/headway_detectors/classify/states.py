"""The words with which a status field says that work is going on, went well or went wrong."""

import re
from collections.abc import Iterable

from headway_detectors.classify.excerpts import plain_words

_STATE_LENGTH = 40

GOOD_STATES = frozenset({"ok", "success", "succeeded", "successful"})
EMPTY_STATES = frozenset({"zero_results", "no_results", "no_data", "not_found", "empty"})
# These describe the request; "failed" may as well describe the thing that was asked about.
REFUSED_STATES = frozenset(
    {"error", "err", "fail", "nok", "request_denied", "invalid_request", "over_query_limit", "unknown_error"}
    | {"over_daily_limit", "quota_exceeded", "rate_limited", "unauthorized"}
)
FAILED_STATES = REFUSED_STATES | {"failed", "failure", "errored", "timed_out", "timeout"}
# Nothing rests in these states, whereas a machine stays "running" and an order may stay "pending".
PASSING_STATES = frozenset(
    {"queued", "enqueued", "in_queue", "starting", "creating", "provisioning", "initializing", "building"}
    | {"validating", "finalizing", "deploying", "executing", "generating", "retrying"}
)
WORKING_STATES = PASSING_STATES | {
    *("pending", "running", "processing", "in_progress", "inprogress", "waiting", "started", "working"),
    *("submitted", "not_started", "notstarted"),
}

_JOB_FIELD = re.compile(
    r"\b(?:job|task|run|operation|execution|build|batch|export|workflow|pipeline|progress|percent|eta|poll"
    r"|conclusion|(?:completed|finished) at)\b"
)
_LASTING_THING_FIELD = re.compile(
    r"\b(?:ip|host|hostname|image|uptime|cpus?|memory|pod|vm|instance|container|restarts?|replicas|zone|version"
    r"|service|order|price|amount|currency|customer|assignee|title|due)\b"
)


def state_of(value: object) -> str:
    if not isinstance(value, str) or len(value) > _STATE_LENGTH:
        return ""
    state = value.lower().replace(" ", "_").replace("-", "_")
    return "in_progress" if state.endswith("_in_progress") else state


def names_a_job(keys: Iterable[str]) -> bool:
    return _JOB_FIELD.search(plain_words(" | ".join(keys))) is not None


def names_a_lasting_thing(keys: Iterable[str]) -> bool:
    return _LASTING_THING_FIELD.search(plain_words(" | ".join(keys))) is not None
