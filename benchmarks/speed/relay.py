"""The baseline, an aiohttp relay that inspects nothing: `python -m benchmarks.speed.relay PORT URL...`.

The first URL takes every request, except that the last takes those under /files.
"""

import asyncio
import socket
import sys

import aiohttp
import uvloop
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

NOT_FORWARDED = ("Connection", "Host", "Keep-Alive", "Proxy-Connection", "TE", "Transfer-Encoding", "Upgrade")
WHOLE_BYTES = 1_000_000  # Answers up to this size are sent in one piece, which is the cheaper way.


def end_to_end(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    headers = received.copy()
    for name in NOT_FORWARDED:
        headers.popall(name, None)
    return headers


async def serve(port: int, api: str, files: str) -> None:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, connect=10, sock_read=600),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )

    async def relay(request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path
        async with session.request(
            request.method,
            URL((files if path.startswith("/files/") else api) + path, encoded=True),
            headers=end_to_end(request.headers),
            data=await request.read() if request.body_exists else None,
            allow_redirects=False,
        ) as answer:
            headers = end_to_end(answer.headers)
            if answer.content_length is not None and answer.content_length <= WHOLE_BYTES:
                return web.Response(status=answer.status, headers=headers, body=await answer.read())
            response = web.StreamResponse(status=answer.status, headers=headers)
            await response.prepare(request)
            async for piece in answer.content.iter_any():
                await response.write(piece)
            return response

    server = web.Server(relay, handler_cancellation=True, auto_decompress=False, access_log=None)
    loop = asyncio.get_running_loop()
    await (await loop.create_server(server, "127.0.0.1", port, backlog=socket.SOMAXCONN)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2], sys.argv[-1]))
