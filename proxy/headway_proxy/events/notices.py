"""What an alert says, in each format."""

import hashlib
from urllib.parse import quote

from msgspec import Struct

from headway_detectors.state.oversight import Finding
from headway_detectors.verdict import Decision, Scope
from headway_proxy.build import build_name
from headway_proxy.events.public import Document, describe_finding, heading, mode_name

_DONE = {Decision.PAUSE: "paused", Decision.STOP: "stopped"}
_PART = {
    Scope.CALLS: "some calls of ",
    Scope.UPSTREAM: "one upstream of ",
    Scope.CONVERSATION: "one conversation of ",
}
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LONGEST_SECTION = 500  # Escaping can make it five times as long, and Slack takes 3,000 characters.


class Notice(Struct, frozen=True):
    run_id: str
    finding: Finding
    observed: bool
    event: Document | None  # The one that raised or resolved the finding, if this proxy saw it.
    resolution: str | None = None  # How the finding ended.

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
        return what if self.resolution is None else f"Resolved: {what}"

    @property
    def detail(self) -> str:
        return self.finding.verdict.detail if self.resolution is None else self.resolution

    def link(self, dashboard_url: str | None) -> str | None:
        return dashboard_url and f"{dashboard_url}/#/runs/{quote(self.run_id, safe='', errors='replace')}"


def generic_body(notice: Notice, dashboard_url: str | None) -> Document:
    return {
        **heading(notice.type),
        "run": notice.run_id,
        "mode": mode_name(notice.observed),
        "text": f"{notice.title} {notice.detail}",
        "url": notice.link(dashboard_url),
        "finding": describe_finding(notice.finding),
        "event": notice.event,
    }


def slack_body(notice: Notice, dashboard_url: str | None) -> Document:
    """Slack has no escape for * _ ~ and `, so all that an agent can influence goes as plain text."""
    title, detail = (
        text[:_LONGEST_SECTION].translate(_SLACK_ESCAPES) for text in (notice.title, notice.detail)
    )
    footer = [_plain(f"Headway {build_name()}")]
    text = f"{title} {detail}"
    if url := notice.link(dashboard_url):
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
