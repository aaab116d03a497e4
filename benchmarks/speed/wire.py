"""Just enough HTTP/1.1 for a load generator and an upstream that cost far less than the proxy between."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field

HOST = "127.0.0.1"
API_KEY = "sk-benchmark"
LAST_CHUNK = b"0\r\n\r\n"
BROKEN = (OSError, asyncio.IncompleteReadError)
_BUFFER_BYTES = 1 << 20


class BenchmarkError(Exception):
    """No figure can be trusted after this."""


@dataclass(slots=True)
class Message:
    """A request or a response. Header names are in lower case."""

    start: list[str]  # The words of its first line.
    headers: dict[str, str]
    body: bytes = b""
    arrivals: list[tuple[int, bytes]] = field(default_factory=list)  # A stream's chunks, with their times.

    @property
    def status(self) -> int:
        return int(self.start[1])

    def __str__(self) -> str:
        verdict = {name: value for name, value in self.headers.items() if name.startswith("headway-")}
        return f"{' '.join(self.start)} {verdict} {self.body[:300]!r}"


@dataclass(frozen=True, slots=True)
class Call:
    run: str
    target: str  # Starts with the upstream's name.
    body: bytes = b""


Handler = Callable[[Message, asyncio.StreamWriter], Awaitable[None]]


async def read_head(reader: asyncio.StreamReader) -> Message:
    start, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
    fields = (line.partition(": ") for line in lines)
    return Message(start.split(" ", 2), {name.lower(): value for name, _, value in fields})


async def read_chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while size := int(await reader.readuntil(b"\r\n"), 16):
        yield (await reader.readexactly(size + 2))[:-2]
    await reader.readexactly(2)


async def read_body(reader: asyncio.StreamReader, message: Message) -> Message:
    if "transfer-encoding" in message.headers:
        message.arrivals = [(time.monotonic_ns(), piece) async for piece in read_chunks(reader)]
        message.body = b"".join(piece for _, piece in message.arrivals)
    else:
        message.body = await reader.readexactly(int(message.headers.get("content-length", 0)))
    return message


def head(status: int, content_type: str, length: int | None) -> bytes:
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    return f"HTTP/1.1 {status} Answer\r\nContent-Type: {content_type}\r\n{framing}\r\n\r\n".encode()


def answer(body: bytes, status: int = 200) -> bytes:
    return head(status, "application/json", len(body)) + body


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, port: int) -> None:
        self.reader, self._writer = reader, writer
        self._fields = f"Host: {HOST}:{port}\r\nAccept: */*\r\n"

    @classmethod
    async def open(cls, port: int) -> "Connection":
        return cls(*await asyncio.open_connection(HOST, port, limit=_BUFFER_BYTES), port)

    def write(self, call: Call, fields: str = "", key: str = API_KEY) -> None:
        fields = f"Authorization: Bearer {key}\r\n{fields}"
        if call.body:
            fields += f"Content-Type: application/json\r\nContent-Length: {len(call.body)}\r\n"
        start = f"{'POST' if call.body else 'GET'} {call.target} HTTP/1.1\r\n"
        self._writer.write(
            f"{start}{self._fields}Headway-Run: {call.run}\r\n{fields}\r\n".encode() + call.body
        )

    async def send(self, call: Call, fields: str = "", key: str = API_KEY) -> Message:
        self.write(call, fields, key)
        return await read_body(self.reader, await read_head(self.reader))

    def close(self) -> None:
        self._writer.close()


async def fetch(port: int, target: str) -> Message:
    with closing(await Connection.open(port)) as connection:
        return await connection.send(Call("control", target))


async def listen(handle: Handler, port: int) -> asyncio.Server:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(*BROKEN):
            while True:
                await handle(await read_body(reader, await read_head(reader)), writer)

    return await asyncio.start_server(converse, HOST, port, limit=_BUFFER_BYTES, backlog=socket.SOMAXCONN)
