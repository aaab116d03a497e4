"""Adversarial inputs of any size, and the places in a call where each can arrive."""

import importlib
import json
import pkgutil
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import headway_detectors
import headway_proxy
from benchmarks import fuzz_targets as parse
from headway_detectors.calls import Call, Result
from tests.engine.llm import histories
from tests.protocols.llm import wire
from tests.protocols.mcp import wire as mcp_wire

_parser: Any = importlib.import_module("re._parser")
_ALPHABET = "a1A _-.\n\"'/:=<{["
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_NO_PARSERS = (".cli", ".config", ".forward", ".launch", ".demo", ".serving", ".outputs.spans", ".__main__")
_WHOLE, _IN_SMALL_CHUNKS = 192, 64


class Pump(NamedTuple):
    """`unit` over and over, after `head`."""

    unit: str
    head: str = ""
    tail: str = "!"

    def __call__(self, size: int) -> str:
        return self.head + self.unit * (size // len(self.unit)) + self.tail


RUNS = [
    Pump(unit)
    for unit in (
        *("1", "a1f", "a", "aB", "1.", "1 ", "a-", "a/", '"', "'a", "\\", "[", "{", "(", '{"a":', " ", "\n"),
        *(
            "\r",
            "a\n",
            "<",
            "<a>",
            "<a ",
            "<!--",
            "<script>",
            "&",
            "a=1&",
            "%",
            "#",
            "a,",
            "é",
            "文",
            "\x1b[",
            "error: ",
        ),
    )
]


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


def _stream_option(form: str, edits: int) -> int:
    return parse.stream_option(list(wire.FORMS).index(form), edits)


def _in_small_chunks(form: str) -> int:
    return _stream_option(form, 0) - 6 * 3 * len(wire.FORMS)


CARRIERS: dict[str, Callable[[str], object]] = {
    "result": lambda text: parse.payloads(1, text.encode() + b"."),
    "failure": lambda text: parse.payloads(25, text.encode() + b"."),
    "page": lambda text: parse.payloads(26, b"<html><body>" + text.encode()),
    "error field": lambda text: parse.payloads(0, _json({"error": text, "status": text[:9], text: 1})),
    "data field": lambda text: parse.payloads(0, _json({"output": text, "status": text})),
    "arguments": lambda text: parse.observe(
        Call("run", {"command": text, "offset": text}), Result(b"Saved.")
    ),
    "masks": lambda text: parse.masking(0, text.encode()),
    "address": lambda text: parse.requests(0, "api/{0}?{0}".format(text.replace("\n", " ")).encode()),
    "header": lambda text: parse.requests(
        0, "api\nX-A: {0}\nbaggage: {0}\nAuthorization: {0}\n\n\n".format(text.replace("\n", " ")).encode()
    ),
    "graphql": lambda text: parse.requests(1, b"api\n\n\n\n" + _json({"query": text})),
    "events": lambda text: parse.events(_IN_SMALL_CHUNKS, text.encode()),
    "mcp": lambda text: parse.mcp(0, _json(mcp_wire.text(text, isError=True))),
    "model text": lambda text: parse.streams(
        _stream_option("chat", 2), b"".join(wire.rendered("chat", wire.Script(wire.pieces(text, 400)))[1])
    ),
    "json array": lambda text: parse.streams(_in_small_chunks("gemini-array"), b"[{" + text.encode()),
    "json lines": lambda text: parse.streams(_in_small_chunks("ollama"), b"{" + text.encode()),
    "other call": lambda text: parse.other_calls(
        0, f"/v1/{text}\n".encode() + _json({"model": text[:99], "a": text})
    ),
    "long line": lambda text: parse.long_lines(_IN_SMALL_CHUNKS, b'{"params":{"a":' + text.encode()),
    "review": lambda text: parse.reviews(1, _json({"verdict": "fine", "why": text})),
    "prompt": lambda text: parse.prompts(2, _json(histories.body_of("anthropic", [text]))),
}


def _crowd(
    feed: Callable[[bytes], object], build: Callable[[int], bytes]
) -> Callable[[int], Callable[[], object]]:
    def prepare(size: int) -> Callable[[], object]:
        data = build(size)
        return lambda: feed(data)

    return prepare


def crowds() -> Iterator[tuple[str, Callable[[int], Callable[[], object]]]]:
    """Many tiny parts, and deep nesting. Each builds, untimed, a job of about the size asked for."""

    def to(target: Callable[[int, bytes], object], option: int) -> Callable[[bytes], object]:
        return lambda data: target(option, data)

    def rest(kind: str, body: Callable[[int], bytes]) -> Callable[[int], bytes]:
        return lambda size: f"api\nContent-Type: {kind}\n\n\n".encode() + body(size)

    values: dict[str, Callable[[int], bytes]] = {
        "many keys": lambda size: _json({f"k{n}": n for n in range(size // 12)}),
        "many rows": lambda size: _json([{"id": n, "error": "a"} for n in range(size // 24)]),
        "many errors": lambda size: _json({"errors": [{"message": "a"}] * (size // 16)}),
        "deep lists": lambda size: b"[" * (size // 2) + b"]" * (size // 2),
        "many nests": lambda size: (
            b"[" + (b'{"a":' * 200 + b"1" + b"}" * 200 + b",") * (size // 1200) + b"1]"
        ),
        "long key over many": lambda size: _json(
            {"k" * (size // 2): {f"k{n}": n for n in range(size // 24)}}
        ),
    }
    for name, value in values.items():
        yield f"{name} in a result", _crowd(to(parse.payloads, 0), value)
        yield f"{name} in a request", _crowd(to(parse.requests, 1), rest("application/json", value))
        yield f"{name} in a replay file", _crowd(to(parse.replay_files, 0), value)
        yield f"{name} in a long line", _crowd(to(parse.long_lines, _WHOLE), value)
        yield f"{name} in a session log", _crowd(to(parse.session_logs, 0), value)
        yield f"{name} in a step", _crowd(to(parse.agent_bodies, 0), value)
    form = rest("application/x-www-form-urlencoded", lambda size: b"a=123456&" * (size // 9))
    yield "one form field many times", _crowd(to(parse.requests, 1), form)
    yield "many events", _crowd(to(parse.events, _WHOLE), lambda size: b"data: a\n\n" * (size // 9))
    yield (
        "many MCP events",
        _crowd(to(parse.mcp, 1), lambda size: mcp_wire.event({"method": "a"}) * (size // 40)),
    )
    frame = parse.PACKED[3]
    yield "many zstd frames", _crowd(to(parse.encodings, 193), lambda size: frame * (size // len(frame)))
    for number, name in enumerate(wire.FORMS):

        def stream(size: int, form: str = name) -> bytes:
            parts = ("ab",) * (size // 300)
            return b"".join(
                wire.rendered(form, wire.Script(tuple(map(str, range(len(parts)))), (), parts))[1]
            )

        for edits in range(3):
            yield (
                f"many {name} deltas, edits {edits}",
                _crowd(to(parse.streams, parse.stream_option(number, edits)), stream),
            )
    delta = b'contentBlockDelta {"delta": {"text": "%d"}}\n'
    yield (
        "many Bedrock frames in a wrap-up",
        _crowd(to(parse.bedrock_streams, 197), lambda size: b"".join(delta % n for n in range(size // 150))),
    )
    for number, api in enumerate(histories.APIS):

        def turns(size: int, api: str = api) -> bytes:
            return _json(histories.body_of(api, histories.loop(size // 300)))

        def calls(size: int, api: str = api) -> bytes:
            return _json(
                histories.body_of(api, ["a", histories.Said(uses=(histories.Use(),) * (size // 300))])
            )

        yield f"many {api} turns", _crowd(to(parse.prompts, number), turns)
        yield f"many {api} calls", _crowd(to(parse.prompts, number), calls)


def patterns() -> Iterator[tuple[str, re.Pattern[Any]]]:
    """Every expression that a module on the traffic's path keeps in a constant."""
    seen = set()
    for package in (headway_detectors, headway_proxy):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not any(part in module.name for part in _NO_PARSERS):
                for name, value in vars(importlib.import_module(module.name)).items():
                    if isinstance(value, re.Pattern) and value not in seen:
                        seen.add(value)
                        yield f"{module.name.partition('.')[2]}.{name}", value


def near_matches(pattern: re.Pattern[Any]) -> list[Pump]:
    """For each unbounded repetition: what leads to it and then its body for ever, and both for ever."""
    pumps: list[Pump] = []

    def spell(nodes: Any, lead: str) -> str:
        text = ""
        for code, value in nodes:
            kind = str(code)
            if kind.endswith("REPEAT"):
                least, most, inner = value
                unit = spell(inner, lead + text)
                if most > 1000 and unit:
                    pumps.extend([Pump(unit, lead + text), Pump(lead + text + unit)])
                text += unit * least
            elif kind == "BRANCH":
                text += next(iter([spell(branch, lead + text) for branch in value[1]]))
            elif kind in ("SUBPATTERN", "ATOMIC_GROUP"):
                text += spell(value[-1] if kind == "SUBPATTERN" else value, lead + text)
            elif kind.startswith("ASSERT"):
                inner = spell(value[1], lead + text)
                text += inner if kind == "ASSERT" and value[0] < 0 else ""
            else:
                text += _one_of(kind, value)
        return text

    if whole := spell(_parser.parse(pattern.pattern, pattern.flags), ""):
        pumps.append(Pump(whole[:-1] or whole))
    return list(dict.fromkeys(pumps))


def _one_of(kind: str, value: Any) -> str:
    """A character that a node of an expression accepts."""
    if kind == "LITERAL":
        return chr(value)
    if kind == "RANGE":
        return chr(value[0])
    if kind == "CATEGORY":
        accepted = _CATEGORIES[str(value).rpartition("_")[2]]
        return next(one for one in _ALPHABET if bool(re.match(accepted, one)) != ("NOT" in str(value)))
    if kind == "IN" and str(value[0][0]) != "NEGATE":
        return _one_of(str(value[0][0]), value[0][1])
    return "a" if kind in ("IN", "ANY", "NOT_LITERAL") else ""
