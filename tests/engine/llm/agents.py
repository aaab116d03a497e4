"""A small agent on each official SDK."""

import json
import ssl
from contextlib import asynccontextmanager
from dataclasses import replace

import anthropic
import openai
from google import genai

from tests.engine.llm.histories import MODEL, TASK, Said, Use, body_of

SDKS = ("chat", "responses", "chained", "anthropic", "gemini")
API_ERRORS = (openai.APIStatusError, anthropic.APIStatusError, genai.errors.APIError)

_NO_ROOTS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading them is slow, and no test speaks TLS.


class Agent:
    def __init__(self, sdk, client, clock, streamed) -> None:
        self.history: list = [TASK]
        self.tool = lambda use: use.result
        self._sdk, self._client, self._clock, self._streamed = sdk, client, clock, streamed
        self._previous = None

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
        answer = await self._client.chat.completions.create(**self._request("chat"), stream=self._streamed)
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
            async with self._client.responses.stream(**request) as stream:
                answer = [event async for event in stream][-1].response
        else:
            answer = await self._client.responses.create(**request)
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
            async with self._client.messages.stream(**self._request("anthropic")) as stream:
                answer = await stream.get_final_message()
        else:
            answer = await self._client.messages.create(**self._request("anthropic"))
        text = "".join(block.text for block in answer.content if block.type == "text")
        return text, [Use(b.name, b.input, id=b.id) for b in answer.content if b.type == "tool_use"]

    async def _gemini(self):
        body, models = self._request("gemini"), self._client.models
        contents = [genai.types.Content.model_validate_json(json.dumps(item)) for item in body["contents"]]
        request = {"model": MODEL, "contents": contents, "config": {"tools": body["tools"]}}
        if self._streamed:
            chunks = [chunk async for chunk in await models.generate_content_stream(**request)]
        else:
            chunks = [await models.generate_content(**request)]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts or []]
        uses = [Use(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
        return "".join(part.text or "" for part in parts), uses


@asynccontextmanager
async def agent_on(sdk, client, *, streamed=False, run="job"):
    """With the SDK's default retries."""
    url = client.base(run)
    if sdk == "gemini":
        arguments = {"verify": _NO_ROOTS, "ssl": _NO_ROOTS}
        options = {"base_url": url, "client_args": {"verify": _NO_ROOTS}, "async_client_args": arguments}
        owner = genai.Client(api_key="key", http_options=options)
        made = owner.aio
    elif sdk == "anthropic":
        transport = anthropic.DefaultAsyncHttpxClient(verify=_NO_ROOTS)
        made = anthropic.AsyncAnthropic(base_url=url, api_key="key", http_client=transport)
    else:
        transport = openai.DefaultAsyncHttpxClient(verify=_NO_ROOTS)
        made = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key", http_client=transport)
    async with made:
        yield Agent(sdk, made, client.proxy.rig.clock, streamed)
