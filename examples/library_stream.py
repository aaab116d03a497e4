"""Judge calls that something else makes, from its stream of events: python examples/library_stream.py"""

import asyncio
from collections.abc import AsyncIterator

from headway_detectors import Guard, ToolEvent


async def agent_events() -> AsyncIterator[ToolEvent]:
    while True:
        yield ToolEvent("fetch_report", {"year": 2031}, '{"error": "Token expired"}', status=401)


async def main() -> None:
    async for step in Guard().awatch(agent_events()):
        print(step.number, step.verdict.decision, step.verdict.reason)
        if step.verdict.halts:
            break


if __name__ == "__main__":
    asyncio.run(main())
