"""Report progress and in-process calls, and ask the completion gate."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, Required, TypedDict, TypeVar, Unpack
from urllib.parse import quote, urlsplit

from headway_proxy.client.hooks import HaltedError, HeadwayError

_Value = TypeVar("_Value")


class Step(TypedDict, total=False):
    tool: Required[str]
    id: str | int
    args: object
    result: object
    status: int
    headers: Mapping[str, str]
    is_error: bool
    user_turn: bool
    at: float
    duration: float
    upstream: str
    args_fingerprint: str
    result_fingerprint: str
    outcome: str
    truncated: bool


class Evidence(TypedDict):
    tool: str
    arguments: NotRequired[Mapping[str, str | int | float | bool]]
    outcomes: NotRequired[Sequence[str]]


class StepVerdict(NamedTuple):
    """Decisions, outcomes and reasons are plain text, since later releases may add to them."""

    decision: str
    step: int
    outcome: str
    reason: str | None
    detail: str | None
    advice: str | None  # For the model.


class Missing(NamedTuple):
    kind: str
    detail: str


class Completion(NamedTuple):
    passed: bool
    missing: tuple[Missing, ...]
    added_anything: bool  # The latest call did.

    def __bool__(self) -> bool:
        return self.passed


class Client:
    """For one run. It holds no connection, so it needs no closing and threads may share it."""

    def __init__(
        self,
        url: str | None = None,
        run: str | None = None,
        *,
        key: str | None = None,
        profile: str | None = None,
        timeout: float = 10.0,
    ) -> None:
        """The defaults are HEADWAY_URL and HEADWAY_RUN, which `headway run` sets, and HEADWAY_KEY."""
        self.url = (url or os.environ.get("HEADWAY_URL") or "http://127.0.0.1:8787").rstrip("/")
        self.run = run or os.environ.get("HEADWAY_RUN", "")
        self._address, self._timeout = urlsplit(self.url), timeout
        if not self.run:
            raise ValueError("Name the run: pass run=, or set HEADWAY_RUN.")
        if self._address.scheme not in ("http", "https") or not self._address.hostname:
            raise ValueError("Headway's URL starts with http:// or https://, as in http://127.0.0.1:8787.")
        key = (key or os.environ.get("HEADWAY_KEY", "")).strip()
        if not key.isprintable():  # http.client would refuse it too, but quote it.
            raise ValueError("The client key holds a control character.")
        stated = {"Headway-Key": key, "Headway-Profile": profile}
        self.headers = {name: value for name, value in stated.items() if value}  # For calls to `base_url`.

    def base_url(self, upstream: str) -> str:
        """Where a tool sends its calls to that upstream, so that they belong to this run."""
        return f"{self.url}/r/{quote(self.run, safe='')}/{upstream}"

    def progress(self, milestone: str | None = None, *, evidence: Iterable[Evidence] = ()) -> bool:
        """Whether the window was reset."""
        answer, _ = self._request("/progress", {"milestone": milestone, "evidence": list(evidence)})
        self._raise_if_halted(answer)
        return bool(answer["reset"])

    def step(self, **step: Unpack[Step]) -> StepVerdict:
        return self.steps([step])

    def steps(self, steps: Iterable[Step]) -> StepVerdict:
        """The decision after these calls. Each gets an id, so that a lost answer can be asked for again."""
        body = {"steps": [{"id": os.urandom(8).hex(), **step} for step in steps]}
        try:
            answer, retry_after = self._request("/steps", body)
        except HeadwayError as error:
            if error.status is not None:
                raise
            answer, retry_after = self._request("/steps", body)
        if answer["scope"] and answer["mode"] == "enforce":
            raise self._halt(answer, answer["advice"] or answer["detail"], retry_after)
        return StepVerdict(*(answer[name] for name in StepVerdict._fields))

    def complete(self, *, evidence: Iterable[Evidence] = (), detached: Iterable[int] = ()) -> Completion:
        """True if the gate passed the run."""
        answer, _ = self._request("/complete", {"evidence": list(evidence), "detached": list(detached)})
        self._raise_if_halted(answer)
        missing = tuple(Missing(item["kind"], item["detail"]) for item in answer["missing"])
        return Completion(not missing, missing, answer["latest"]["added_anything"])

    def report(self) -> dict[str, Any]:
        """The run's state and report, halted or not."""
        return self._request("", None)[0]

    def _raise_if_halted(self, answer: dict[str, Any]) -> None:
        if answer["state"] in ("paused", "stopped") and answer["mode"] == "enforce":
            halts = (answer if "halts" in answer else self.report())["halts"]
            if whole := [halt for halt in halts if halt["scope"] == "run"]:
                halt = max(reversed(whole), key=lambda one: one["decision"] == "stop")
                raise self._halt(halt, halt["detail"], None)

    def _halt(self, verdict: dict[str, Any], why: str, retry_after: float | None) -> HaltedError:
        opening = "Stopped" if verdict["decision"] == "stop" else "Paused"
        decision, reason, scope = verdict["decision"], verdict["reason"], verdict["scope"]
        return HaltedError(f"{opening} by Headway: {why}", self.run, decision, reason, scope, retry_after)

    def _request(self, action: str, body: object) -> tuple[dict[str, Any], float | None]:
        """The answer, and its Retry-After."""
        import http.client  # Late: it loads ssl and email. Unlike urllib, it ignores HTTP_PROXY.

        address = self._address
        kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        connection = kind(address.netloc, timeout=self._timeout)
        target = f"{address.path}/_headway/runs/{quote(self.run, safe='')}{action}"
        data = None if body is None else json.dumps(body, default=str).encode()
        headers = {name: value.encode() for name, value in self.headers.items()}
        headers["Content-Type"] = b"application/json"
        try:
            connection.request("GET" if data is None else "POST", target, data, headers)
            response = connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise HeadwayError(f"Headway did not answer at {self.url}: {error}") from error
        finally:
            connection.close()
        if not response.getheader("Headway-Build"):
            raise HeadwayError(f"What answers at {self.url} is not Headway's proxy port.", response.status)
        answer = json.loads(text)
        if response.status not in (200, 409):
            raise HeadwayError(answer["detail"], response.status, answer["error"]["code"])
        wait = response.getheader("Retry-After")
        return answer, float(wait) if wait else None


