"""An OpenAI Agents SDK agent behind Headway, with one run id for each invocation.

headway serve --upstream openai=https://api.openai.com --upstream search=https://search.example.com
python examples/openai_agents.py [--stream] "Which ferry sails to Oslo?"
"""

import asyncio
import os
import sys
from uuid import uuid4

import httpx
from agents import (
    Agent,
    ModelSettings,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    Runner,
    function_tool,
)
from openai import APIStatusError, AsyncOpenAI

HEADWAY = os.environ.get("HEADWAY_URL", "http://127.0.0.1:8787")

client = AsyncOpenAI(base_url=f"{HEADWAY}/openai/v1")
http = httpx.AsyncClient(base_url=HEADWAY)


class UnfinishedError(Exception):
    """Headway halted the task. The message is the model's wrap-up, or the refusal."""


@function_tool
async def search(run: RunContextWrapper[str], query: str) -> str:
    """Search the catalogue."""
    response = await http.get("/search/find", params={"q": query}, headers={"Headway-Run": run.context})
    return response.text  # A refusal too: it tells the model why, and what to do instead.


agent = Agent[str](name="Researcher", model=OpenAIResponsesModel("gpt-6.1-terra", client), tools=[search])


async def ask(agent: Agent[str], question: str, run_id: str, *, stream: bool = False) -> object:
    # The run's settings reach every agent that it hands off to.
    config = RunConfig(model_settings=ModelSettings(extra_headers={"Headway-Run": run_id}))
    try:
        if stream:
            result = Runner.run_streamed(agent, question, context=run_id, run_config=config, max_turns=100)
            async for event in result.stream_events():
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                    print(event.data.delta, end="", file=sys.stderr, flush=True)
            answer = result.final_output
        else:
            done = await Runner.run(agent, question, context=run_id, run_config=config, max_turns=100)
            answer = done.final_output
    except APIStatusError as error:
        if error.type in ("headway_stopped", "headway_paused"):
            raise UnfinishedError(error.response.json()["detail"]) from error
        raise
    if isinstance(answer, str) and answer.startswith("Stopped by Headway"):
        raise UnfinishedError(answer)
    return answer


if __name__ == "__main__":
    try:
        print(asyncio.run(ask(agent, sys.argv[-1], uuid4().hex, stream="--stream" in sys.argv)))
    except UnfinishedError as halt:
        sys.exit(str(halt))
