"""What the client and the hooks raise."""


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
