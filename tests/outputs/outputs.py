"""The far ends of the outputs: a webhook or collector, a reader of the stream, and a scraper."""

import asyncio
import json
from dataclasses import dataclass

from aiohttp import ClientResponse, web
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import ADMIN_TOKEN, PATIENCE, Answer, bearer, eventually

QUICK = {"repeat_threshold": 4}
PRIVATE = "tangerine-walrus"
THROTTLED = Answer({"error": "slow down"}, 429, {"Retry-After": "60"})
CHAT = {"model": "tiny", "messages": [{"role": "user", "content": PRIVATE}]}
CHAT_ANSWER = Answer(
    {
        "id": "chat-1",
        "object": "chat.completion",
        "model": "tiny",
        "choices": [
            {"index": 0, "message": {"role": "assistant", "content": PRIVATE}, "finish_reason": "stop"}
        ],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 1200},
    }
)
PRICES = {"tiny": {"input": 2, "output": 10}}


@dataclass
class Post:
    target: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class Inbox:
    """Answers with `statuses` in turn, and then with `status`."""

    def __init__(self):
        self.url, self.posts = "", []
        self.statuses, self.status, self.headers = [], 200, {}
        self.open = asyncio.Event()
        self.open.set()

    async def handle(self, request):
        self.posts.append(Post(request.raw_path, dict(request.headers), await request.read()))
        await self.open.wait()
        return web.Response(
            status=self.statuses.pop(0) if self.statuses else self.status, headers=self.headers
        )

    async def has(self, count):
        async def enough():
            return len(self.posts) >= count

        await eventually(enough)
        return self.posts[count - 1]

    @property
    def types(self):
        return [post.json()["type"] for post in self.posts]


@dataclass
class Reader:
    response: ClientResponse

    async def block(self):
        return await asyncio.wait_for(self.response.content.readuntil(b"\n\n"), PATIENCE)

    async def next(self):
        async with asyncio.timeout(PATIENCE):
            while (block := await self.block()).startswith(b":"):
                pass
        return json.loads(block.removeprefix(b"data: "))

    async def until(self, **wanted):
        events = [await self.next()]
        while not wanted.items() <= events[-1].items():
            events.append(await self.next())
        return events


async def scrape(proxy):
    seen = await proxy.rig.fetch(f"{proxy.admin_url}/metrics", headers=bearer(ADMIN_TOKEN))
    assert seen.status == 200
    return [each for family in text_string_to_metric_families(seen.body.decode()) for each in family.samples]


async def metric(proxy, name, **labels):
    samples = [each for each in await scrape(proxy) if each.name == f"headway_{name}"]
    return sum(each.value for each in samples if labels.items() <= each.labels.items())


async def delivery(proxy, result, count=1):
    async def is_counted():
        return await metric(proxy, "alert_deliveries_total", result=result) >= count

    await eventually(is_counted)
