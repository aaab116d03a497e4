"""A search API, a model and a file server: `python -m benchmarks.speed.upstream PORT`."""

import asyncio
import json
import random
import sys
import time
import zlib
from functools import cache

import uvloop

from benchmarks.speed.content import WORDS, results, sentence, shaped
from benchmarks.speed.wire import LAST_CHUNK, Message, answer, chunk, head, listen

EMPTY_PERCENT = 8
TOKENS, TOKEN_GAP = 200, 0.005
STAMPED_TOKENS, STAMPED_GAP = 25, 0.02
# A request's `user`, which every peer passes on, picks the kind of stream.
STAMPED, HELD = "stamped-stream", "held-stream"

_BLOCK = random.Random(0).randbytes(1 << 18)
_USAGE = '"usage":{"prompt_tokens":900,"completion_tokens":40,"total_tokens":940}'
_rng = random.Random(1)


def search(query: str) -> bytes:
    """The order of the words makes no difference, so a rewording gets the same records."""
    topic = " ".join(sorted(query.partition("q=")[2].split("+")))
    return results(topic, 0 if zlib.crc32(topic.encode()) % 100 < EMPTY_PERCENT else 3)


def tool_request(query: str) -> dict:
    function = {"name": "search", "arguments": json.dumps({"query": query})}
    call = {"id": f"call_{_rng.getrandbits(96):024x}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _envelope(kind: str) -> str:
    return (
        f'"id":"chatcmpl-{_rng.getrandbits(96):024x}","object":"{kind}","created":1750000000,"model":"gpt-4o"'
    )


def completion(message: dict[str, object]) -> bytes:
    choice = f'{{"index":0,"message":{json.dumps(message)},"finish_reason":"tool_calls"}}'
    return f'{{{_envelope("chat.completion")},"choices":[{choice}],{_USAGE}}}'.encode()


@cache
def _large_result(size: int) -> bytes:
    return results("large", size // 300)


@cache
def _shaped_result(query: str) -> bytes:
    shape, _, size = query.partition("=")
    return shaped(shape, int(size), _rng)


class Upstream:
    def __init__(self) -> None:
        self._released = asyncio.Event()
        self._strays: list[str] = []

    async def handle(self, request: Message, writer: asyncio.StreamWriter) -> None:
        path, _, query = request.start[1].partition("?")
        if not path.startswith("/"):  # It was taken for an outbound proxy: see `Stage._litellm`.
            self._strays.append(path)
            writer.write(answer(b"{}", 403))
        elif path.endswith("/find"):
            writer.write(answer(search(query)))
        elif path.endswith("/chat/completions"):
            if b'"stream":true' in request.body or b'"stream": true' in request.body:
                await self._stream(request.body, writer)
            else:
                writer.write(answer(completion(tool_request(sentence(_rng, 7)))))
        elif path.endswith("/result"):
            writer.write(answer(_large_result(int(query.partition("bytes=")[2]))))
        elif path.endswith("/shaped"):
            writer.write(answer(_shaped_result(query)))
        elif path.endswith("/download"):
            await _download(int(query.partition("bytes=")[2]), writer)
        elif path == "/release":
            self._released.set()
            self._released = asyncio.Event()
            writer.write(answer(b"{}"))
        elif path == "/strays":
            writer.write(answer(json.dumps(self._strays).encode()))
        else:
            writer.write(answer(b"{}", 404))

    async def _stream(self, asked: bytes, writer: asyncio.StreamWriter) -> None:
        envelope = _envelope("chat.completion.chunk")

        def send(delta: str, finish: str = "null") -> None:
            if writer.is_closing():
                raise ConnectionResetError
            choice = f'{{"index":0,"delta":{{{delta}}},"logprobs":null,"finish_reason":{finish}}}'
            writer.write(chunk(f'data: {{{envelope},"choices":[{choice}]}}\n\n'.encode()))

        writer.write(head(200, "text/event-stream", None))
        send('"role":"assistant","content":"Well"')
        if HELD.encode() in asked:
            await self._released.wait()
        elif STAMPED.encode() in asked:
            for _ in range(STAMPED_TOKENS):
                await asyncio.sleep(STAMPED_GAP)
                send(f'"content":" @{time.monotonic_ns()}"')
        else:
            for word in _rng.choices(WORDS, k=TOKENS):
                await asyncio.sleep(TOKEN_GAP)
                send(f'"content":" {word}"')
        send("", '"stop"')
        writer.write(chunk(b"data: [DONE]\n\n") + LAST_CHUNK)


async def _download(size: int, writer: asyncio.StreamWriter) -> None:
    writer.write(head(200, "application/octet-stream", size))
    for sent in range(0, size, len(_BLOCK)):
        writer.write(_BLOCK[: size - sent])
        await writer.drain()


async def serve(port: int) -> None:
    await (await listen(Upstream().handle, port)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
