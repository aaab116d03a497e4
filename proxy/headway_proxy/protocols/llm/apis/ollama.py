"""Ollama's own API: chat, and generate, which has no history and so is only counted."""

import re

from msgspec import Raw

from headway_proxy.protocols.base import StreamReader
from headway_proxy.protocols.event_streams import Event, LineSplitter
from headway_proxy.protocols.llm.apis.openai import MISTRAL_FAMILY, ROLES
from headway_proxy.protocols.llm.base import (
    Completion,
    Edits,
    Ending,
    Message,
    Role,
    ToolCall,
    ToolResult,
    UnreadableError,
    Usage,
)
from headway_proxy.protocols.llm.completions import CompletionStream, media_type, opened, whole_completion
from headway_proxy.protocols.llm.dialect import Dialect
from headway_proxy.protocols.llm.parsing import (
    NULL,
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    attachment,
    decoded,
    encoded,
    extended,
    items,
    members,
    parsed_arguments,
    starts_with,
    without,
)
from headway_proxy.protocols.llm.prompts import SILENCE, Prompt, require_roles
from headway_proxy.protocols.messages import Reply, Request
from headway_proxy.protocols.refusals import as_plain_json

# Web apps have an `/api/chat` too, and may send it a model and messages. They add members of their own.
_OWN_MEMBERS = frozenset({"stream", "options", "keep_alive", "think", "format", "tools", "raw", "context"})
_PLAIN_MEMBERS = frozenset({"model", "messages", "prompt", "system", "suffix", "template", "images"})


class OllamaChat(Dialect):
    name = "ollama-chat"
    route = re.compile(r"/api/chat$")
    side_calls = (("GET", r"/api/(?:tags|ps|version)"), ("POST", r"/api/(?:show|embed|embeddings)"))
    has_common_side_calls = True
    embeddings_route = r"/embed(?:dings)?"
    usage_members = ("prompt_eval_count", "eval_count", "prompt_eval_cached_count")
    runtime_paths = ("/api/chat", "/api/generate", "/api/embed", "/api/embeddings")

    def is_meant_by(self, request: Request) -> bool:
        return "ollama" in request.headers.get("User-Agent", "").lower()

    def refusal(self, problem: Reply) -> Reply:
        """Its clients show `error` as it is, and the Go client needs a string there."""
        error = decoded(problem.body)["error"]
        return as_plain_json(problem, {"error": error["message"], **without(error, "message")})

    def usage_in(self, answer: Object) -> Usage | None:
        return ollama_usage(answer)

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return OllamaChatPrompt(body)

    def read_stream(self, content_type: str, edits: Edits, limit: int) -> StreamReader[Completion] | None:
        is_stream = media_type(content_type) in ("application/x-ndjson", "application/json")
        return OllamaStream(edits, limit) if is_stream else None

    def _is_answer(self, answer: Object) -> bool:
        return isinstance(answer.get("done"), bool)

    def _completion(self, answer: Object) -> Completion:
        return whole_completion(
            _read_reply(_reply_in(answer)),
            _stated_ending(answer),
            model=answer.get("model"),
            usage=ollama_usage(answer),
            error=answer.get("error"),
        )

    def _wrapped_up(self, answer: Object) -> Object:
        return _saying(answer, opened(as_text(_reply_in(answer).get("content"))))


class OllamaGenerate(OllamaChat):
    name = "ollama-generate"
    route = re.compile(r"/api/generate$")

    def read_prompt(self, path: str, body: bytes) -> Prompt:
        return OllamaGeneratePrompt(body)


class OllamaChatPrompt(Prompt):
    """Ids are not read, since the Python client drops them. Calls and results pair by name and order."""

    history_field = "messages"

    def __init__(self, body: bytes) -> None:
        request = members(body)
        self.model = as_text(decoded(request.get("model", NULL)))
        if not self.model or (_OWN_MEMBERS.isdisjoint(request) and not _PLAIN_MEMBERS.issuperset(request)):
            raise UnreadableError("the body names no model, or is another API's")
        super().__init__(body, self._history_in(request))
        self.has_tools = bool(items(request.get("tools")))
        self.needs_structure = bool(decoded(request.get("format", NULL)))
        self.is_streamed = decoded(request.get("stream", NULL)) is not False

    def _history_in(self, request: Object) -> list[Raw]:
        """A request without any only loads or unloads the model."""
        if history := items(request.get("messages")):
            require_roles(history)
        return history

    def _read(self, item: Object) -> Message:
        role = as_text(item.get("role")).lower()
        if role == "assistant":
            return _read_reply(item)
        images = [attachment(item["images"])] if item.get("images") else []
        text = "\n".join(filter(None, [as_text(item.get("content")), *images]))
        if role == "tool":
            return Message(Role.USER, results=(ToolResult("", text, as_text(item.get("tool_name"))),))
        return Message(ROLES[role], text) if role in ROLES else SILENCE

    def _noted(self, index: int, note: str) -> list[object]:
        item = self._history[index]
        if self.message(index).results and not MISTRAL_FAMILY.search(self.model):
            return [item, {"role": "user", "content": note}]
        message = members(item)
        content = message.get("content", NULL)
        return [
            message | {"content": extended(content, f"\n\n{note}") if starts_with(content, b'"') else note}
        ]

    def _switch_tools_off(self, request: Object) -> None:
        """It has no `tool_choice`, and takes a history of calls without their tools."""
        del request["tools"]


