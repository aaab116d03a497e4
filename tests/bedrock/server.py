"""A scripted Bedrock that checks signatures as AWS does, with botocore's own canonical form."""

import asyncio
import json
import re
import ssl
import struct
from base64 import b64encode
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from uuid import uuid4
from zlib import crc32

import trustme
from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.clients.frameworks import wire_formats as openai
from tests.clients.frameworks.wire_formats import Move, halves

KEY_ID, SECRET, API_KEY = "AKIDMADEUP", "a-made-up-secret", "ABSKmade-up"
OTHER_KEY_ID, OTHER_SECRET = "ASIAMADEUP", "a-secret-that-headway-never-sees"
KEYS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}
CLAUDE = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
EVENT_STREAM = "application/vnd.amazon.eventstream"
PARTIAL_ANSWER = "Bolts may be in aisle 4."
CONVERSE_USAGE = {
    "inputTokens": 40,
    "outputTokens": 30,
    "totalTokens": 1630,
    "cacheReadInputTokens": 60,
    "cacheWriteInputTokens": 1500,
    "cacheDetails": [{"ttl": "1h", "inputTokens": 1000}, {"ttl": "5m", "inputTokens": 500}],
}
ANTHROPIC_USAGE = {
    "input_tokens": 40,
    "output_tokens": 30,
    "cache_read_input_tokens": 60,
    "cache_creation_input_tokens": 1500,
    "cache_creation": {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 500},
}
_METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 40, "outputTokenCount": 30}}
_SIGNED = re.compile(r"Credential=(\w+)/\d+/([\w-]+)/bedrock/aws4_request, ?SignedHeaders=([^,]+)")


def frame(kind, payload, message_type="event"):
    fields = {
        f":{message_type}-type": kind,
        ":content-type": "application/json",
        ":message-type": message_type,
    }
    head = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in fields.items()
    )
    data = json.dumps(payload | {"p": "abcdefg"}).encode()  # Bedrock pads its events so.
    start = struct.pack(">II", 16 + len(head) + len(data), len(head))
    start += struct.pack(">I", crc32(start)) + head + data
    return start + struct.pack(">I", crc32(start))


def chunks(events):
    events = [*events[:-1], events[-1] | _METRICS]
    return [frame("chunk", {"bytes": b64encode(json.dumps(event).encode()).decode()}) for event in events]


def _converse_events(move):
    blocks, events = [], [("messageStart", {"role": "assistant"})]

    def add(block, start, deltas):
        place = {"contentBlockIndex": len(blocks)}
        events.extend([("contentBlockStart", place | {"start": start})] if start else [])
        events.extend(("contentBlockDelta", place | {"delta": delta}) for delta in deltas)
        events.append(("contentBlockStop", place))
        blocks.append(block)

    if move.tool:  # Before the text, so that a wrap-up has to number the blocks anew.
        call = {"toolUseId": f"tooluse_{uuid4().hex[:22]}", "name": move.tool}
        deltas = [{"toolUse": {"input": piece}} for piece in halves(json.dumps(move.arguments))]
        add({"toolUse": call | {"input": move.arguments}}, {"toolUse": call}, deltas)
    if move.text:
        pieces = [move.text[at : at + 20] for at in range(0, len(move.text), 20)]
        add({"text": move.text}, None, [{"text": piece} for piece in pieces])
    stop = {"stopReason": "tool_use" if move.tool else "end_turn"}
    metadata = {"usage": CONVERSE_USAGE, "metrics": {"latencyMs": 5}}
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | metadata
    return whole, [*events, ("messageStop", stop), ("metadata", metadata)]


def converse(move):
    whole, events = _converse_events(move)
    return whole, [frame(*event) for event in events]


def nova(move):
    whole, events = _converse_events(move)
    return whole, chunks([dict([event]) for event in events])


def anthropic(move):
    head = {"id": f"msg_bdrk_{uuid4().hex}", "type": "message", "role": "assistant", "usage": ANTHROPIC_USAGE}
    head["model"] = "claude-sonnet-4-5-20250929"  # It does not say which of Bedrock's rates applies.
    blocks, events = [], [{"type": "message_start", "message": head | {"content": []}}]

    def add(block, empty, delta):
        place = {"index": len(blocks)}
        events.append({"type": "content_block_start", "content_block": block | empty} | place)
        events.append({"type": "content_block_delta", "delta": delta} | place)
        events.append({"type": "content_block_stop"} | place)
        blocks.append(block)

    if move.tool:
        call = {
            "type": "tool_use",
            "id": f"toolu_{uuid4().hex[:24]}",
            "name": move.tool,
            "input": move.arguments,
        }
        add(call, {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(move.arguments)})
    if move.text:
        add({"type": "text", "text": move.text}, {"text": ""}, {"type": "text_delta", "text": move.text})
    stop = {"stop_reason": "tool_use" if move.tool else "end_turn", "stop_sequence": None}
    events += [
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 30}},
        {"type": "message_stop"},
    ]
    return head | stop | {"content": blocks}, chunks(events)


