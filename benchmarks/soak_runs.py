"""The soak's runs. Each kind yields its calls without end, every one with the answer that it is to get."""

import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, cycle

from benchmarks.speed.agents import chat, find, message, opening, turn
from benchmarks.speed.content import WORDS, results, sentence
from benchmarks.speed.upstream import completion, search, tool_request
from benchmarks.speed.wire import Call

_TOTAL = re.compile(rb'"total_tokens": ?(\d+)')
_STREAM_USAGE = {"prompt_tokens": 700, "completion_tokens": 60, "total_tokens": 760}
_STREAM_OPTIONS = b'"stream":true,"stream_options":{"include_usage":true},'


@dataclass(frozen=True, slots=True)
class Exchange:
    call: Call
    answer: bytes
    status: int = 200
    streamed: bool = False

    @property
    def tokens(self) -> int:
        """What the provider bills for it."""
        return int(found[1]) if (found := _TOTAL.search(self.answer)) else 0


Kind = Callable[[str, random.Random], Iterator[Exchange]]


def _json(**members: object) -> bytes:
    return json.dumps(members).encode()


def _searched(run: str, words: list[str]) -> Exchange:
    call = find(run, words)
    return Exchange(call, search(call.target))


def _over_mcp(run: str, number: int, query: str) -> Exchange:
    asked = {"name": "search", "arguments": {"query": query}}
    result = {"content": [{"type": "text", "text": results(query).decode()}]}
    call = Call(run, "/tools/mcp", _json(jsonrpc="2.0", id=number, method="tools/call", params=asked))
    return Exchange(call, _json(jsonrpc="2.0", id=number, result=result))


def _conversation(run: str, rng: random.Random, query: Callable[[], str]) -> Iterator[Exchange]:
    messages = opening(rng)
    while True:
        asked = tool_request(topic := query())
        yield Exchange(chat(run, messages), completion(asked))
        messages.append(turn(asked, results(topic)))


def searching(run: str, rng: random.Random) -> Iterator[Exchange]:
    """Some answers are empty, and now and then a question is asked twice."""
    while True:
        words = rng.sample(WORDS, 5)
        for _ in range(2 if rng.random() < 0.1 else 1):
            yield _searched(run, words)


def paging(run: str, _: random.Random) -> Iterator[Exchange]:
    for page in count(1):
        yield Exchange(Call(run, f"/tools/v1/orders?page={page}"), results(f"{run} {page}"))


def polling(run: str, _: random.Random) -> Iterator[Exchange]:
    for done in count(0, 250):
        yield Exchange(Call(run, "/tools/v1/exports/7"), _json(status="running", rows_done=done))


def filing(run: str, rng: random.Random) -> Iterator[Exchange]:
    while True:
        yield Exchange(Call(run, "/tools/v1/notes", _json(text=sentence(rng, 12))), _json(ok=True), 201)


def recovering(run: str, rng: random.Random) -> Iterator[Exchange]:
    for exchange in searching(run, rng):
        if rng.random() < 0.15:
            yield Exchange(exchange.call, _json(error="The index is being rebuilt."), 503)
        yield exchange


def using_mcp(run: str, rng: random.Random) -> Iterator[Exchange]:
    return (_over_mcp(run, number, sentence(rng, 7)) for number in count())


def conversing(run: str, rng: random.Random) -> Iterator[Exchange]:
    return _conversation(run, rng, lambda: sentence(rng, 7))


def streaming(run: str, rng: random.Random) -> Iterator[Exchange]:
    messages = opening(rng)
    while True:
        parts = [f"{sentence(rng, 8)}. " for _ in range(6)]
        choices = [{"delta": {"content": part}} for part in parts] + [{"delta": {}, "finish_reason": "stop"}]
        events = [_json(id="chatcmpl-1", model="gpt-4o", choices=[{"index": 0, **one}]) for one in choices]
        events.append(_json(id="chatcmpl-1", model="gpt-4o", choices=[], usage=_STREAM_USAGE))
        body = b"".join(b"data: %b\n\n" % event for event in [*events, b"[DONE]"])
        yield Exchange(chat(run, messages, _STREAM_OPTIONS), body, streamed=True)
        messages += [message("assistant", "".join(parts)), message("user", sentence(rng, 20))]


def repeating(run: str, rng: random.Random) -> Iterator[Exchange]:
    query = find(run, rng.sample(WORDS, 5))
    return (Exchange(query, results(run)) for _ in count())


def cycling(run: str, _: random.Random) -> Iterator[Exchange]:
    for name in cycle(("orders", "invoices")):
        yield Exchange(Call(run, f"/tools/v1/{name}"), results(f"{run} {name}"))


def failing(run: str, _: random.Random) -> Iterator[Exchange]:
    call = Call(run, "/tools/v1/orders", _json(quantity="many"))
    return cycle([Exchange(call, _json(error="quantity must be an integer"), 422)])


def repeating_over_mcp(run: str, rng: random.Random) -> Iterator[Exchange]:
    query = sentence(rng, 7)
    return (_over_mcp(run, number, query) for number in count())


def repeating_in_a_conversation(run: str, rng: random.Random) -> Iterator[Exchange]:
    query = sentence(rng, 7)
    return _conversation(run, rng, lambda: query)


HEALTHY: list[Kind] = [searching, paging, polling, filing, recovering, using_mcp, conversing, streaming]
LOOPS: list[Kind] = [repeating, cycling, failing, repeating_over_mcp, repeating_in_a_conversation]
