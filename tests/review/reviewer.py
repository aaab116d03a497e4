"""A scripted Chat Completions server, and runs for it to be asked about."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.admin.desk import get
from tests.harness import PATIENCE, Answer, eventually

WHY = "It asks for the same thing in turn."
KEY = "reviewer-key-for-tests"
USAGE = {"prompt_tokens": 900, "completion_tokens": 100}
PRICES = {"judge-1": {"input": 1, "output": 10}}
COST = 0.0019


def saying(text, usage=USAGE):
    return {"choices": [{"message": {"role": "assistant", "content": text}}], "usage": usage}


def opinion(verdict, why=WHY):
    return saying(json.dumps({"verdict": verdict, "why": why}))


@dataclass
class Reply:
    body: object = b""  # One that is not bytes goes as JSON.
    status: int = 200  # With 0 it hangs up.
    headers: dict = field(default_factory=dict)


class Reviewer(ThreadingHTTPServer):
    """In threads, since `headway replay` blocks the test's own."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = ["stuck"]  # The last is repeated.
        self.asked, self.headers = [], []
        self.may_answer = threading.Event()
        self.may_answer.set()

    def settings(self, **review):
        return {"review": {"url": self.url, "model": "judge-1", "api_key": KEY, **review}, "prices": PRICES}

    def shown(self, question=0):
        return self.asked[question]["messages"][-1]["content"]

    def handle_error(self, *_):
        """A client that has timed out is gone."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = server.script[min(len(server.asked), len(server.script) - 1)]
        server.asked.append(body)
        server.headers.append(self.headers)
        server.may_answer.wait(PATIENCE)
        reply = opinion(reply) if isinstance(reply, str) else reply
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        if reply.status:
            data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            self.send_response(reply.status if self.path == "/v1/chat/completions" else 404)
            for name, value in {"Content-Length": len(data), **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def reviewing():
    with Reviewer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield server
        finally:
            server.may_answer.set()
            server.shutdown()


async def reviews_of(proxy, run="job"):
    return (await get(proxy, f"runs/{run}"))["reviews"]


async def answered(proxy):
    async def is_settled():
        reviews = await reviews_of(proxy)
        return reviews["questions"] == len(reviews["latest"])

    await eventually(is_settled)


async def archive(*proxies, calls=60, start=0, waits=True, **options):
    """A batch that the rules would never halt, through each proxy in turn, up to any halt."""
    seen = []
    for number in range(start, start + calls):
        proxy = proxies[number % len(proxies)]
        seen.append(
            await proxy.call("/archive", Answer({"ok": True}), json={"name": word(number)}, **options)
        )
        if waits:
            await answered(proxy)
        if seen[-1]["Scope"]:
            break
    return seen


def word(number):
    return "".join(chr(ord("g") + int(digit)) for digit in f"{number:04}")


def step(tool, args, result, **more):
    return {"tool": tool, "args": args, "result": result, **more}


def drafts(calls):
    """It has the shape of draining a queue, so the rules never halt it."""
    made = (
        step("delete_draft", {"id": n // 2}, "Deleted.")
        if n % 2
        else step("create_draft", {"title": "Report"}, f"Draft {word(n)} of {word(n + 5000)} is ready")
        for n in range(calls)
    )
    return list(made)


def pings(calls):
    return [step("archive", {"name": word(n)}, "ok") for n in range(calls)]


def counter(calls):
    """Only the slow detector halts it."""
    answer = "Twelve lamps are in Leeds and none is in Hull. [{} tokens used]"
    return [step("stock", {"part": "lamp"}, answer.format(1000 + 37 * n + n * n % 7)) for n in range(calls)]


def reading(calls):
    return [
        step("read", {"page": word(n)}, f"Ask {word(n + 1000)} about it.\nSee {word(n + 2000)}.")
        for n in range(calls)
    ]