def chat(move):
    whole = openai.chat_completion(move, "openai.gpt-oss-120b-1:0", uuid4().int % 10**24)
    whole["usage"] = {"prompt_tokens": 40, "completion_tokens": 30}
    lines = [line for line in openai.chat_stream(whole, with_usage=False) if "[DONE]" not in line]
    return whole, chunks([json.loads(line.partition("data: ")[2]) for line in lines])


def prompt_only(move):
    whole = {"outputs": [{"text": move.text, "stop_reason": "stop"}]}
    return whole, chunks([{"outputs": [{"text": piece}]} for piece in (*halves(move.text), "")])


WRITERS = (converse, anthropic, nova, chat, prompt_only)


@dataclass(frozen=True)
class Asked:
    host: str
    path: str
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def is_wrap_up(self):
        return b"The task has been stopped" in self.raw


def stuck(asked):
    """It calls its tool even in a wrap-up, as Converse cannot forbid."""
    return Move(PARTIAL_ANSWER if asked.is_wrap_up else "", "search", {"q": "bolts"})


@dataclass
class Bedrock:
    model: object = stuck
    url: str = ""
    asked: list = field(default_factory=list)
    rejected: list = field(default_factory=list)  # Why, for each request that AWS would not have taken.
    edit_frames: object = list
    sent: bytes = b""

    @property
    def completions(self):
        return [asked for asked in self.asked if re.search("/(converse|invoke)", asked.path)]

    async def handle(self, request):
        asked = Asked(request.host, request.raw_path, await request.content.read())
        if complaint := _wrong_credential(request, asked) or _broken_rule(asked):
            self.rejected.append(complaint)
            return web.json_response({"message": complaint}, status=403 if "signature" in complaint else 400)
        self.asked.append(asked)
        if asked not in self.completions:
            return web.json_response({"inputTokens": 40, "inferenceProfileSummaries": []})
        whole, frames = _writer_for(asked)(self.model(asked))
        if not request.path.endswith("stream"):
            counts = {"X-Amzn-Bedrock-Input-Token-Count": "40", "X-Amzn-Bedrock-Output-Token-Count": "30"}
            return web.json_response(whole, headers=counts if "/invoke" in request.path else {})
        response = web.StreamResponse(headers={"Content-Type": EVENT_STREAM})
        self.sent = b"".join(self.edit_frames(frames))
        await response.prepare(request)
        with suppress(ConnectionError):
            await response.write(self.sent)
        return response


def _writer_for(asked):
    if "/converse" in asked.path:
        return converse
    if "anthropic_version" in asked.body:
        return anthropic
    return prompt_only if "messages" not in asked.body else nova if "nova" in asked.path else chat


def _wrong_credential(request, asked):
    claimed = request.headers.get("Authorization", "")
    if claimed.startswith("Bearer "):
        return None
    key_id, region, names = _SIGNED.search(claimed).groups()
    seen = AWSRequest(request.method, f"https://{request.host}{request.raw_path}", data=asked.raw)
    for name in names.split(";"):
        for value in request.headers.getall(name, ["missing"]):
            seen.headers[name] = value
    seen.context["timestamp"] = request.headers["X-Amz-Date"]
    signer = SigV4Auth(Credentials(key_id, SECRET if key_id == KEY_ID else OTHER_SECRET), "bedrock", region)
    digest = sha256(asked.raw).hexdigest()
    is_sound = (
        claimed.endswith(signer.signature(signer.string_to_sign(seen, signer.canonical_request(seen)), seen))
        and request.headers.get("X-Amz-Content-SHA256", digest) == digest
        and (region in request.host or "amazonaws" not in request.host)
    )
    return None if is_sound else "The signature does not match."


def _broken_rule(asked):
    if "/converse" not in asked.path:
        return None
    turns = [{kind for block in message["content"] for kind in block} for message in asked.body["messages"]]
    if any("toolResult" in turn for turn in turns) and "toolConfig" not in asked.body:
        return "The toolConfig field must be defined."
    if "llama" in asked.path and any(turn >= {"toolResult", "text"} for turn in turns):
        return "Conversation blocks and tool result blocks cannot be provided in the same turn."
    return None


async def _listen(stack, bedrock, tls=None):
    runner = web.ServerRunner(web.Server(bedrock.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    return runner.addresses[0][1]


@asynccontextmanager
async def serving():
    async with AsyncExitStack() as stack:
        bedrock = Bedrock()
        bedrock.url = f"http://127.0.0.1:{await _listen(stack, bedrock)}"
        yield bedrock


@asynccontextmanager
async def in_place_of_aws(bedrock, folder):
    """Variables for an outbound proxy whose every tunnel leads to this server, under AWS's names."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    regions = ("us-east-1", "us-west-2", "eu-west-1")
    authority.issue_cert(*(f"*.{region}.amazonaws.com" for region in regions)).configure_cert(tls)
    authority.cert_pem.write_to_path(folder / "aws.pem")

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with AsyncExitStack() as stack:
        port = await _listen(stack, bedrock, tls)
        proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
        stack.callback(proxy.close)
        url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        yield {"HTTPS_PROXY": url, "https_proxy": url, "SSL_CERT_FILE": str(folder / "aws.pem")}
