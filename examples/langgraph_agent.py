"""A LangGraph agent (LangChain's `create_agent`) behind Headway, with one run id for each invocation.

headway serve --upstream openai=https://api.openai.com --upstream search=https://search.example.com
python examples/langgraph_agent.py [--stream] "Which ferry sails to Oslo?"
"""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import httpx
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRequest, ModelResponse, wrap_model_call
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.pregel import Pregel
from openai import APIStatusError

HEADWAY = os.environ.get("HEADWAY_URL", "http://127.0.0.1:8787")

model = ChatOpenAI(model="gpt-6.1-terra", base_url=f"{HEADWAY}/openai/v1", use_responses_api=True)
http = httpx.AsyncClient(base_url=HEADWAY)


class UnfinishedError(Exception):
    """Headway halted the task. The message is the model's wrap-up, or the refusal."""


@dataclass
class Run:
    id: str


@tool
async def search(query: str, runtime: ToolRuntime[Run]) -> str:
    """Search the catalogue."""
    response = await http.get(
        "/search/find", params={"q": query}, headers={"Headway-Run": runtime.context.id}
    )
    return response.text  # A refusal too: it tells the model why, and what to do instead.


@wrap_model_call
async def state_run(
    request: ModelRequest[Run], call: Callable[[ModelRequest[Run]], Awaitable[ModelResponse]]
) -> ModelResponse:
    headers = {"Headway-Run": request.runtime.context.id}
    return await call(request.override(model_settings={**request.model_settings, "extra_headers": headers}))


agent = create_agent(model, [search], middleware=[state_run], context_schema=Run)


async def ask(
    agent: Pregel[Any, Run, Any, Any], question: str, run_id: str, *, stream: bool = False
) -> object:
    state: Any = {"messages": [{"role": "user", "content": question}]}
    try:
        if stream:
            parts = agent.astream(
                state, context=Run(run_id), stream_mode=["messages", "values"], version="v2"
            )
            async for part in parts:
                if part["type"] == "values":
                    state = part["data"]
                elif part["type"] == "messages" and part["data"][0].type != "tool":
                    print(part["data"][0].text, end="", file=sys.stderr, flush=True)
        else:
            state = await agent.ainvoke(state, context=Run(run_id))
    except APIStatusError as error:
        if error.type in ("headway_stopped", "headway_paused"):
            raise UnfinishedError(error.response.json()["detail"]) from error
        raise
    text = state["messages"][-1].text
    if text.startswith("Stopped by Headway"):
        raise UnfinishedError(text)
    return state.get("structured_response", text)


if __name__ == "__main__":
    try:
        print(asyncio.run(ask(agent, sys.argv[-1], uuid4().hex, stream="--stream" in sys.argv)))
    except UnfinishedError as halt:
        sys.exit(str(halt))
