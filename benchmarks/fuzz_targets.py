"""Each parser as a function of bytes, with samples. A documented error is caught; any other is a finding.

The first byte of an input chooses among a target's options, and the rest is what is parsed.
"""

import asyncio
import gzip
import io
import json
import re
import sqlite3
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import Any, NamedTuple

import brotli
import click
import msgspec
from multidict import CIMultiDict

from headway_detectors.calls import Call, Result
from headway_detectors.classify.payload import LARGE
from headway_detectors.classify.redaction import redact
from headway_detectors.features.masking import mask_failure, mask_text
from headway_detectors.features.observation import Observation, Observer
from headway_detectors.features.sketches import Fingerprinter
from headway_proxy.agent_api import bodies
from headway_proxy.config import Config
from headway_proxy.outputs.reviewer import Reviewer
from headway_proxy.protocols.aws_events import FrameSplitter, event_frame
from headway_proxy.protocols.base import Advice, Reading
from headway_proxy.protocols.encodings import StreamDecoder, decoded, zstd
from headway_proxy.protocols.event_streams import EventSplitter
from headway_proxy.protocols.identity import InvalidRunIdError, inferred_run_id, stated_run_id
from headway_proxy.protocols.llm import other_calls as other
from headway_proxy.protocols.llm.apis.bedrock import BedrockConverse, BedrockInvoke, BedrockStream
from headway_proxy.protocols.llm.apis.ollama import OllamaGenerate
from headway_proxy.protocols.llm.apis.responses.socket import ResponsesSocket
from headway_proxy.protocols.llm.base import Completion, Edits, Role, UnreadableError
from headway_proxy.protocols.llm.history import History
from headway_proxy.protocols.llm.pricing import Pricing, Server
from headway_proxy.protocols.mcp import Mcp, jsonrpc
from headway_proxy.protocols.mcp.abridging import Abridger
from headway_proxy.protocols.messages import Body, Request, Response
from headway_proxy.protocols.rest import Rest
from headway_proxy.recording.lines import GapLine
from headway_proxy.relay.addresses import has_dot_segment, parse_address
from headway_proxy.relay.sigv4 import Signature, Signer
from headway_proxy.replay.comparing import compare
from headway_proxy.replay.reading import BadLine, RecordedRun, read_lines, text_lines
from headway_proxy.scan.files import Log
from headway_proxy.scan.findings import Problem, finding_of, judge_log
from headway_proxy.scan.judging import SessionJudge
from headway_proxy.scan.report import Report
from tests.bedrock import server as bedrock
from tests.clients.frameworks.wire_formats import Move
from tests.engine.llm import histories
from tests.protocols.llm import wire
from tests.protocols.mcp import wire as mcp_wire
from tests.scan import logs

LIMIT = 1 << 20

_PRINTS = Fingerprinter(b"secret", "run")
_TYPES = ("application/json", "text/plain", "text/html", "application/xml", "text/csv", "text/event-stream")
_STATUSES = (200, 202, 404, 429, 500, None)
_CODINGS = ("gzip", "deflate", "br", "zstd", "gzip, br")
_EDITS = (Edits(), Edits(wrap_up=True), Edits(ask_usage=True, end_degenerate=True))
_CONFIG = Config.model_validate({"limits": {"repeat_threshold": 3}})
_SESSION_JUDGE = SessionJudge(_CONFIG, every_step=True)
_PRICING = Pricing({})
_ADVICE = Advice("Change course.")
_TABLES = (
    (
        "session (id, parent_id, directory, time_created)",
        "message (id, session_id, time_created, data)",
        "part (id, message_id, data)",
    ),
    ("transcript_events (session_id, seq, event_json, event_zstd)",),
)


class Target(NamedTuple):
    parse: Callable[[int, bytes], object]
    samples: list[bytes]


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")  # As aiohttp gives a request's head.


def _chunks(option: int, data: bytes) -> Iterator[bytes]:
    size = (7, 61, 509, 65536)[option >> 6]
    return (data[start : start + size] for start in range(0, len(data), size))


