"""What happens to a call when the store or the judge fails."""

import logging
import time
import traceback

from headway_proxy.build import build_name
from headway_proxy.decision_headers import Headers
from headway_proxy.messages import Reply
from headway_proxy.problems import problem_reply
from headway_proxy.stores.base import StoreError

_LOG_EVERY = 30.0  # Seconds; a dead store fails every call.

_log = logging.getLogger("headway")


class Degradation:
    def __init__(self, *, fail_closed: bool) -> None:
        self._fail_closed = fail_closed
        self._quiet_until: dict[str, float] = {}
        self.counts = {"store": 0, "judge": 0}  # Calls that went unjudged, by the part that failed.

    def headers_for(self, error: Exception) -> Headers:
        part = "store" if isinstance(error, StoreError) else "judge"
        self.counts[part] += 1
        if time.monotonic() >= self._quiet_until.get(part, 0.0):
            self._quiet_until[part] = time.monotonic() + _LOG_EVERY
            _log.error("Calls are not being judged, because the %s failed: %s", part, _describe(error))
        return [("Headway-Degraded", part)]

    def refusal(self, headers: Headers) -> Reply | None:
        if not self._fail_closed:
            return None
        return problem_reply(
            503,
            "degraded",
            "Headway cannot judge calls right now and is set to fail closed. The call was not sent.",
            proxy_error="proxy_internal_error",
            headers=[*headers, ("Headway-Transport", "not-sent"), ("Retry-After", "5")],
        )


def _describe(error: Exception) -> str:
    if isinstance(error, StoreError):
        return str(error)
    # Without the error's message, which may quote a call or a result.
    return (
        f"{type(error).__name__} in build {build_name()}\n{''.join(traceback.format_tb(error.__traceback__))}"
    )
