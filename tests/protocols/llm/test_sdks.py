"""The official SDKs, with their stream accumulators, parse what Headway rewrote."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from google import genai

from headway_proxy.protocols.llm.base import STOPPED_LINE, Edits, Role, ToolResult
from tests.protocols.llm.wire import CALL, CALLING, FORMS, SSE, Script, dumps, pieces, relay, rendered

HELLO = [{"role": "user", "content": "Hello"}]
each_api = pytest.mark.parametrize("form", ["chat", "responses", "anthropic", "gemini"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
        content_type, body = self.server.answers.pop(0)
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Clients:
    """Each method gives the text, whether there were calls, and the API's word for the ending."""

    def __init__(self, server):
        url = f"http://127.0.0.1:{server.server_port}"
        self.server = server
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0)
        self.claude = anthropic.Anthropic(base_url=url, api_key="key", max_retries=0)
        self.google = genai.Client(api_key="key", http_options={"base_url": url})

    def ask(self, form, body, *, streamed):
        self.server.answers[:] = [(SSE if streamed else "application/json", body)]
        return getattr(self, form)(streamed)

    def chat(self, streamed):
        if streamed:
            with self.openai.chat.completions.stream(model="m", messages=HELLO) as stream:
                choice = stream.until_done().current_completion_snapshot.choices[0]
        else:
            choice = self.openai.chat.completions.create(model="m", messages=HELLO).choices[0]
        return choice.message.content or "", bool(choice.message.tool_calls), choice.finish_reason

    def responses(self, streamed):
        if streamed:
            with self.openai.responses.stream(model="m", input="Hello") as stream:
                events = list(stream)
                # The SDK has no final response for an incomplete one, whoever cut it off.
                is_complete = events[-1].type == "response.completed"
                response = stream.get_final_response() if is_complete else events[-1].response
            assert [event.sequence_number for event in events] == list(range(len(events)))
            for kind, field in (("delta", "delta"), ("done", "text")):
                said = [getattr(e, field) for e in events if e.type == f"response.output_text.{kind}"]
                assert "".join(said) == response.output_text
            done = [event.item.id for event in events if event.type == "response.output_item.done"]
            assert done == [item.id for item in response.output]
        else:
            response = self.openai.responses.create(model="m", input="Hello")
        return response.output_text, any(i.type == "function_call" for i in response.output), response.status

    def anthropic(self, streamed):
        if streamed:
            with self.claude.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
                message = stream.get_final_message()
        else:
            message = self.claude.messages.create(model="m", max_tokens=9, messages=HELLO)
        text = "".join(block.text for block in message.content if block.type == "text")
        return text, any(block.type == "tool_use" for block in message.content), message.stop_reason

    def gemini(self, streamed):
        models = self.google.models
        if streamed:
            chunks = list(models.generate_content_stream(model="m", contents="Hello"))
        else:
            chunks = [models.generate_content(model="m", contents="Hello")]
        text = "".join(chunk.text or "" for chunk in chunks)
        return (
            text,
            any(chunk.function_calls for chunk in chunks),
            chunks[-1].candidates[0].finish_reason.value,
        )


@pytest.fixture(scope="module")
def clients():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield Clients(server)
        server.shutdown()


@each_api
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "script",
    [
        CALLING,
        Script(),
        Script(arguments=CALLING.arguments),
        Script(("",)),
        Script(("So", " far"), stop="length"),
    ],
    ids=["text and call", "nothing", "only a call", "empty text", "cut off"],
)
def test_a_wrap_up_ends_cleanly(clients, form, streamed, script):
    whole, events = rendered(form, script)
    body = (
        relay(form, events, Edits(wrap_up=True))[1] if streamed else FORMS[form][0].wrapped_up(dumps(whole))
    )
    text = f"{STOPPED_LINE}\n\n{''.join(script.text)}".strip()
    stop = {"chat": "stop", "responses": "completed", "anthropic": "end_turn", "gemini": "STOP"}[form]
    assert clients.ask(form, body, streamed=streamed) == (text, False, stop)
    assert (b"sealed" in body) == (bool(script.thoughts) and form in ("responses", "anthropic"))


@each_api
@pytest.mark.parametrize("where", ["text", "thoughts"])
def test_a_degenerate_stream_ends_as_cut_off(clients, form, where):
    repeats = 200_000 if (form, where) == ("anthropic", "thoughts") else 2000
    events = rendered(form, Script(**{where: pieces("Thank you! " * repeats, repeats // 5)}))[1]
    completion, body = relay(form, events, Edits(end_degenerate=True))
    stop = {"chat": "length", "responses": "incomplete", "anthropic": "max_tokens", "gemini": "MAX_TOKENS"}[
        form
    ]
    assert clients.ask(form, body, streamed=True) == (completion.message.text, False, stop)

    completion, body = relay(form, events, Edits(end_degenerate=True, wrap_up=True))
    text, _, ending = clients.ask(form, body, streamed=True)
    assert text.strip() == f"{STOPPED_LINE}\n\n{completion.message.text}".strip()
    assert ending != stop


@each_api
def test_the_sdks_own_requests_are_recognised(clients, form):
    clients.ask(form, b"".join(rendered(form, CALLING)[1]), streamed=True)
    target, body = clients.server.requests[-1]
    path = target.partition("?")[0]
    (dialect,) = {dialect for dialect, _, _ in FORMS.values() if dialect.serves(path)}
    prompt = dialect.read_prompt(path, body)
    assert (dialect, prompt.model, len(prompt), prompt.message(0).text) == (FORMS[form][0], "m", 1, "Hello")


def test_gemini_automatic_calls_read_back_as_the_reply_and_the_plain_result(clients):
    def weather(city: str) -> str:
        return f"Rain in {city}"

    dialect = FORMS["gemini"][0]
    bodies = [dumps(rendered("gemini", script)[0]) for script in (CALLING, Script(("Wet.",)))]
    clients.server.answers[:] = [("application/json", body) for body in bodies]
    clients.google.models.generate_content(model="m", contents="Hello", config={"tools": [weather]})
    prompt = dialect.read_prompt(*clients.server.requests[-1])
    assert prompt.message(1) == dialect.read_completion(bodies[0]).message
    (result,) = prompt.message(2).results
    assert prompt.message(2).role is Role.USER
    assert result == ToolResult(result.id, "Rain in Zürich", CALL.name)
