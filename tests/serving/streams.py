"""A stream that stays open through the proxy until the test ends it."""

import asyncio
from dataclasses import dataclass

from yarl import URL

from tests.relay.wire import CHUNKED, LAST_CHUNK, Origin, Peer, answer, chunk, request


async def connect(url: str) -> Peer:
    return Peer(*await asyncio.open_connection("127.0.0.1", URL(url).port))


@dataclass
class Stream:
    client: Peer
    upstream: Peer

    @classmethod
    async def open(cls, url: str, origin: Origin, target: str = "/r/listener/feed/") -> "Stream":
        client = await connect(url)
        client.send(request(target))
        upstream = await origin.accept()
        await upstream.read_message()
        upstream.send(answer("Content-Type: text/event-stream", CHUNKED, body=None))
        assert (await client.read_head()).status == 200
        return cls(client, upstream)

    async def ends_whole(self) -> bool:
        self.upstream.send(chunk(b"data: last\n\n") + LAST_CHUNK)
        try:
            return await self.client.read_chunks() == b"data: last\n\n"
        finally:
            self.client.abort()