class OllamaGeneratePrompt(OllamaChatPrompt):
    def takes_note(self, index: int) -> bool:
        """The prompt may be a whole template, or code to complete."""
        return False

    def rewritten(self, edits: Edits) -> bytes:
        return self._body

    def _history_in(self, request: Object) -> list[Raw]:
        prompt, images = (bytes(request.get(name, NULL)) for name in ("prompt", "images"))
        return [Raw(b'{"role":"user","content":%b,"images":%b}' % (prompt, images))]


class OllamaStream(CompletionStream):
    """Each line is like a whole answer that holds one piece. A call comes whole."""

    _splitter_type = LineSplitter

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self._calls: list[ToolCall] = []
        self._latest: Object = {}

    def _data(self, event: Event) -> bytes:
        return event.raw.strip()

    def _read(self, event: Event, payload: Object) -> bytes:
        if error := payload.get("error"):
            self._fail(error)
            return event.raw
        self._latest, reply = payload, _reply_in(payload)
        self._model = self._model or as_text(payload.get("model"))
        self._hear_text(text := as_text(reply.get("content")))
        if "thinking" in reply:
            self._add_output(as_text(reply["thinking"]), self._reasoning_watch)
        if reply.get("tool_calls") and self._has_room_for(len(event.raw)):
            self._calls += _read_reply(reply).calls
        if payload.get("done"):
            self._stated, self._usage, self.answered = _stated_ending(payload), ollama_usage(payload), True
        if not self._edits.wrap_up:
            return event.raw
        return _line(_saying(payload, self._opening(text) if text or self.answered else ""))

    def _message(self) -> Message:
        return Message(Role.MODEL, self._text.decode(), tuple(self._calls))

    def _closing(self) -> bytes:
        last = {"model": self._model, "created_at": self._latest.get("created_at"), "done": True}
        last["eval_count"] = self._usage_so_far().output_tokens
        if self._edits.wrap_up:
            return _line(_saying(last, self._opening("")))
        last = last | {"response": ""} if "response" in self._latest else _saying(last, "")
        return _line(last | {"done_reason": "length"})


def ollama_usage(answer: Object) -> Usage | None:
    """A count of nothing is left out, as when a model is only loaded."""
    read, output = as_count(answer.get("prompt_eval_count")), as_count(answer.get("eval_count"))
    if not (read or output or answer.get("done_reason") in ("load", "unload")):
        return None
    return Usage(read, output, as_count(answer.get("prompt_eval_cached_count")))


def _reply_in(answer: Object) -> Object:
    if "response" in answer:
        return {"content": answer["response"], "thinking": answer.get("thinking")}
    return as_object(answer.get("message"))


def _read_reply(reply: Object) -> Message:
    functions = (as_object(call.get("function")) for call in as_objects(reply.get("tool_calls")))
    calls = (
        ToolCall("", as_text(one.get("name")), parsed_arguments(one.get("arguments"))) for one in functions
    )
    return Message(Role.MODEL, as_text(reply.get("content")), tuple(calls))


def _stated_ending(answer: Object) -> Ending:
    return Ending.CUT_OFF if answer.get("done_reason") == "length" else Ending.FINISHED


def _saying(answer: Object, text: str) -> Object:
    """With this text, no calls, and a plain stop if it is done."""
    reply = without(as_object(answer.get("message")), "tool_calls") | {"role": "assistant", "content": text}
    return answer | {"message": reply} | ({"done_reason": "stop"} if answer.get("done") else {})


def _line(payload: Object) -> bytes:
    return encoded(payload) + b"\n"
