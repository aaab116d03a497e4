"""Delivers an alert to one webhook: in its format, signed as Standard Webhooks says, and retried."""

import asyncio
import base64
import hashlib
import hmac
import json
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import quote

from aiohttp import ClientSession, ClientTimeout, DummyCookieJar
from msgspec import Struct
from prometheus_client import Counter
from yarl import URL

from headway_detectors.state.interventions import Finding
from headway_detectors.verdict import Decision, Reason, Scope
from headway_proxy.build import build_name
from headway_proxy.config.sections import Webhook, signing_key
from headway_proxy.outputs.public import Document, describe_finding, heading, mode_name, to_json
from headway_proxy.relay.outbound import Egress

FIRST_WAIT = 0.5  # Seconds, as are the next three.
GIVE_UP_AFTER = 300.0
_LONGEST_WAIT = 30.0
_TIMEOUT = 10.0
_CONCURRENCY = 4
_RETRIED_STATUSES = frozenset({408, 425, 429})

_DONE = {Decision.PAUSE: "paused", Decision.STOP: "stopped"}
_PART = {
    Scope.CALLS: "some calls of ",
    Scope.UPSTREAM: "one upstream of ",
    Scope.CONVERSATION: "one conversation of ",
}
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LONGEST_SECTION = 500  # Escaping can make it five times as long, and Slack takes 3,000 characters.

_log = logging.getLogger("headway")


class Alert(Struct, frozen=True):
    run_id: str
    finding: Finding
    observed: bool
    event: Document | None  # The one that raised or resolved the finding, if this proxy saw it.
    resolution: str | None = None  # How the finding ended.
    team: str = ""

    @property
    def id(self) -> str:
        """The same on every proxy. A finding's number alone comes again when a run's id does."""
        name = f"{self.type}\0{self.finding.number}\0{self.finding.at!r}\0{self.run_id}"
        return f"msg_{hashlib.sha256(name.encode('utf-8', 'surrogatepass')).hexdigest()[:32]}"

    @property
    def type(self) -> str:
        return "finding.raised" if self.resolution is None else "finding.resolved"

    @property
    def title(self) -> str:
        verdict, run = self.finding.verdict, f'run "{self.run_id}"'
        if verdict.scope is None:
            what = f"The {run} went silent."
        else:
            done = f"{'would have ' if self.observed else ''}{_DONE.get(verdict.decision, 'halted')}"
            what = f"Headway {done} {_PART.get(verdict.scope, '')}{run} ({verdict.reason})."
        if self.resolution is not None:
            return f"Resolved: {what}"
        return f"{what} Other runs under that quota get no alert." if verdict.reason == Reason.QUOTA else what

    @property
    def detail(self) -> str:
        return self.finding.verdict.detail if self.resolution is None else self.resolution

    def link(self, dashboard_url: str | None) -> str | None:
        return dashboard_url and f"{dashboard_url}/#/runs/{quote(self.run_id, safe='', errors='replace')}"


class _Failure(Struct, frozen=True):
    why: str  # Never an error's own message, which would quote the URL.
    is_retried: bool = True
    wait: float = 0.0


