"""Calls that go on while a test does things to the store."""

import asyncio
from contextlib import asynccontextmanager

from tests.harness import eventually


async def judged_again(proxy, run="probe"):
    async def probe():
        seen = await proxy.call(*proxy.rig.news(), run=run, wait=0)
        return None if seen["Degraded"] else seen

    return await eventually(probe)


class Traffic:
    """Healthy runs, each calling through the proxies in turn."""

    def __init__(self, proxies, runs):
        self.proxies, self.is_over = proxies, False
        self.answers = {f"run-{number}": [] for number in range(runs)}

    @property
    def degraded(self):
        return sum(bool(seen["Degraded"]) for answers in self.answers.values() for seen in answers)

    async def judged(self, calls=4):
        """Wait until every run has had this many more calls judged in a row."""
        marks = {run: len(answers) + 1 for run, answers in self.answers.items()}

        async def is_done():
            latest = [self.answers[run][mark:][-calls:] for run, mark in marks.items()]
            return all(len(some) == calls and not any(seen["Degraded"] for seen in some) for some in latest)

        await eventually(is_done)

    async def play(self, run):
        answers = self.answers[run]
        while not self.is_over:
            proxy = self.proxies[len(answers) % len(self.proxies)]
            target, answer = proxy.rig.news()
            answers.append(seen := await proxy.call(target, answer, run=run, wait=0.1))
            assert (seen.status, seen.json(), seen.decision) == (200, answer.body, "allow")
            await asyncio.sleep(0.01)


@asynccontextmanager
async def traffic(proxies, runs=6):
    """Every call must get its own answer, reach the upstream once, and be counted at most once."""
    flow = Traffic(proxies, runs)
    async with asyncio.TaskGroup() as group:
        for run in flow.answers:
            group.create_task(flow.play(run))
        await flow.judged()
        yield flow
        await flow.judged()
        flow.is_over = True
    targets = [
        received.target for received in proxies[0].rig.upstream.received if "records" in received.target
    ]
    assert len(targets) == len(set(targets))
    for run, answers in flow.answers.items():
        # There may be fewer, as a failover can lose the latest writes.
        assert max((await proxies[0].state(run))["steps"], int(answers[-1]["Step"])) <= len(answers)
