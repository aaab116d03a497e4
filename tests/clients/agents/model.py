"""A model that follows a script in any of the four APIs, whatever it is told on the way."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from uuid import uuid4

from aiohttp import web

from tests.clients.frameworks import wire_formats as openai
from tests.clients.frameworks.wire_formats import Move

FINISHED = "The job is finished."
_APIS = {"/chat/completions": "chat", "/responses": "responses", "/messages": "anthropic"}


@dataclass(frozen=True)
class Think:
    """In a script: the model takes this long over its next move."""

    seconds: float


@dataclass(frozen=True)
class Asked:
    api: str
    body: dict

    @property
    def history(self):
        return self.body[{"responses": "input", "gemini": "contents"}.get(self.api, "messages")]

    @property
    def may_act(self):
        """Not in a wrap-up, where a provider would see to it, nor in a client's request for a title."""
        mode = self.body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
        is_off = mode == "NONE" or self.body.get("tool_choice") in ("none", {"type": "none"})
        return bool(self.body.get("tools") or self.body.get("stop")) and not is_off

    @property
    def result(self):
        """The latest call's result, and whether it is flagged as an error."""
        for item in reversed(self.history):
            for part in reversed([item, *_parts(item)]):
                if response := part.get("functionResponse", {}).get("response"):
                    return response.get("output") or response.get("error"), "error" in response
                if part.get("type") in ("function_call_output", "tool_result") or part.get("role") == "tool":
                    return _text(part.get("output") or part.get("content")), bool(part.get("is_error"))
        return _text(self.history[-1].get("content")), False  # The client gives results as a user's message.


def _parts(item):
    parts = item.get("content") or item.get("parts")
    return parts if isinstance(parts, list) else []


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())


@dataclass
class Model:
    """`script` is a generator of moves, and is sent the result of each."""

    script: object
    url: str = ""
    home: object = None  # The folder of the agent that it serves.
    steps: list = field(default_factory=list)  # In the replay format.
    paths: list = field(default_factory=list)
    strays: list = field(default_factory=list)  # Where a client that has us as its proxy tried to go.
    faults: list = field(default_factory=list)  # What the script raised.
    told_at: int = 0  # The calls made before the first note, if there was one.
    _open: tuple | None = None  # The move that awaits its result, and when it was made.

    @property
    def calls(self):
        """With one whose result was refused on its way here."""
        return len(self.steps) + (self._open is not None)

    async def handle(self, request):
        if request.method == "CONNECT" or not request.raw_path.startswith("/"):
            self.strays.append(request.raw_path)
            return web.Response(status=403)
        self.paths.append(request.path)
        api = (
            "gemini"
            if request.path.endswith("enerateContent")
            else _APIS.get(request.path.removeprefix("/v1"))
        )
        if api is None or request.method != "POST" or not request.path.startswith("/v1"):
            return web.Response(status=426 if "Upgrade" in request.headers else 404)
        raw = await request.content.read()
        asked = Asked(api, json.loads(raw))
        if asked.may_act and b"[Headway]" in raw and not self.told_at:
            self.told_at = len(self.steps) + 1
        move = await self.move(asked)
        is_streamed = asked.body.get("stream") or "stream" in request.path
        whole, events = _WRITERS[api](move, asked.body.get("model", "gemini-2.5-flash"))
        if is_streamed:
            return web.Response(text="".join(events), content_type="text/event-stream")
        return web.json_response(whole)

    async def move(self, asked):
        if not (asked.body.get("tools") or asked.body.get("stop")):
            return Move("{}" if "responseMimeType" in asked.body.get("generationConfig", ()) else "A title")
        result = self._close_step(asked)
        if not asked.may_act:
            return Move("I could not finish.")
        try:
            move = self.script.send(result)
            if isinstance(move, Think):
                await asyncio.sleep(move.seconds)
                move = next(self.script)
        except StopIteration:
            return Move(FINISHED)
        except Exception as error:
            self.faults.append((error, result))
            return Move("The script failed.")
        if FINISHED not in repr(move):  # Some clients take the last word as a call.
            self._open = move, time.time()
        return move

    def _close_step(self, asked):
        if self._open is None:
            return None
        (move, at), self._open = self._open, None
        result, is_error = asked.result
        step = {"tool": move.tool or "reply", "args": move.arguments or move.text, "result": result}
        self.steps.append(step | {"is_error": is_error, "at": at, "duration": round(time.time() - at, 3)})
        return result


@dataclass
class ModelWithHelpers(Model):
    """The script is the parent's. Every other conversation makes the same move for ever."""

    task: str = ""
    helper_move: Move | None = None
    helper_moves: int = 0

    async def move(self, asked):
        if self.task in json.dumps(asked.history[0]):
            return await super().move(asked)
        if not asked.may_act:
            return Move("I could not finish.")
        self.helper_moves += 1
        return self.helper_move


def _chat(move, model):
    whole = openai.chat_completion(move, model, uuid4().int % 10**24)
    return whole, openai.chat_stream(whole, with_usage=True)


def _responses(move, model):
    whole = openai.response(move, model, uuid4().int % 10**24)
    return whole, openai.response_stream(whole)


def _anthropic(move, model):
    if move.tool:
        start = {"type": "tool_use", "id": f"toolu_{uuid4().hex[:24]}", "name": move.tool, "input": {}}
        block = start | {"input": move.arguments}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(move.arguments)}
    else:
        start, block = {"type": "text", "text": ""}, {"type": "text", "text": move.text}
        delta = {"type": "text_delta", "text": move.text}
    usage = {"input_tokens": 90, "output_tokens": 10}
    head = {
        "id": f"msg_{uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "usage": usage,
    }
    stop = {"stop_reason": "tool_use" if move.tool else "end_turn", "stop_sequence": None}
    events = {
        "message_start": {"message": head | {"content": []}},
        "content_block_start": {"index": 0, "content_block": start},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": stop, "usage": usage},
        "message_stop": {},
    }
    stream = [f"event: {name}\ndata: {json.dumps({'type': name} | it)}\n\n" for name, it in events.items()]
    return head | stop | {"content": [block]}, stream


def _gemini(move, model):
    part = {"functionCall": {"name": move.tool, "args": move.arguments}} if move.tool else {"text": move.text}
    whole = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 90, "candidatesTokenCount": 10, "totalTokenCount": 100},
        "modelVersion": model,
    }
    return whole, [f"data: {json.dumps(whole)}\n\n"]


_WRITERS = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}


@asynccontextmanager
async def serving(model):
    runner = web.ServerRunner(web.Server(model.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        model.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield model
    finally:
        await runner.cleanup()
