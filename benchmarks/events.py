"""What the outputs cost for each event: a healthy step, published alone in its batch or among others."""

import asyncio
import logging
import time

from aiohttp import ClientSession, web
from msgspec.structs import replace

from headway_proxy.config import Config
from headway_proxy.serving.server import running

EVENTS, RUNS, ROUNDS = 5000, 500, 15
SETTINGS = {
    "default outputs": {},
    "with a webhook": {"alerts": {"webhooks": ["http://127.0.0.1:1/never-called"]}},
    "with a progress limit": {"limits": {"max_time_without_progress": "1h"}},
    "with JSON logs": {"log_format": "json"},
}


async def microseconds(upstream, settings):
    """The best round, for batches of 1 and of 10."""
    config = Config.model_validate(
        {"listen": 0, "admin": {"listen": 0}, "store": "memory", "upstreams": {"api": upstream}, **settings}
    )
    buses, seen = [], []

    async def tap(services):
        buses.append(services.bus)

    async with running(config, extras=[tap]) as server, ClientSession() as client:
        (bus,) = buses
        consumers = list(bus._consumers)
        bus.subscribe(seen.extend)
        await (await client.get(f"{server.url}/r/job/api/search")).read()
        events = [replace(seen[0], run_id=f"run-{number % RUNS}") for number in range(EVENTS)]
        for size in (1, 10):
            batches, best = [events[at : at + size] for at in range(0, EVENTS, size)], float("inf")
            for _ in range(ROUNDS):
                began = time.thread_time()
                for batch in batches:
                    for consume in consumers:
                        consume(batch)
                best = min(best, time.thread_time() - began)
            yield best / EVENTS * 1e6


async def main():
    async def answer(request):
        return web.json_response({"name": "paris"})

    logging.getLogger("headway").setLevel(logging.INFO)
    logging.getLogger().addHandler(logging.NullHandler())
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    for name, settings in SETTINGS.items():
        alone, among = [
            cost async for cost in microseconds(f"http://127.0.0.1:{runner.addresses[0][1]}", settings)
        ]
        print(f"{name:<24}{alone:6.1f} us alone{among:6.1f} us in tens")
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
