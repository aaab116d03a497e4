"""One admitted call, from sending it to the last byte of its answer."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import lru_cache

from aiohttp import hdrs, web
from msgspec import structs
from multidict import CIMultiDict, CIMultiDictProxy, MultiMapping

from headway_detectors.calls import Transport
from headway_proxy.engine.core import Engine
from headway_proxy.engine.forwarding import Forward, StreamCutError, Tap
from headway_proxy.protocols.messages import Annotation, Body, Reply, Response
from headway_proxy.relay import websocket
from headway_proxy.relay.addresses import Address, AddressRewriter, has_addresses
from headway_proxy.relay.aiohttp_internals import VerbatimResponse
from headway_proxy.relay.bodies import BodyCapture, unfinished_body
from headway_proxy.relay.errors import Fault, FaultError, to_response
from headway_proxy.relay.headers import declared_length, end_to_end, forget_body, may_have_body
from headway_proxy.relay.mcp_answers import AnswerStream, BatchReply
from headway_proxy.relay.sigv4 import Signer
from headway_proxy.relay.upstream import ONE_WRITE, Download, Upload, UpstreamClient, UpstreamResponse
from headway_proxy.relay.websocket import ModelSocket, relay_messages

_NO_HEADERS: CIMultiDictProxy[str] = CIMultiDictProxy(CIMultiDict())

HOLD_SECONDS = 0.25
# A body of known length is no live stream, so waiting for it delays nothing that the client could use.
HOLD_SECONDS_FOR_KNOWN_LENGTH = 1.0
_USAGE_SECONDS = 2.0
_LONGEST_HOLD = 3600.0
_LONGEST_TYPE = 255  # RFC 6838 4.2
_STREAM_TYPE = re.compile(
    r"audio/|video/|text/event-stream|multipart/x-mixed-replace"
    r"|application/(?:grpc|connect\+|vnd\.amazon\.eventstream|stream\+json)"
    r"|[^;]*(?:ndjson|jsonl|json-seq)"
)


class Exchange:
    """Every way out of `run` tells the engine once, through `_report` or a tap, unless it is a refusal."""

    def __init__(
        self,
        request: web.BaseRequest,
        address: Address,
        upstream: UpstreamClient,
        forward: Forward,
        engine: Engine | None,
        limit: int,
        *,
        rewriter: Callable[[], AddressRewriter] | None,
        answers: AnswerStream | None,
        model: ModelSocket | None,
        signer: Signer | None,
    ) -> None:
        self._signer = signer
        self._rewriter, self._answers, self._model = rewriter, answers, model
        self._request = request
        self._address = address
        self._upstream = upstream
        self._forward = forward
        self._engine = engine  # None for an unjudged call, and once the call has been reported.
        self._limit = limit
        self._answer: UpstreamResponse | None = None
        self._capture: BodyCapture | None = None  # Only for a body that did not come with its headers.
        self._has_connected = False

    async def run(self, target: str, headers: CIMultiDict[str], body: bytes | Upload) -> web.StreamResponse:
        try:
            method = self._forward.request.method
            answer = self._answer = await self._send(method, target, headers, body)
            if self._forward.fallback is not None:
                if isinstance(settled := await self._fall_back(answer, target, headers), Reply):
                    return to_response(settled, self._request)
                answer = self._answer = settled
            if answer.status == 101:
                return await self._switch_protocols(answer, asked="Upgrade" in headers)
            content = answer.content
            if content.at_eof():
                return await self._deliver(answer, b"")
            if tap := self._tap(answer):
                return await self._stream_through(tap, answer)
            hold = _hold_seconds(answer.headers, self._limit, until_whole=self._forward.rewrites_answer)
            if hold and content.is_eof() and content.total_bytes <= self._limit:
                return await self._deliver(answer, content.read_nowait())
            return await self._hold_or_stream(answer, hold)
        except FaultError as error:
            return await self._explain(error.fault)
        except BaseException:
            await self._report_fault(Transport.TIMEOUT)
            raise
        finally:
            self._close_upstream()
            if self._answers:
                self._answers.close()

    def _send(
        self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload
    ) -> Awaitable[UpstreamResponse]:
        if self._signer:  # There is one only if the whole body is held.
            data = body.start if isinstance(body, Upload) else body
            self._signer.sign(method, self._upstream.target(target), headers, data)
        return self._upstream.send(method, target, headers, body, self._note_connection)

    def _note_connection(self) -> None:
        self._has_connected = True

    async def _fall_back(
        self, answer: UpstreamResponse, target: str, headers: CIMultiDict[str]
    ) -> UpstreamResponse | Reply:
        """Send the request with fewer edits for as long as it is rejected."""
        while (rejected := self._forward).fallback and (instead := rejected.fallback(answer.status)):
            if isinstance(instead, Reply):
                return instead
            self._forward, self._answer, sent = instead, None, instead.request
            headers[hdrs.CONTENT_LENGTH] = str(len(data := sent.body.data))
            if hdrs.CONTENT_ENCODING in sent.headers:
                headers[hdrs.CONTENT_ENCODING] = sent.headers[hdrs.CONTENT_ENCODING]
            with ExitStack() as rejection:
                rejection.callback(answer.close)
                body = data if len(data) <= ONE_WRITE else Upload(data, None, self._upstream.read_timeout)
                latest = await self._send(sent.method, target, headers, body)
                if instead.is_last_resort and latest.status == answer.status:
                    latest.close()
                    rejection.pop_all()
                    self._forward = rejected
                    return answer
            answer = self._answer = latest
        return answer

    async def _deliver(self, answer: UpstreamResponse, data: bytes) -> web.StreamResponse:
        annotation = await self._report(Response(answer.status, answer.headers, Body(data)))
        headers = self._headers_for_client(answer)
        headers.extend(annotation.headers)
        if self._request.method != "HEAD" and may_have_body(answer.status):
            if annotation.body is not None:
                data = annotation.body
                forget_body(headers)
            headers[hdrs.CONTENT_LENGTH] = str(len(data))
        return self._response(answer, headers, data)

    async def _hold_or_stream(self, answer: UpstreamResponse, hold: float) -> web.StreamResponse:
        capture = self._capture = BodyCapture(self._limit)
        download = Download(answer, capture)
        if hold:
            try:
                async with asyncio.timeout(hold):
                    while capture.length <= self._limit and not download.finished:
                        await download.read()
            except TimeoutError:
                pass  # The hold ran out. The upstream's own timeout is a FaultError.
            if capture.length <= self._limit and download.finished:
                return await self._deliver(answer, bytes(capture.start))
        return await self._stream(answer, download, capture, bytes(capture.start))

    async def _stream(
        self, answer: UpstreamResponse, download: Download, capture: BodyCapture, chunk: bytes
    ) -> web.StreamResponse:
        headers = self._headers_for_client(answer)
        headers.extend(self._forward.headers)
        events = self._answers if self._answers and self._answers.can_read(answer) else None
        length = None if events else declared_length(answer.headers)
        if length is None:
            headers.popall(hdrs.CONTENT_LENGTH, None)
        response = self._response(answer, headers)
        try:
            await response.start(self._request)
            if events:
                events.open(response)
            while capture.length != length and not download.finished:
                if response.write_now(chunk):
                    await response.until_read()
                chunk = await events.pass_on(await download.read()) if events else await download.read()
            if events:
                events.close()
                chunk += events.rest()
            # The last bytes wait for the verdict, so that the client's next call meets it.
            await self._report(Response(answer.status, answer.headers, capture.body()))
            await response.write_eof(chunk)
        except FaultError as error:
            await self._report_fault(error.fault.transport)
            response.cut(self._request)
        except BaseException as error:
            response.cut(self._request)
            self._close_upstream()
            if capture.length:  # A client may stop reading once it has what it came for.
                await self._report(
                    Response(answer.status, answer.headers, unfinished_body(capture.body().data))
                )
            else:
                await self._report_fault(Transport.TIMEOUT)
            if not isinstance(error, ConnectionError):
                raise
        return response

    def _tap(self, answer: UpstreamResponse) -> Tap | None:
        tap = (
            self._engine.tap(self._forward, Response(answer.status, answer.headers)) if self._engine else None
        )
        if tap:
            self._engine = None
        return tap

    async def _stream_through(self, tap: Tap, answer: UpstreamResponse) -> web.StreamResponse:
        download, headers = Download(answer), self._headers_for_client(answer)
        headers.extend(self._forward.headers)
        if tap.decodes:
            forget_body(headers)
        if tap.may_change_bytes or declared_length(answer.headers) is None:
            headers.popall(hdrs.CONTENT_LENGTH, None)
        response = self._response(answer, headers)
        try:
            await response.start(self._request)
            while not download.finished and not tap.ended:
                if response.write_now(await tap.pass_on(await download.read())):
                    await response.until_read()
            self._close_upstream()
            await response.write_eof(await tap.finish())
        except BaseException as error:
            if not isinstance(error, FaultError | StreamCutError):
                await _read_usage(tap, download)
            self._close_upstream()
            fault = error.fault.transport if isinstance(error, FaultError) else Transport.TIMEOUT
            try:
                held = await tap.finish(fault)
                if held and isinstance(error, FaultError) and response.write_now(held):
                    await response.until_read()
            except (StreamCutError, ConnectionError):
                pass  # It is being cut anyway.
            finally:
                response.cut(self._request)
            if not isinstance(error, FaultError | StreamCutError | ConnectionError):
                raise
        return response

    def _response(
        self, answer: UpstreamResponse, headers: CIMultiDict[str], body: bytes = b""
    ) -> VerbatimResponse:
        response = VerbatimResponse(answer.status, answer.reason, headers, body)
        response.write_timeout = self._upstream.read_timeout
        return response

    async def _switch_protocols(self, answer: UpstreamResponse, *, asked: bool) -> web.StreamResponse:
        if not asked or not websocket.names_upgrade(answer.headers):  # RFC 9110 7.8
            self._close_upstream()
            self._answer = None
            raise FaultError(Fault.MALFORMED)
        headers = self._headers_for_client(answer)
        headers.extend(self._forward.headers)
        if self._model is None:
            headers.setdefault("Headway-Unjudged", "websocket")
        websocket.add_upgrade(headers)
        response = self._response(answer, headers)
        response.force_close()
        await response.start(self._request)
        if self._model is None:
            await websocket.tunnel(self._request, answer.connection)
        else:
            await relay_messages(self._request, answer.connection, self._model)
        return response

    async def _explain(self, fault: Fault) -> web.StreamResponse:
        annotation = await self._report_fault(fault.transport)
        headers = CIMultiDict(annotation.headers)
        headers.setdefault("Headway-Transport", fault.transport)  # Of a call that was not judged.
        reply = fault.reply(self._address.upstream, list(headers.items()))
        if self._answer is not None:
            # Proxies nearer the origin are listed first (RFC 9209 2).
            earlier = [("Proxy-Status", value) for value in self._answer.headers.getall("Proxy-Status", ())]
            reply = structs.replace(reply, headers=[*earlier, *reply.headers])
        return to_response(reply, self._request)

    def _headers_for_client(self, answer: UpstreamResponse) -> CIMultiDict[str]:
        headers = end_to_end(answer.headers)
        return self._rewriter().rewrite(headers) if self._rewriter and has_addresses(headers) else headers

    async def _report(self, response: Response) -> Annotation:
        engine, self._engine = self._engine, None
        if engine is None:
            return Annotation(self._forward.headers)
        if isinstance(self._answers, BatchReply):
            return await self._answers.settle(response) or Annotation(self._forward.headers)
        return await engine.after(self._forward, response)

    async def _report_fault(self, fault: Transport) -> Annotation:
        self._close_upstream()
        if self._answer is None:
            was_sent = self._has_connected and self._request.content.is_eof()
            return await self._report(Response(None, _NO_HEADERS, fault=fault, was_sent=was_sent))
        body = Body() if self._capture is None else self._capture.body()
        return await self._report(Response(self._answer.status, self._answer.headers, body, fault))

    def _close_upstream(self) -> None:
        """Cancel the upstream's work. A connection whose answer was complete is already back in the pool."""
        if self._answer is not None:
            self._answer.close()


async def _read_usage(tap: Tap, download: Download) -> None:
    """Many clients leave at the finish reason, just before the usage. The model's work is over by then."""
    with suppress(TimeoutError, FaultError, StreamCutError):
        async with asyncio.timeout(_USAGE_SECONDS):
            while tap.awaits_usage and not download.finished:
                await tap.pass_on(await download.read())


def _hold_seconds(headers: MultiMapping[str], limit: int, *, until_whole: bool = False) -> float:
    """How long an answer is held so that its headers can carry the verdict. Zero if it must flow at once."""
    if _is_a_stream(headers.get(hdrs.CONTENT_TYPE, "")[:_LONGEST_TYPE]):
        return 0
    if until_whole:
        return _LONGEST_HOLD
    if headers.get("X-Accel-Buffering", "").lower() == "no":
        return 0
    length = declared_length(headers)
    if length is None:
        return HOLD_SECONDS
    return HOLD_SECONDS_FOR_KNOWN_LENGTH if length <= limit else 0


@lru_cache(maxsize=256)
def _is_a_stream(content_type: str) -> bool:
    return _STREAM_TYPE.match(content_type.lower()) is not None
