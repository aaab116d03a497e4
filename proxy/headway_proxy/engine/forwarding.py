"""What the engine gives a front end for a request that may be sent on."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any
from typing import Protocol as Interface

from msgspec import Struct

from headway_detectors.calls import Classification, Outcome, Transport
from headway_detectors.limits import Limits
from headway_detectors.verdict import Verdict
from headway_proxy.protocols.base import Advice, StreamReader
from headway_proxy.protocols.encodings import StreamDecoder
from headway_proxy.protocols.llm.completions import CompletionStream
from headway_proxy.protocols.messages import Annotation, Headers, Reply, Request, Response, verdict_headers


class Pending(Interface):
    """An admitted call. Its answer is judged once: whole, or by the reader of its stream."""

    async def judge(self, response: Response) -> Annotation: ...

    def read_stream(self, head: Response) -> StreamReader[Any] | None: ...

    async def judge_stream(self, answer: Any) -> Advice | None:
        """`answer` is what the stream's reader gave."""


class Forward(Struct, frozen=True):
    """Leave to send a request on."""

    request: Request
    verdict: Verdict  # At admission.
    labels: Headers  # Headers that hold whatever the answer is.
    pending: Pending | None = None  # None if the call goes unjudged.
    body_limit: int | None = None  # How much of the answer is read, in place of `inspect_limit`.
    rewrites_answer: bool = False  # So an answer that is no stream must be held until it is whole.
    # The calls of a batch, by their ids. Each is judged by its own answer, so the batch has no `pending`.
    parts: "Mapping[str | int | float, Forward] | None" = None
    # For an edited request: what to do in place of passing on an answer with this status, if anything.
    fallback: "Callable[[int], Forward | Reply | None] | None" = None
    is_last_resort: bool = False  # If it is rejected too, the rejection before it is the one that is true.

    @property
    def headers(self) -> Headers:
        """For a response whose headers must go out before its body is read."""
        return [*verdict_headers(self.verdict), ("Headway-Outcome", Outcome.UNKNOWN), *self.labels]


# A streamed answer on its way through a protocol's reader.


class StreamCutError(Exception):
    """The stream cannot be ended in its protocol, so the connection must be cut."""


class Tap:
    """Gives the bytes for the client, and has the answer judged once, before its last bytes go out."""

    def __init__(
        self,
        reader: StreamReader[Any],
        pending: Pending,
        decoder: StreamDecoder | None,
        on_error: Callable[[Exception], object],
    ) -> None:
        self._reader, self._pending, self._decoder, self._on_error = reader, pending, decoder, on_error
        self._reading = True
        self._passed = 0  # Bytes that the reader has let through.
        self.ended = False  # The client has had the whole answer, and the upstream's rest is not wanted.
        self.decodes = decoder is not None and reader.rewrites
        self.may_change_bytes = decoder is None or reader.rewrites

    @property
    def awaits_usage(self) -> bool:
        return self._reading and isinstance(self._reader, CompletionStream) and self._reader.awaits_usage

    async def pass_on(self, chunk: bytes) -> bytes:
        if not self._reading and not self.decodes:
            return chunk
        reader, plain = self._reader, chunk
        try:
            if self._decoder is not None:
                plain = self._decoder.decode(chunk)
            if not self._reading:
                return plain
            passed = reader.feed(plain)
        except Exception as error:
            self._on_error(error)
            if self.decodes:
                raise StreamCutError from error
            self._reading = False
            return self._held() + chunk
        if reader.answered or reader.ends_early:
            passed += await self.finish()
            self.ended = reader.ends_early
            if self.ended and self._decoder is not None and not self.decodes:
                if ending := self._decoder.ending(self._passed, passed, reader.release(None)):
                    return ending
                raise StreamCutError
        self._passed += len(passed)
        return passed if self.may_change_bytes else chunk

    async def finish(self, fault: Transport | None = None) -> bytes:
        """What was held back. Call it when the stream ends, however it ends."""
        if not self._reading:
            return b""
        self._reading = False
        try:
            # A client that leaves must not cost the run its step.
            advice = await asyncio.shield(self._pending.judge_stream(self._reader.answer(fault)))
            return self._reader.release(advice) if self.may_change_bytes else b""
        except Exception as error:
            self._on_error(error)
            return self._held()

    def _held(self) -> bytes:
        try:
            return self._reader.release(None) if self.may_change_bytes else b""
        except Exception as error:
            raise StreamCutError from error


# The words that a model is given. They never quote a call or a result, so neither gains authority.


def doubt_about(subject: str, classification: Classification, limits: Limits, *, flagged: bool | None) -> str:
    """`flagged` is the protocol's own error flag, which tells the model already."""
    if not limits.mark_failures:
        return ""
    if classification.failed and classification.transport is Transport.OK and not flagged:
        return f"{subject} reports a failure, so it is not evidence, not even that nothing was found."
    if classification.truncated or classification.partial:
        return f"{subject} is incomplete, so it is not evidence that anything is absent."
    return ""


def wrap_up_note(verdict: Verdict) -> str:
    return (
        f"{verdict.detail} The task has been stopped, and tools are off for this reply. Give your best answer"
        " from what you already have, and say plainly what is missing or was not checked."
    )
