"""The client's exceptions, and response hooks that raise them for httpx and requests.

The hooks read only headers, so streamed bodies stay unread.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol
from urllib.parse import unquote

OnAdvice = Callable[[str], object]


class HeadwayError(Exception):
    """Headway turned a request down or, if `status` is None, could not be reached."""

    def __init__(self, message: str, status: int | None = None, code: str = "") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class HaltedError(Exception):
    """A pause or a stop. It is no `HeadwayError`, so that code which shrugs off an outage still halts."""

    def __init__(
        self,
        message: str,
        run: str = "",
        decision: str = "stop",
        reason: str = "",
        scope: str = "run",
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.run, self.decision, self.reason, self.scope = run, decision, reason, scope
        self.retry_after = retry_after  # Seconds until a timed pause ends.


class _Response(Protocol):
    @property
    def headers(self) -> Mapping[str, str]: ...


class _Closable(_Response, Protocol):
    def close(self) -> None: ...


def advice_of(response: _Response) -> str | None:
    """What the model should be told along with this result."""
    return unquote(response.headers.get("Headway-Advice", "")) or None


def httpx_hook(on_advice: OnAdvice | None = None) -> Callable[[_Response], None]:
    """For `httpx.Client(event_hooks={"response": [...]})`."""

    def hook(response: _Response) -> None:
        if halt := _halt_in(response.headers):
            raise halt
        if on_advice and (advice := advice_of(response)):
            on_advice(advice)

    return hook


def async_httpx_hook(on_advice: OnAdvice | None = None) -> Callable[[_Response], Awaitable[None]]:
    """For `httpx.AsyncClient`. `on_advice` may be a coroutine function."""

    async def hook(response: _Response) -> None:
        httpx_hook()(response)
        told = on_advice(advice) if on_advice and (advice := advice_of(response)) else None
        if isinstance(told, Awaitable):
            await told

    return hook


def requests_hook(on_advice: OnAdvice | None = None) -> Callable[..., None]:
    """For `session.hooks["response"].append(...)`."""
    check = httpx_hook(on_advice)

    def hook(response: _Closable, **_: object) -> None:
        try:
            check(response)
        except HaltedError:
            response.close()  # Unlike httpx, requests leaves that to a hook that raises.
            raise

    return hook


def _halt_in(headers: Mapping[str, str]) -> HaltedError | None:
    """An answer that only brings a halt is the upstream's own, and the tool must still get it."""
    decision = headers.get("Headway-Decision", "")
    if headers.get("Headway-Transport") != "not-sent" or decision not in ("pause", "stop"):
        return None
    run, reason, scope, detail = (
        unquote(headers.get(f"Headway-{name}", "")) for name in ("Run", "Reason", "Scope", "Detail")
    )
    wait = headers.get("Retry-After")
    message = f"{'Stopped' if decision == 'stop' else 'Paused'} by Headway: {detail}"
    return HaltedError(message, run, decision, reason, scope, float(wait) if wait else None)
