import pytest


class Agent:
    """Speaks for the run `job`."""

    def __init__(self, proxy):
        self.proxy, self.rig = proxy, proxy.rig

    async def post(self, action, **body):
        self.rig.clock.advance(5)
        return await self.proxy.own(f"runs/job/{action}", "POST", json=body)

    async def missing(self, **body):
        """Why the gate says no: for evidence the finer cause, else the kind."""
        seen = await self.post("complete", **body)
        missing = [item.get("why", item["kind"]) for item in seen.json()["missing"]]
        assert seen.status == (409 if missing else 200)
        return missing


@pytest.fixture
def start(each_rig):
    async def start(*api, **settings):
        return Agent(await each_rig.start(*api, **settings))

    return start
