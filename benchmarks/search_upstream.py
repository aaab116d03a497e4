"""A search API for benchmarks: each call gets about 1 KB of JSON that it has not seen before.

python benchmarks/search_upstream.py PORT
"""

import asyncio
import json
import random
import sys
import uuid
from datetime import UTC, datetime

import uvloop
from aiohttp import web

WORDS = """
account address agreed analysis annual approved archive balance before billing branch budget carrier change
client contract costs customer damaged delayed delivery discount draft during early estimate export factory
forecast freight growth harbour import inspection invoice late ledger margin market meeting missing monthly
northern notice order outlet parcel partner payment pending policy price quarter receipt refund region renewal
report request return review revised route sample schedule season service shipment signed southern stock
storage summary supplier survey target terms transfer urgent vendor volume warehouse warranty weekly
""".split()  # noqa: SIM905
LINKS = ("the", "of", "for", "and", "with", "after", "in", "was")


def sentence(length: int) -> str:
    words = (random.choice(LINKS if position % 3 == 2 else WORDS) for position in range(length))
    return " ".join(words).capitalize()


def record() -> dict[str, object]:
    return {
        "id": str(uuid.uuid4()),
        "title": sentence(4),
        "summary": f"{sentence(11)}. {sentence(7)}.",
        "score": round(random.random(), 4),
        "views": random.randrange(100_000),
        "updated_at": datetime.fromtimestamp(random.randrange(1_600_000_000, 1_750_000_000), UTC).isoformat(),
    }


async def search(_: web.BaseRequest) -> web.Response:
    answer = {
        "request_id": uuid.uuid4().hex,
        "took_ms": random.randrange(5, 90),
        "total": random.randrange(3, 5000),
        "results": [record() for _ in range(3)],
    }
    return web.Response(body=json.dumps(answer).encode(), content_type="application/json")


async def serve(port: int) -> None:
    server = web.Server(search, access_log=None)
    await (await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
