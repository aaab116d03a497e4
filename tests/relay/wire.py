"""Both ends of a connection, scripted byte by byte."""

import asyncio
import json
import os
import socket
from dataclasses import dataclass

from multidict import CIMultiDict

# Only a failing test waits this long.
PATIENCE = 10
CHUNKED = "Transfer-Encoding: chunked"
LAST_CHUNK = b"0\r\n\r\n"


def head(first_line: str, *fields: str) -> bytes:
    return "".join(f"{line}\r\n" for line in (first_line, *fields, "")).encode(errors="surrogateescape")


def request(target: str, *fields: str, method: str = "GET", body: bytes | None = None) -> bytes:
    length = () if body is None else (f"Content-Length: {len(body)}",)
    return head(f"{method} {target} HTTP/1.1", "Host: proxy.test", *fields, *length) + (body or b"")


def answer(*fields: str, status: str = "200 OK", body: bytes | None = b"fine") -> bytes:
    length = () if body is None else (f"Content-Length: {len(body)}",)
    return head(f"HTTP/1.1 {status}", *fields, *length) + (body or b"")


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


@dataclass
class Message:
    first_line: str
    headers: CIMultiDict[str]
    body: bytes = b""

    @property
    def status(self) -> int:
        return int(self.first_line.split()[1])

    @property
    def fields(self) -> list[str]:
        """The header lines in order, without those that Headway always adds."""
        lines = [f"{name}: {value}" for name, value in self.headers.items()]
        return [line for line in lines if not line.startswith(("Headway-", "Host: ", "Via: "))]

    def json(self):
        return json.loads(self.body)


class Peer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer

    def send(self, data: bytes) -> None:
        self.writer.write(data)

    def close(self) -> None:
        self.writer.close()

    def abort(self) -> None:
        transport = self.writer.transport
        if not transport.is_closing() or transport.get_write_buffer_size():
            transport.abort()

    def socket(self) -> socket.socket:
        """A second handle on the connection, for what the event loop would defer or not allow."""
        return socket.socket(fileno=os.dup(self.writer.get_extra_info("socket").fileno()))

    async def read(self, size: int) -> bytes:
        return await asyncio.wait_for(self.reader.readexactly(size), PATIENCE)

    async def read_until(self, end: bytes) -> bytes:
        return await asyncio.wait_for(self.reader.readuntil(end), PATIENCE)

    async def read_to_close(self) -> bytes:
        return await asyncio.wait_for(self.reader.read(), PATIENCE)

    async def read_head(self) -> Message:
        text = (await self.read_until(b"\r\n\r\n")).decode(errors="surrogateescape")
        first_line, *lines = text.split("\r\n")[:-2]
        return Message(first_line, CIMultiDict(line.split(": ", 1) for line in lines))

    async def read_chunk(self) -> bytes:
        size = int(await self.read_until(b"\r\n"), 16)
        return (await self.read(size + 2))[:-2]

    async def read_chunks(self) -> bytes:
        body = bytearray()
        while data := await self.read_chunk():
            body += data
        return bytes(body)

    async def read_message(self) -> Message:
        message = await self.read_head()
        if "Transfer-Encoding" in message.headers:
            message.body = await self.read_chunks()
        else:
            message.body = await self.read(int(message.headers.get("Content-Length", 0)))
        return message

    async def send_until_blocked(self, block: bytes, most: int) -> int:
        """Send until the other end stops taking bytes, or `most` have gone. Returns how many went."""
        sent = 0
        while sent < most:
            self.send(block)
            sent += len(block)
            try:
                await asyncio.wait_for(self.writer.drain(), 0.2)
            except TimeoutError:
                break
        return sent


class Origin:
    """An upstream that hands each connection to the test."""

    def __init__(self) -> None:
        self.port = 0
        self.peers: list[Peer] = []
        self._arrivals: asyncio.Queue[Peer] = asyncio.Queue()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def on_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.peers.append(Peer(reader, writer))
        self._arrivals.put_nowait(self.peers[-1])

    async def accept(self) -> Peer:
        return await asyncio.wait_for(self._arrivals.get(), PATIENCE)
