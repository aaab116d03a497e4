"""Each example file, loaded as it stands, and the same few variations of its agent in each framework."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

EXAMPLES = Path(__file__).parents[3] / "examples"
QUESTION = "Which ferry sails to Oslo?"
MODEL, SPARE_MODEL = "main-model", "spare-model"
DESKS = [("sales", "support"), ("support", "sales")]


class Sailing(BaseModel):
    ship: str


async def search(query: str) -> str:
    """Search in the agent's own process, where only the conversation shows it."""
    return '{"results": []}'


class Kit:
    file: str

    def __init__(self, api, stream):
        self.example = SimpleNamespace(**runpy.run_path(str(EXAMPLES / self.file)))
        self.api, self.stream = api, stream

    async def ask(self, agent=None, run="job"):
        return await self.example.ask(agent or self.agent(), QUESTION, run, stream=self.stream)

    async def unfinished(self, agent=None, run="job"):
        """What the example says of a task that Headway halted."""
        try:
            answer = await self.ask(agent, run)
        except self.example.UnfinishedError as halt:
            return str(halt)
        raise AssertionError(f"this passed for a finished task: {answer!r}")

    def tools(self, local):
        return [self.as_tool(search) if local else self.example.search]


class AgentsKit(Kit):
    file = "openai_agents.py"
    as_tool = staticmethod(agents.function_tool)

    def agent(self, *, local=False, output=None, **changes):
        kind = agents.OpenAIChatCompletionsModel if self.api == "chat" else agents.OpenAIResponsesModel
        own = {"model": kind(MODEL, self.example.client), "tools": self.tools(local), "output_type": output}
        return self.example.agent.clone(**own | changes)

    def persistent(self, **options):
        retry = agents.ModelRetrySettings(max_retries=3, backoff={"initial_delay": 0}, policy=lambda _: True)
        return self.agent(model_settings=agents.ModelSettings(retry=retry), **options)

    def desks(self):
        desks = {name: self.agent(name=name, instructions=f"You are {name}.", tools=[]) for name, _ in DESKS}
        for name, other in DESKS:
            desks[name].handoffs = [desks[other]]
        return desks["sales"]


class LangGraphKit(Kit):
    file = "langgraph_agent.py"
    as_tool = staticmethod(tool)

    def model(self, name=MODEL):
        url = self.example.model.openai_api_base
        return ChatOpenAI(model=name, base_url=url, use_responses_api=self.api == "responses")

    def agent(self, *, local=False, output=None, layers=(), tools=None, **options):
        return create_agent(
            self.model(),
            tools or self.tools(local),
            middleware=[self.example.state_run, *layers],
            context_schema=self.example.Run,
            response_format=output,
            **options,
        )

    def persistent(self, **options):
        retry = ModelRetryMiddleware(retry_on=(Exception,), on_failure="error", initial_delay=0)
        return self.agent(layers=[retry, ModelFallbackMiddleware(self.model(SPARE_MODEL))], **options)

    def restarting(self):
        retry = RetryPolicy(retry_on=Exception, initial_interval=0, jitter=False)
        graph = StateGraph(MessagesState, context_schema=self.example.Run)
        graph.add_node("research", self.agent(output=Sailing), retry_policy=retry)
        return graph.add_edge(START, "research").compile()

    def desks(self):
        graph = StateGraph(MessagesState, context_schema=self.example.Run)
        for name, other in DESKS:
            graph.add_node(name, self.agent(tools=[self._hand_off(other)], system_prompt=f"You are {name}."))
        return graph.add_edge(START, "sales").compile()

    def _hand_off(self, desk):
        @tool(f"transfer_to_{desk}", description=f"Hand the customer to {desk}.")
        def transfer(runtime: ToolRuntime[self.example.Run]) -> Command:
            done = ToolMessage(f"Transferred to {desk}.", tool_call_id=runtime.tool_call_id)
            update = {"messages": [*runtime.state["messages"], done]}
            return Command(goto=desk, update=update, graph=Command.PARENT)

        return transfer


class PydanticKit(Kit):
    file = "pydantic_ai_agent.py"
    as_tool = staticmethod(pydantic_ai.Tool)

    def model(self, name=MODEL):
        kind = OpenAIChatModel if self.api == "chat" else OpenAIResponsesModel
        return kind(name, provider=self.example.provider)

    def agent(self, *, local=False, output=str, model=None):
        model = model or self.model()
        return pydantic_ai.Agent(model, tools=self.tools(local), deps_type=str, output_type=output)

    def persistent(self, **options):
        return self.agent(model=FallbackModel(self.model(), self.model(SPARE_MODEL)), **options)

    def desks(self):
        """Pydantic AI hands off by an output function that runs the next agent on the same history."""

        def desk(name, other):
            async def transfer(run: pydantic_ai.RunContext[str]) -> str:
                [call] = run.messages[-1].tool_calls
                done = pydantic_ai.ToolReturnPart(call.tool_name, f"Now with {other}.", call.tool_call_id)
                result = await desks[other].run(
                    message_history=[*run.messages, pydantic_ai.ModelRequest([done])],
                    deps=run.deps,
                    model_settings={"extra_headers": {"Headway-Run": run.deps}},
                    event_stream_handler=self.example.show if self.stream else None,
                )
                return result.output

            output = [str, pydantic_ai.ToolOutput(transfer, name=f"transfer_to_{other}")]
            return pydantic_ai.Agent(self.model(), instructions=f"You are {name}.", output_type=output)

        desks = {name: desk(name, other) for name, other in DESKS}
        return desks["sales"]


KITS = {"agents": AgentsKit, "langgraph": LangGraphKit, "pydantic": PydanticKit}
