"""What an operator does to a proxy, and agents for them to look at."""

from urllib.parse import quote

from headway_proxy.config import Config
from headway_proxy.serving.server import running
from tests.harness import ADMIN_TOKEN, Answer, Proxy, Seen, bearer

QUICK = {"repeat_threshold": 4}
TRIALS = {"trial": {"runs": ["trial-*"], "mode": "observe"}}


def encoded(run: str) -> str:
    return quote(run, safe="")


async def ask(proxy: Proxy, path: str, **options) -> Seen:
    return await proxy.rig.fetch(f"{proxy.admin_url}/api/{path}", headers=bearer(ADMIN_TOKEN), **options)


async def get(proxy: Proxy, path: str) -> dict:
    seen = await ask(proxy, path)
    assert seen.status == 200, seen.body
    return seen.json()


async def resume(proxy: Proxy, run: str = "job", **body) -> dict:
    seen = await ask(proxy, f"runs/{run}/resume", json=body)
    assert seen.status == 200, seen.body
    return seen.json()


async def listed(proxy: Proxy, query: str = "") -> list[str]:
    return [run["run"] for run in (await get(proxy, f"runs?{query}"))["runs"]]


async def work(proxy: Proxy, calls: int = 1, **options) -> list[Seen]:
    return [await proxy.call(*proxy.rig.news(), **options) for _ in range(calls)]


async def go_round(proxy: Proxy, run: str = "job") -> None:
    """One useful call, and then two in turn until the run is halted."""
    await proxy.call("/ticket", Answer({"subject": "charged twice"}), run=run)
    for _ in range(10):
        for target, body in (("/invoices", {"total": 40}), ("/policy", {"approver": "finance"})):
            if (await proxy.call(target, Answer(body), run=run))["Scope"]:
                return
    raise AssertionError("the cycle was never halted")


def with_routes(rig, *routes):
    """A running proxy to which another part has added admin routes."""

    async def add(services):
        services.admin_routes.extend(routes)

    settings = {
        "listen": "127.0.0.1:0",
        "admin": {"listen": "127.0.0.1:0", "token": ADMIN_TOKEN},
        "upstreams": {"api": rig.upstream.url},
        "quotas": [{"per": "day", "max_cost": 1}],
    }
    return running(Config.model_validate(settings), clock=rig.clock, extras=[add])