class WebhookClient:
    def __init__(
        self, number: int, webhook: Webhook, dashboard_url: str | None, egress: Egress, results: Counter
    ) -> None:
        self._number, self._webhook, self._dashboard_url = str(number), webhook, dashboard_url
        self._egress, self._results = egress, results
        self._key = webhook.secret and signing_key(webhook.secret)
        self._slots = asyncio.Semaphore(_CONCURRENCY)
        self._session = ClientSession(timeout=ClientTimeout(_TIMEOUT), cookie_jar=DummyCookieJar())
        for result in ("delivered", "retried", "failed", "withdrawn"):
            results.labels(self._number, result)  # A rate needs a start.

    async def close(self) -> None:
        await self._session.close()

    async def deliver(
        self,
        alert: Alert,
        is_wanted: Callable[[], Awaitable[bool]],
        back_off: Callable[[float], Awaitable[bool]],
    ) -> bool:
        """`is_wanted` is asked before each attempt. `back_off` waits between two, or says not to go on."""
        shape = _slack_body if self._webhook.format == "slack" else _generic_body
        body, wait = to_json(shape(alert, self._dashboard_url)), FIRST_WAIT
        why = "no answer in time"
        try:
            async with asyncio.timeout(GIVE_UP_AFTER):
                while True:
                    async with self._slots:
                        if not await is_wanted():
                            self._count("withdrawn")
                            return False
                        failure = await self._post(alert.id, body)
                    if failure is None:
                        self._count("delivered")
                        return True
                    why, pause = failure.why, max(failure.wait, wait * random.uniform(0.75, 1.25))
                    if not failure.is_retried or not await back_off(pause):
                        break
                    self._count("retried")
                    wait = min(2 * wait, _LONGEST_WAIT)
        except TimeoutError:
            pass
        except asyncio.CancelledError:
            self.give_up(alert, "the proxy is shutting down")
            raise
        self.give_up(alert, why)
        return False

    def give_up(self, alert: Alert, why: str) -> None:
        self._count("failed")
        _log.warning(
            "The alert %s of run=%s did not reach alerts.webhooks[%s]: %s.",
            alert.type,
            json.dumps(alert.run_id),
            self._number,
            why,
        )

    def _count(self, result: str) -> None:
        self._results.labels(self._number, result).inc()

    async def _post(self, message_id: str, body: bytes) -> _Failure | None:
        text, headers = self._webhook.url.get_secret_value(), self._headers(message_id, body)
        try:
            url = URL(text, encoded=text.isascii())  # As it was written, since a query may be signed.
            proxy = self._egress.proxy_for(url)
            if proxy and url.scheme == "http":  # There is no CONNECT to carry the login.
                headers.update(proxy.headers)
            async with self._session.post(
                url,
                data=body,
                headers=headers,
                proxy=proxy.url if proxy else None,
                proxy_headers=proxy.headers if proxy else None,
                ssl=self._egress.trust,
                allow_redirects=False,
            ) as response:
                status, asked = response.status, response.headers.get("Retry-After", "")
        except Exception as error:
            return _Failure(type(error).__name__)
        if 200 <= status < 300:
            return None
        wait = 0.0
        with suppress(ValueError):
            wait = min(int(asked), GIVE_UP_AFTER / 2)
        why = f"status {status}{', and redirects are not followed' if 300 <= status < 400 else ''}"
        return _Failure(why, status >= 500 or status in _RETRIED_STATUSES, wait)

    def _headers(self, message_id: str, body: bytes) -> dict[str, str]:
        stamp = str(int(time.time()))  # The real time, since the receiver compares it with its own.
        headers = {
            "Content-Type": "application/json",
            "User-Agent": f"Headway/{build_name()}",
            "webhook-id": message_id,
            "webhook-timestamp": stamp,
        }
        if self._key:
            signature = hmac.digest(self._key, f"{message_id}.{stamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers


def _generic_body(alert: Alert, dashboard_url: str | None) -> Document:
    return {
        **heading(alert.type),
        "run": alert.run_id,
        "team": alert.team or None,
        "mode": mode_name(alert.observed),
        "text": f"{alert.title} {alert.detail}",
        "url": alert.link(dashboard_url),
        "finding": describe_finding(alert.finding),
        "event": alert.event,
    }


def _slack_body(alert: Alert, dashboard_url: str | None) -> Document:
    """Slack has no escape for * _ ~ and `, so all that an agent can influence goes as plain text."""
    title, detail = (
        text[:_LONGEST_SECTION].translate(_SLACK_ESCAPES) for text in (alert.title, alert.detail)
    )
    footer = [_plain(f"Headway {build_name()}")]
    if alert.team:
        footer.insert(0, _plain(f"Team {alert.team}"))
    text = f"{title} {detail}"
    if url := alert.link(dashboard_url):
        link = f"<{url.translate(_SLACK_ESCAPES)}|Open the run>"
        footer.insert(0, {"type": "mrkdwn", "text": link, "verbatim": True})
        text += f" {link}"
    sections = [{"type": "section", "text": _plain(part)} for part in (title, detail) if part]
    return {
        "text": text,
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [*sections, {"type": "context", "elements": footer}],
    }


def _plain(text: str) -> Document:
    return {"type": "plain_text", "text": text, "emoji": False}
