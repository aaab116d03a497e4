"""A small agent on each official SDK."""

import json
import ssl
from contextlib import asynccontextmanager
from dataclasses import replace

import anthropic
import ollama
import openai
from google import genai
from google.genai._gaos.lib.compat_errors import APIStatusError as InteractionsError

from tests.engine.llm.histories import MODEL, TASK, Said, Use, body_of

SDKS = ("chat", "responses", "chained", "anthropic", "threads", "gemini", "interactions", "ollama")
API_ERRORS = (openai.APIStatusError, anthropic.APIStatusError, genai.errors.APIError)
API_ERRORS += (InteractionsError, ollama.ResponseError)

_NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading them is slow, and no test speaks TLS.


class Agent:
    def __init__(self, sdk, client, clock, streamed) -> None:
        self.history: list = [TASK]
        self.tool = lambda use: use.result
        self._sdk, self.client, self._clock, self._streamed = sdk, client, clock, streamed
        self._previous = self._thread = None

    async def run(self, message: str | None = None) -> str:
        """Go on until the model calls no tool."""
        self.history += [message] if message else []
        for _ in range(30):
            self._clock.advance(2)
            text, uses = await getattr(self, f"_{self._sdk}")()
            self.history.append(Said(text, tuple(replace(use, result=self.tool(use)) for use in uses)))
            if not uses:
                return text
        raise AssertionError("the agent never ended")

    def _request(self, api):
        return {name: value for name, value in body_of(api, self.history).items() if name != "stream"}

    async def _chat(self):
        answer = await self.client.chat.completions.create(**self._request("chat"), stream=self._streamed)
        if self._streamed:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            async for chunk in answer:
                assert chunk.choices
                state.handle_chunk(chunk)
            answer = state.current_completion_snapshot
        message = answer.choices[0].message
        calls = message.tool_calls or []
        return message.content or "", [
            Use(c.function.name, json.loads(c.function.arguments), id=c.id) for c in calls
        ]

    async def _responses(self, **changes):
        request = self._request("responses") | changes
        if self._streamed:
            async with self.client.responses.stream(**request) as stream:
                answer = [event async for event in stream][-1].response
        else:
            answer = await self.client.responses.create(**request)
        self._previous = answer.id
        calls = [item for item in answer.output if item.type == "function_call"]
        return answer.output_text, [Use(c.name, json.loads(c.arguments), id=c.call_id) for c in calls]

    async def _chained(self):
        if self._previous is None:
            return await self._responses()
        return await self._responses(
            input=self._request("responses")["input"][-1:], previous_response_id=self._previous
        )

    async def _anthropic(self):
        if self._streamed:
            async with self.client.messages.stream(**self._request("anthropic")) as stream:
                answer = await stream.get_final_message()
        else:
            answer = await self.client.messages.create(**self._request("anthropic"))
        return _in_blocks(answer)

    async def _threads(self):
        request = self._request("anthropic")
        message = request.pop("messages")[-1]
        self._thread = self._thread or self.client.beta.messages.thread(**request)
        if not self._streamed:
            return _in_blocks(await self._thread.send(message))
        async with self._thread.stream(message) as stream:
            return _in_blocks(await stream.get_final_message())

    async def _interactions(self):
        request = self._request("interactions")
        if self._previous:
            request |= {"input": request["input"][-1:], "previous_interaction_id": self._previous}
        answer = await self.client.interactions.create(**request, stream=self._streamed)
        if not self._streamed:
            self._previous = answer.id
            calls = [step for step in answer.steps if step.type == "function_call"]
            return answer.output_text or "", [Use(call.name, call.arguments, id=call.id) for call in calls]
        *events, last = [event async for event in answer]
        self._previous = last.interaction.id
        steps = [event.step for event in events if event.event_type == "step.start"]
        assert [event.index for event in events if event.event_type == "step.stop"] == list(range(len(steps)))

        def streamed(index, member):
            deltas = (
                event.delta for event in events if event.event_type == "step.delta" and event.index == index
            )
            return "".join(getattr(delta, member) for delta in deltas)

        text = "".join(streamed(at, "text") for at, step in enumerate(steps) if step.type == "model_output")
        calls = [(at, step) for at, step in enumerate(steps) if step.type == "function_call"]
        return text, [Use(call.name, json.loads(streamed(at, "arguments")), id=call.id) for at, call in calls]

    async def _ollama(self):
        answer = await self.client.chat(**self._request("ollama"), stream=self._streamed)
        parts = [part async for part in answer] if self._streamed else [answer]
        assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
        calls = [call.function for part in parts for call in part.message.tool_calls or ()]
        return "".join(part.message.content for part in parts), [
            Use(c.name, dict(c.arguments)) for c in calls
        ]

    async def _gemini(self):
        body, models = self._request("gemini"), self.client.models
        contents = [genai.types.Content.model_validate_json(json.dumps(item)) for item in body["contents"]]
        request = {"model": MODEL, "contents": contents, "config": {"tools": body["tools"]}}
        if self._streamed:
            chunks = [chunk async for chunk in await models.generate_content_stream(**request)]
        else:
            chunks = [await models.generate_content(**request)]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts or []]
        uses = [Use(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
        return "".join(part.text or "" for part in parts), uses


def _in_blocks(answer):
    text = "".join(block.text for block in answer.content if block.type == "text")
    return text, [Use(b.name, b.input, id=b.id) for b in answer.content if b.type == "tool_use"]


@asynccontextmanager
async def agent_on(sdk, client, *, streamed=False, run="job"):
    """With the SDK's default retries."""
    url = client.base(run)
    if sdk in ("gemini", "interactions"):
        arguments = {"verify": _NO_ROOTS, "ssl": _NO_ROOTS}
        options = {"base_url": url, "client_args": {"verify": _NO_ROOTS}, "async_client_args": arguments}
        owner = genai.Client(api_key="key", http_options=options)
        made = owner.aio
    elif sdk == "ollama":
        made = ollama.AsyncClient(url, verify=_NO_ROOTS)
    elif sdk in ("anthropic", "threads"):
        transport = anthropic.DefaultAsyncHttpxClient(verify=_NO_ROOTS)
        made = anthropic.AsyncAnthropic(base_url=url, api_key="key", http_client=transport)
    else:
        transport = openai.DefaultAsyncHttpxClient(verify=_NO_ROOTS)
        made = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", http_client=transport)
    async with made:
        yield Agent(sdk, made, client.proxy.rig.clock, streamed)