def _with_headers(data: bytes) -> tuple[CIMultiDict[str], bytes]:
    head, _, body = data.rpartition(b"\n\n\n")
    fields = (_text(line).partition(": ") for line in head.splitlines())
    return CIMultiDict((name, value) for name, _, value in fields if name.isascii()), body


def observe(call: Call, result: Result) -> Observation:
    return Observer(call, _PRINTS, 1.8e9).observe(result, 1.8e9 + 1)


def events(option: int, data: bytes) -> None:
    splitter = EventSplitter(64 if option & 1 else LIMIT)
    found = [event for chunk in _chunks(option, data) for event in splitter.feed(chunk)]
    if b"".join(event.raw for event in found) + splitter.rest() != data:
        raise AssertionError("the events do not add up to the stream")
    for event in found:
        event.with_data(event.name.encode() + event.data)


def payloads(option: int, data: bytes) -> None:
    headers, body = _with_headers(data)
    lowered = {"content-type": _TYPES[option % 6]} | {name.lower(): value for name, value in headers.items()}
    result = Result(body, _STATUSES[option // 6 % 6], lowered, is_error=option >= 128 or None)
    observe(Call("search", {"q": "paris", "page": 2}, credential="Bearer key"), result)


def large_results(option: int, data: bytes) -> None:
    """Only a large result is sampled, so the input is repeated: as rows, as fields, in a field or as text."""
    copies = [data] * (LARGE // max(len(data), 8) * 2 + 1)
    body = (
        b'{"items":[%b]}' % b",".join(copies),
        b"{%b}" % b",".join(b'"k%d":%b' % each for each in enumerate(copies)),
        _json({"output": _text(b"\n".join(copies))}),
        b"\n".join(copies),
    )[option % 4]
    seen = observe(Call("search", {"q": "paris"}), Result(body, 200, is_error=option >= 128 or None))
    msgspec.msgpack.encode(seen.content.numbers(range(len(seen.pieces))))  # As when it is asked for again.


def masking(option: int, data: bytes) -> None:
    text = _text(data)
    for each in (mask_text, mask_failure, redact):
        each(text)
    with suppress(ValueError, RecursionError):
        text = json.loads(text) if option & 1 else text
    observe(Call("search", text), Result(_text(data[:200]), is_error=bool(option & 2)))


def requests(option: int, data: bytes) -> None:
    target, _, rest = data.partition(b"\n")
    headers, body = _with_headers(rest)
    address = parse_address("/" + _text(target))
    has_dot_segment(address.path)
    method = "POST" if option & 1 else "GET"
    request = Request("api", method, address.path, address.query[1:], headers, Body(body), address.run_id)
    with suppress(InvalidRunIdError):
        stated_run_id(request)
    inferred_run_id(request, session=None, conversation=None, caller="", secret=b"secret")
    observe(Rest(LIMIT).read_request(request).call, Result(b"Not found.", 404))


def encodings(option: int, data: bytes) -> None:
    coding = _CODINGS[option % 5]
    if len(decoded(Body(data), coding, 4096).data) > 4096:
        raise AssertionError("the limit was passed")
    with suppress(LookupError, ValueError, zlib.error, brotli.error, zstd.ZstdError):
        if decoder := StreamDecoder.for_encoding(coding, LIMIT):
            for chunk in _chunks(option, data):
                decoder.decode(chunk)


def prompts(option: int, data: bytes) -> None:
    api = histories.APIS[option % len(histories.APIS)]
    dialect = OllamaGenerate() if api == "ollama" and option & 64 else wire.FORMS[api][0]
    with suppress(UnreadableError):
        prompt = dialect.read_prompt(histories.path_of(api), data)
        _ = prompt.model, prompt.needs_structure, prompt.hides_usage, prompt.session, prompt.continues
        History(prompt).first_reply()
        users = [index for index in range(len(prompt)) if prompt.message(index).role is Role.USER]
        prompt.rewritten(Edits(dict.fromkeys(users[-2:], "A note."), wrap_up=option > 127, ask_usage=True))


def completions(option: int, data: bytes) -> None:
    dialect = wire.FORMS[histories.APIS[option % len(histories.APIS)]][0]
    with suppress(UnreadableError):
        _charge(dialect.read_completion(data))
        dialect.wrapped_up(data)


def _charge(answer: Completion) -> None:
    if answer.usage:
        dollars = _PRICING.charge([answer.model, "gpt-4o"], answer.usage, Server("")).dollars
        if not 0 <= dollars < float("inf"):
            raise AssertionError(f"a call cost {dollars}")


def other_calls(option: int, data: bytes) -> None:
    path, _, rest = data.partition(b"\n")
    headers, body = _with_headers(rest)
    request = Request("api", "GET" if option & 1 else "POST", _text(path), "", headers, Body(body))
    call = other.read_side_call(request) or other.read_tool_call(request, is_to_a_provider=bool(option & 2))
    other.usage_in_headers(headers)
    _charge(other.read_answer(body, call.kind if call and call.name else other.Kind.UNKNOWN))


def sockets(option: int, data: bytes) -> None:
    form, messages = ResponsesSocket(), data.split(b"\n")
    for message in messages:
        form.envelope_of(message)
    _charge(wire.relay("responses", map(form.as_stream_event, messages), limit=LIMIT)[0])


def streams(option: int, data: bytes) -> None:
    edits, form = divmod(option, len(wire.FORMS))
    _charge(wire.relay(list(wire.FORMS)[form], _chunks(option, data), _EDITS[edits % 3], limit=LIMIT)[0])


def stream_option(form: int, edits: int) -> int:
    """One with which `streams` reads this form with these edits, in large chunks."""
    span = 3 * len(wire.FORMS)
    return (192 // span + 1) * span + edits * len(wire.FORMS) + form


def bedrock_bodies(option: int, data: bytes) -> None:
    dialect, operation = ((BedrockConverse(), "converse"), (BedrockInvoke(), "invoke"))[option & 1]
    with suppress(UnreadableError):
        prompt = dialect.read_prompt(f"/model/{('meta', 'amazon')[option >> 1 & 1]}.m/{operation}", data)
        History(prompt).first_reply()
        prompt.rewritten(Edits(dict.fromkeys(range(len(prompt))[-3:], "A note."), wrap_up=option > 127))
    with suppress(UnreadableError):
        _charge(dialect.read_completion(data))
        dialect.wrapped_up(data)


def bedrock_streams(option: int, data: bytes) -> None:
    """Few mutations keep a checksum right, so with some options each line is put in a frame of its own."""
    if option & 4:
        lines = [line.partition(b" ")[::2] for line in data.splitlines()]
        data = b"".join(
            event_frame("chunk", _json({"bytes": b64encode(body).decode()}))
            if kind == b"chunk"
            else event_frame(kind[:99].decode(errors="replace"), body)
            for kind, body in lines
        )
    edits = _EDITS[option % 4 % 3]
    reader = BedrockStream(edits, 200 if option & 8 else LIMIT)
    sent = b"".join(map(reader.feed, _chunks(option, data)))
    _charge(reader.answer(None))
    if sent + reader.release(None) != data and not (edits.wrap_up or reader.ends_early):
        raise AssertionError("the frames do not add up to the stream")


def signatures(option: int, data: bytes) -> None:
    target, _, rest = data.partition(b"\n")
    headers, body = _with_headers(rest)
    if signature := Signature.of(headers):
        Signer(signature, "secret").sign("POST", _text(target), headers, body)
        renewed = Signature.of(headers)
        if renewed and not Signer(renewed, "secret").has_signed("POST", _text(target), headers, body):
            raise AssertionError("a new signature does not hold")


def mcp(option: int, data: bytes) -> None:
    protocol, headers = Mcp(LIMIT), CIMultiDict(mcp_wire.HEADERS)
    jsonrpc.ids_in(jsonrpc.parse(data))
    jsonrpc.answered(Body(data, "cut" if option & 2 else None), data[-jsonrpc.EDGE :])
    for sent in (data, _json(mcp_wire.call())):
        reading = protocol.read_request(Request("m", "POST", "", "", headers, Body(sent)), declared=True)
        if isinstance(reading, Reading):
            response = Response(200, CIMultiDict(mcp_wire.EVENTS) if option & 1 else headers, Body(data))
            observe(reading.call, protocol.read_response(reading, response) or Result())
            protocol.advise(reading, response, _ADVICE)


def long_lines(option: int, data: bytes) -> None:
    """What is kept of a stdio line must name the same call as the whole line does."""
    abridger = Abridger(1000 if option & 1 else LIMIT)
    for chunk in _chunks(option, data):
        abridger.feed(chunk)
    whole, kept = jsonrpc.parse(data), jsonrpc.parse(bytes(abridger.kept))
    if isinstance(whole, dict) and json.detect_encoding(data) == "utf-8" and not abridger.is_too_complex:
        for name in ("id", "method"):
            # As text, which is how a huge number is read if the line is not strict JSON.
            if isinstance(whole.get(name), str | int) and str((kept or {}).get(name)) != str(whole[name]):
                raise AssertionError(f"the {name} was lost")


def replay_files(option: int, data: bytes) -> None:
    observations = []
    for line in read_lines(io.BytesIO(data)):
        if isinstance(line, RecordedRun):
            list(_SESSION_JUDGE.replayer.play(line))
        elif not isinstance(line, BadLine | GapLine):
            observations.append(line)
    for run in compare(_CONFIG, observations):
        run.as_json()


class _AnsweredReviewer(Reviewer):
    reply = b""

    async def _post(self, calls: str) -> tuple[bytes, Server]:
        return self.reply, Server("")


@cache
def _reviewer() -> tuple[_AnsweredReviewer, asyncio.Runner]:
    config = Config.model_validate({"review": {"url": "http://127.0.0.1:1/v1", "model": "gpt-4o"}})
    return _AnsweredReviewer(config), asyncio.Runner()


def reviews(option: int, data: bytes) -> None:
    """The input is the server's whole answer, or with some options the model's text in a sound one."""
    reviewer, runner = _reviewer()
    reviewer.reply = _json({"choices": [{"message": {"content": _text(data)}}]}) if option & 1 else data
    review = runner.run(reviewer.ask("wire", SimpleNamespace(attempt=1, number=1, ended=1.0), "1. search"))
    msgspec.msgpack.encode(review)  # As the store does.
    if not review.why.isprintable():
        raise AssertionError("the reason could act on a terminal")


def session_logs(option: int, data: bytes) -> None:
    _scan(Log(Path("missing/log.jsonl"), text_lines(io.BytesIO(data))))


def session_databases(option: int, data: bytes) -> None:
    """A line is a row, as an object with its table's name. SQLite's own format is SQLite's to check."""
    with NamedTemporaryFile() as file:
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
            for table in _TABLES[option % 2]:
                database.execute(f"CREATE TABLE {table}")
            for line in data.splitlines():
                with suppress(
                    ValueError, TypeError, AttributeError, OverflowError, RecursionError, sqlite3.Error
                ):
                    for table, row in json.loads(line).items():
                        cells = [json.dumps(one) if isinstance(one, dict) else one for one in row]
                        database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(cells))})", cells)
            Path(file.name).write_bytes(database.serialize())
        _scan(Log(Path(file.name), iter(())))


def _rows_of_opencode() -> Iterator[dict[str, list[object]]]:
    yield {"session": ["one", None, "/shop", 1]}
    for at, message in enumerate(logs.opencode(logs.loop(3))[0]["messages"]):
        yield {"message": [at, "one", at, message["info"]]}
        yield from ({"part": [number, at, part]} for number, part in enumerate(message["parts"]))


def _rows_of_openclaw() -> Iterator[dict[str, list[object]]]:
    return ({"transcript_events": ["one", at, one, None]} for at, one in enumerate(logs.pi(logs.loop(3))))


def _scan(log: Log) -> None:
    for judged in judge_log(_SESSION_JUDGE, log, lambda: None):
        if not isinstance(judged, Problem):
            found = finding_of(judged, log.path)
            report = Report()
            report.add(found)
            if not "".join(click.unstyle(report.screen(80, 24)).split("\n")).isprintable():
                raise AssertionError("the log's text could act on a terminal")
            json.dumps(found.as_json(), allow_nan=False)


def agent_bodies(option: int, data: bytes) -> None:
    with suppress(bodies.RequestError):
        value = bodies.as_object(data)
        if option % 3 == 0:
            bodies.parse_steps(value)
            return
        asked = (
            bodies.parse(value, bodies.Progress)
            if option % 3 == 1
            else bodies.parse(value, bodies.Completion)
        )
        for declared in asked.evidence or ():
            _ = declared.requirement().key


def _json(value: Any) -> bytes:
    return json.dumps(value).encode()


def _under(options: range, *samples: bytes) -> list[bytes]:
    return [bytes([option]) + sample for option, sample in product(options, samples)]


_HISTORY = [
    histories.TASK,
    histories.used(),
    histories.Said("Done."),
    "Go on.",
    histories.used(is_error=True),
]
_STEP = {
    "tool": "search",
    "id": 1,
    "args": {"q": "a"},
    "result": "b",
    "status": 200,
    "headers": {"a": "b"},
    "at": 1,
}
_EVIDENCE = [{"tool": "GET /logs", "arguments": {"service": "pay*"}, "outcomes": ["success"]}]
_RESULTS = (
    _json({"status": "error", "error": {"code": 429, "message": "Try again in 20 s"}, "retry_after": 3}),
    _json({"data": {"items": [{"id": 7, "at": "2026-01-02T03:04:05Z"}]}, "total": 9, "has_more": True}),
    _json({"job_id": "a1", "state": "running", "progress": 0.4, "exit_code": 1, "stderr": "failed"}),
    b"Retry-After: Wed, 21 Oct 2026 07:28:00 GMT\n"
    b"X-RateLimit-Reset: 1800000060\nContent-Range: bytes 0-9/99\n\n\n{}",
    b"Content-Type: text/plain; charset=utf-16\nRetry-After: 12\n\n\nRate limit reached. Wait 1m30.5s.",
    b"<html><title>502 Bad Gateway</title><body><h1>Error &#65;</h1><script>a</script></body></html>",
    b'<?xml version="1.0"?><Error><Code>Throttling</Code><Message>Slow down</Message></Error>',
    b'Traceback (most recent call last):\n  File "a.py", line 3\nKeyError: token=abc123\nexit code 1',
    b"id,name\n1,a\n2,b\n[output truncated, 20 more lines] took 0.31s at 12:00:01, 0xdeadbeef",
)
_REQUESTS = (
    b"r/job/api/pages/2?q=a+b&api_key=%41&from=1800000000\nX-Tenant: a\nbaggage: headway-run=a\n\n\n",
    b"api/graphql\nAuthorization: AWS4 Credential=a/b\n\n\n"
    + _json({"query": "query Q { a }", "variables": {}}),
    b"api/rpc\nSOAPAction: a\n\n\n" + _json({"jsonrpc": "2.0", "method": "a", "params": [1]}),
    b"api/form\nContent-Type: application/x-www-form-urlencoded; boundary=x\n\n\na=1&a=2&offset=10",
)
_MESSAGES = (
    mcp_wire.call(_meta={"headway/run": "a"}),
    mcp_wire.message("resources/read", uri="file:///a"),
    mcp_wire.message("notifications/cancelled", None, requestId=1),
    mcp_wire.text("Nothing.", isError=True, structuredContent={"a": 1}),
    mcp_wire.response(
        {"content": [{"type": "image", "data": "AA"}, {"type": "resource", "resource": {"text": "a"}}]}
    ),
    mcp_wire.error(-32602, "Bad."),
)
_PLAIN = b"data: a\n\n" * 20
PACKED = (gzip.compress(_PLAIN), zlib.compress(_PLAIN), brotli.compress(_PLAIN), zstd.compress(_PLAIN))
_RUN = _json({"id": "a", "steps": [_STEP]}) + b"\n"
_RECORDED = (Path(logs.__file__).parents[1] / "recording" / "version_1.jsonl").read_bytes().splitlines(True)
_OPINION = _json({"verdict": "stuck", "why": "It repeats."})
_REVIEW = {
    "choices": [{"message": {"content": _OPINION.decode()}}],
    "usage": {"prompt_tokens": 900, "completion_tokens": 20},
}
_THREAD = {"thread": {"type": "continue", "previous_message_id": "a"}, "resumption": {"token": "b"}}
_GENERATE = {"model": "m", "prompt": "a", "images": ["AA"], "format": "json", "stream": False}
_TOKENS = {
    "input_tokens": 9,
    "output_tokens": 4,
    "input_tokens_details": {"image_tokens": 2, "cached_tokens": 1},
}
_OTHER_CALLS = (
    b"/v1/embeddings\n"
    + _json({"model": "text-embedding-3-small", "usage": {"prompt_tokens": 9, "total_tokens": 9}}),
    b"/v1/images/generations\n"
    + _json({"model": "gpt-image-1", "data": [{"b64_json": "AA"}], "usage": _TOKENS}),
    b"/v1/responses/resp_1\n" + _json({"id": "resp_1", "status": "queued", "usage": _TOKENS | {"cost": 0.1}}),
    b"/v1/completions\ndata: "
    + _json({"response": {"model": "m", "usage": _TOKENS}})
    + b"\n\ndata: [DONE]\n\n",
    b"/v1beta/models/m:embedContent\n"
    + _json({"modelVersion": "m", "usageMetadata": {"promptTokenCount": 9}}),
    b"/api/embed\n" + _json({"model": "m:latest", "embeddings": [[0.1]], "prompt_eval_count": 9}),
    b"/model/a%3A0/invoke\nX-Amzn-Bedrock-Input-Token-Count: 9\n\n\n" + _json({"inputTextTokenCount": 9}),
    b'/v1/audio/transcriptions\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n',
)
_ANSWERS = [wire.rendered(form, wire.CALLING) for form in wire.FORMS]
_MOVE = Move("Let me look.", "search", {"q": "a"})
_BEDROCK_ANSWERS = [writer(_MOVE) for writer in bedrock.WRITERS]
_CONVERSE = {
    "messages": [
        {"role": "user", "content": [{"guardContent": {"text": {"text": "a"}}}, {"image": {"source": {}}}]},
        _BEDROCK_ANSWERS[0][0]["output"]["message"],
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": "a", "content": [{"json": 1}, {"text": "b"}]}}],
        },
    ],
    "toolConfig": {"tools": [{}], "toolChoice": {"auto": {}}},
}
_SIGNED = (
    b"/model/a%3A0/invoke?b=%41&a\nHost: a\nX-Amz-Date: 1\nAuthorization: AWS4-HMAC-SHA256"
    b" Credential=A/20260101/b/bedrock/aws4_request, SignedHeaders=host;x-amz-date, Signature="
    + b"0" * 64
    + b"\n\n\n{}"
)


