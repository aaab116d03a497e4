"""The baseline: an aiohttp relay with Headway's settings that inspects nothing.

python benchmarks/bare_relay.py PORT UPSTREAM_URL
"""

import asyncio
import sys

import aiohttp
import uvloop
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

NOT_FORWARDED = ("Connection", "Host", "Keep-Alive", "Proxy-Connection", "TE", "Transfer-Encoding", "Upgrade")
FIELD_BYTES = 64 * 1024


def end_to_end(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    headers = received.copy()
    for name in NOT_FORWARDED:
        headers.popall(name, None)
    return headers


async def serve(port: int, upstream: str) -> None:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, connect=10, sock_read=600),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_line_size=FIELD_BYTES,
        max_field_size=FIELD_BYTES,
    )

    async def relay(request: web.BaseRequest) -> web.Response:
        answer = await session.request(
            request.method,
            URL(upstream + request.raw_path, encoded=True),
            headers=end_to_end(request.headers),
            data=await request.read() if request.body_exists else None,
            allow_redirects=False,
        )
        return web.Response(
            status=answer.status, headers=end_to_end(answer.headers), body=await answer.read()
        )

    server = web.Server(
        relay,
        handler_cancellation=True,
        auto_decompress=False,
        max_line_size=FIELD_BYTES,
        max_field_size=FIELD_BYTES,
        access_log=None,
    )
    await (await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2]))
