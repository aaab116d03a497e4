"""Healthy agents. Each is an endless generator that yields a call and is sent the answer."""

import itertools
import json
import random
import re
import uuid
from collections import deque
from collections.abc import Generator

from benchmarks.speed.content import WORDS, results, sentence
from benchmarks.speed.upstream import EMPTY_PERCENT, tool_request
from benchmarks.speed.wire import Call, Message

Agent = Generator[Call, Message, None]

CHAT = "/openai/deployments/gpt-4o/chat/completions"  # A form of the path that every peer serves.
REPEATS, REWORDINGS = 0.05, 0.03
LONG_HISTORY = (180_000, 220_000)

_PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
_TOOL = {"name": "search", "description": "Search the company's records.", "parameters": _PARAMETERS}
_OPENING = json.dumps({"model": "gpt-4o", "tools": [{"type": "function", "function": _TOOL}]})[:-1].encode()
_TOKEN = re.compile(rb'"content": ?"([^"]*)"')


def new_run() -> str:
    return uuid.uuid4().hex


def find(run: str, words: list[str]) -> Call:
    return Call(run, f"/tools/v1/find?limit=3&q={'+'.join(words)}")


def searcher(rng: random.Random, steps: int | None = None) -> Agent:
    """Runs of 10 to 90 searches unless `steps` is given. Some questions come back, a few in new words."""
    while True:
        run, recent, was_new = new_run(), deque[list[str]](maxlen=20), False
        for _ in range(steps or rng.randint(10, 90)):
            luck = rng.random() if was_new else 1
            was_new = luck >= REPEATS + REWORDINGS
            if was_new:
                recent.append(words := rng.sample(WORDS, 5))
            else:
                words = recent.popleft()[:: 1 if luck < REPEATS else -1]
            yield find(run, words)


def message(role: str, content: str, **more: str) -> bytes:
    return json.dumps({"role": role, "content": content, **more}).encode()


def opening(rng: random.Random) -> list[bytes]:
    return [message("system", sentence(rng, 80)), message("user", sentence(rng, 25))]


def chat(run: str, messages: list[bytes], options: bytes = b"") -> Call:
    return Call(run, CHAT, b'%b,%b"messages":[%b]}' % (_OPENING, options, b",".join(messages)))


def turn(asked: dict, result: bytes) -> bytes:
    """The model's request for a tool, and the tool's result."""
    answered = message("tool", result.decode(), tool_call_id=asked["tool_calls"][0]["id"])
    return b"%b,%b" % (json.dumps(asked).encode(), answered)


def _next_turn(rng: random.Random, asked: dict, records: int) -> bytes:
    is_empty = rng.randrange(100) < EMPTY_PERCENT
    return turn(asked, results(str(rng.random()), 0 if is_empty else records))


def asked_in(reply: Message) -> dict:
    return json.loads(reply.body)["choices"][0]["message"]


def short_talker(rng: random.Random) -> Agent:
    """Conversations that grow from 1 KB by a 1 KB result a turn, for 4 to 12 turns."""
    while True:
        run, messages = new_run(), opening(rng)
        for _ in range(rng.randint(4, 12)):
            reply = yield chat(run, messages)
            messages.append(_next_turn(rng, asked_in(reply), 3))


def long_talker(rng: random.Random) -> Agent:
    """One conversation that grows by a 2 KB result a turn, and drops its oldest turns when it is too long."""
    run, messages = new_run(), opening(rng)
    shortest, longest = LONG_HISTORY
    start = rng.randint(shortest, longest)
    while sum(map(len, messages)) < start:
        messages.append(_next_turn(rng, tool_request(sentence(rng, 7)), 6))
    while True:
        reply = yield (call := chat(run, messages))
        messages.append(_next_turn(rng, asked_in(reply), 6))
        while len(call.body) > longest and sum(map(len, messages)) > shortest:
            del messages[2]


def listener(rng: random.Random, user: str = "reader") -> Agent:
    """Conversations of five questions, whose answers are streamed."""
    options = b'"stream":true,"user":"%b",' % user.encode()
    for run in (new_run() for _ in itertools.count()):
        messages = opening(rng)
        for _ in range(5):
            reply = yield chat(run, messages, options)
            text = b"".join(_TOKEN.findall(reply.body)).decode()
            messages += [message("assistant", text), message("user", sentence(rng, 20))]