def _prompt_option(api: str) -> bytes:
    """One with which `prompts` reads this API, and Ollama's as `/api/generate`."""
    return bytes([next(n for n in range(64, 128) if histories.APIS[n % len(histories.APIS)] == api)])


def _as_lines(frames: list[bytes]) -> bytes:
    lines = []
    for frame in FrameSplitter(LIMIT).feed(b"".join(frames)):
        kind = (frame.headers or {})[b":event-type"]
        body = b64decode(json.loads(frame.payload)["bytes"]) if kind == b"chunk" else frame.payload
        lines.append(kind + b" " + body)
    return b"\n".join(lines)


TARGETS = {
    "events": Target(
        events, _under(range(2), b"\xef\xbb\xbfevent: a\r\ndata: b\r\n\r\n: c\rid: 1\r\rdata\n\n")
    ),
    "payloads": Target(payloads, _under(range(0, 256, 19), *_RESULTS)),
    "large-results": Target(large_results, _under(range(4), *_RESULTS[:3], *_RESULTS[-2:])),
    "masking": Target(masking, _under(range(4), *_RESULTS)),
    "requests": Target(requests, _under(range(2), *_REQUESTS)),
    "encodings": Target(encodings, [bytes([number]) + data for number, data in enumerate(PACKED)]),
    "prompts": Target(
        prompts,
        [
            bytes([n]) + _json(histories.body_of(api, _HISTORY, streamed=True))
            for n, api in enumerate(histories.APIS)
        ]
        + [_prompt_option("anthropic") + _json(histories.body_of("anthropic", _HISTORY) | _THREAD)]
        + [_prompt_option("ollama") + _json(_GENERATE)],
    ),
    "completions": Target(
        completions, [bytes([n]) + _json(_ANSWERS[n][0]) for n in range(len(histories.APIS))]
    ),
    "streams": Target(
        streams,
        [
            bytes([stream_option(form, edits)]) + b"".join(events)
            for form, (_, events) in enumerate(_ANSWERS)
            for edits in range(3)
        ],
    ),
    "sockets": Target(
        sockets,
        _under(
            range(1), b"\n".join(re.findall(rb"{.*}", b"".join(wire.rendered("responses", wire.CALLING)[1])))
        ),
    ),
    "other-calls": Target(other_calls, _under(range(4), *_OTHER_CALLS)),
    "bedrock-bodies": Target(
        bedrock_bodies,
        _under(
            range(4),
            _json(_CONVERSE),
            _json(histories.body_of("anthropic", _HISTORY) | {"anthropic_version": "1"}),
            *(_json(whole) for whole, _ in _BEDROCK_ANSWERS),
        ),
    ),
    "bedrock-streams": Target(
        bedrock_streams,
        _under(range(2), *(b"".join(frames) for _, frames in _BEDROCK_ANSWERS))
        + _under(range(196, 199), *(_as_lines(frames) for _, frames in _BEDROCK_ANSWERS)),
    ),
    "signatures": Target(signatures, _under(range(1), _SIGNED)),
    "mcp": Target(
        mcp,
        [b"\0" + _json(each) for each in _MESSAGES] + [b"\1" + mcp_wire.event(each) for each in _MESSAGES],
    ),
    "long-lines": Target(long_lines, _under(range(0, 256, 65), _json(_MESSAGES), *map(_json, _MESSAGES))),
    "reviews": Target(
        reviews, [b"\0" + _json(_REVIEW), b"\1" + _OPINION, b"\1<think>a</think>```json\n%b\n```" % _OPINION]
    ),
    "recordings": Target(
        replay_files, [b"\0" + b"".join(_RECORDED[at : at + 3]) for at in range(0, len(_RECORDED), 3)]
    ),
    "replay-files": Target(
        replay_files, _under(range(1), _RUN, gzip.compress(_RUN), _RUN.decode().encode("utf-16"))
    ),
    "session-logs": Target(
        session_logs,
        _under(range(1), *(logs.text_of(write(logs.loop(3))).encode() for write in logs.WRITERS)),
    ),
    "session-databases": Target(
        session_databases,
        [
            bytes([option]) + logs.text_of(rows()).encode()
            for option, rows in enumerate((_rows_of_opencode, _rows_of_openclaw))
        ],
    ),
    "agent-bodies": Target(
        agent_bodies,
        _under(
            range(3),
            _json({"steps": [_STEP]}),
            _json({"milestone": "a", "evidence": _EVIDENCE, "detached": [1]}),
        ),
    ),
}
