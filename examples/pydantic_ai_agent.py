"""A Pydantic AI agent behind Headway, with one run id for each invocation.

headway serve --upstream openai=https://api.openai.com --upstream search=https://search.example.com
python examples/pydantic_ai_agent.py [--stream] "Which ferry sails to Oslo?"
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterable
from uuid import uuid4

import httpx
from pydantic_ai import Agent, ModelHTTPError, RunContext
from pydantic_ai.messages import AgentStreamEvent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

HEADWAY = os.environ.get("HEADWAY_URL", "http://127.0.0.1:8787")

provider = OpenAIProvider(base_url=f"{HEADWAY}/openai/v1")
http = httpx.AsyncClient(base_url=HEADWAY)


class UnfinishedError(Exception):
    """Headway halted the task. The message is the model's wrap-up, or the refusal."""


async def search(run: RunContext[str], query: str) -> str:
    """Search the catalogue."""
    response = await http.get("/search/find", params={"q": query}, headers={"Headway-Run": run.deps})
    return response.text  # A refusal too: it tells the model why, and what to do instead.


agent = Agent(OpenAIResponsesModel("gpt-6.1-terra", provider=provider), tools=[search], deps_type=str)


async def show(_: RunContext[str], events: AsyncIterable[AgentStreamEvent]) -> None:
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(text)) | PartDeltaEvent(delta=TextPartDelta(text)):
                print(text, end="", file=sys.stderr, flush=True)


async def ask(agent: Agent[str, object], question: str, run_id: str, *, stream: bool = False) -> object:
    try:
        result = await agent.run(
            question,
            deps=run_id,
            model_settings={"extra_headers": {"Headway-Run": run_id}},
            event_stream_handler=show if stream else None,
        )
    except (ModelHTTPError, ExceptionGroup) as error:
        # A FallbackModel raises a group, with an error for each model that it tried.
        for cause in error.exceptions if isinstance(error, ExceptionGroup) else [error]:
            match cause:
                case ModelHTTPError(body={"type": "headway_stopped" | "headway_paused", "message": why}):
                    raise UnfinishedError(why) from error
        raise
    if isinstance(result.output, str) and result.output.startswith("Stopped by Headway"):
        raise UnfinishedError(result.output)
    return result.output


if __name__ == "__main__":
    try:
        print(asyncio.run(ask(agent, sys.argv[-1], uuid4().hex, stream="--stream" in sys.argv)))
    except UnfinishedError as halt:
        sys.exit(str(halt))