class AsyncClient:
    """`Client`, with each request made in a thread."""

    def __init__(
        self,
        url: str | None = None,
        run: str | None = None,
        *,
        key: str | None = None,
        profile: str | None = None,
        timeout: float = 10.0,
    ) -> None:
        self._client = Client(url, run, key=key, profile=profile, timeout=timeout)
        self.url, self.run, self.base_url = self._client.url, self._client.run, self._client.base_url
        self.headers = self._client.headers

    async def progress(self, milestone: str | None = None, *, evidence: Iterable[Evidence] = ()) -> bool:
        return await _in_a_thread(lambda: self._client.progress(milestone, evidence=evidence))

    async def step(self, **step: Unpack[Step]) -> StepVerdict:
        return await self.steps([step])

    async def steps(self, steps: Iterable[Step]) -> StepVerdict:
        return await _in_a_thread(lambda: self._client.steps(steps))

    async def complete(
        self, *, evidence: Iterable[Evidence] = (), detached: Iterable[int] = ()
    ) -> Completion:
        return await _in_a_thread(lambda: self._client.complete(evidence=evidence, detached=detached))

    async def report(self) -> dict[str, Any]:
        return await _in_a_thread(self._client.report)


async def _in_a_thread(work: Callable[[], _Value]) -> _Value:
    import asyncio  # Late, so that a synchronous program never loads it.

    return await asyncio.to_thread(work)
