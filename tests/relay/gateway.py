"""A corporate proxy on loopback. Whatever host it is asked for, it leads to one port of this machine."""

import asyncio
import base64
from contextlib import asynccontextmanager, suppress

from tests.relay.wire import Message, Peer, answer, head

LOGIN = "j%C3%B6rg:p%40ss%2Fword"
CREDENTIALS = "Basic " + base64.b64encode("jörg:p@ss/word".encode()).decode()


class Gateway:
    def __init__(self, onward_port: int) -> None:
        self.address = ""
        self.asked: list[Message] = []
        self.refusal: str | None = None
        self.peers: list[Peer] = []
        self._onward_port = onward_port

    async def on_connection(self, reader, writer) -> None:
        self.peers.append(client := Peer(reader, writer))
        self.asked.append(asked := await client.read_head())
        if asked.headers.get("Proxy-Authorization") != CREDENTIALS:
            client.send(answer("Proxy-Authenticate: Basic", status="407 Proxy Authentication Required"))
        elif self.refusal:
            client.send(answer(status=self.refusal))
        else:
            self.peers.append(onward := Peer(*await asyncio.open_connection("127.0.0.1", self._onward_port)))
            if asked.first_line.startswith("CONNECT "):
                client.send(head("HTTP/1.1 200 Connection established"))
            else:
                onward.send(head(asked.first_line, *map(": ".join, asked.headers.items())))
            await asyncio.gather(_copy(client, onward), _copy(onward, client))


async def _copy(source: Peer, sink: Peer) -> None:
    with suppress(OSError):
        while data := await source.reader.read(65536):
            sink.send(data)
    sink.close()


@asynccontextmanager
async def gateway_to(port: int, ssl=None):
    gateway = Gateway(port)
    listener = await asyncio.start_server(gateway.on_connection, "127.0.0.1", 0, ssl=ssl)
    gateway.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    try:
        yield gateway
    finally:
        listener.close()
        for peer in gateway.peers:
            peer.abort()
        await asyncio.sleep(0.01)  # For the copying to notice.
