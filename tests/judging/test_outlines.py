"""Large JSON is parsed only in outline. It must be classified as it would be if all of it were parsed."""

import json
import random

import pytest
from msgspec.structs import replace

from headway_detectors.calls import Call, Result
from headway_detectors.classify import NO_RULES, classify, payload

HOLDERS = ["error", "errors", "data", "result", "results", "items", "content", "detail", "warnings", "failed"]
KEYS = [*HOLDERS, "message", "status", "code", "ok", "succeeded", "type", "id", "done", "isError", "name"]
SCALARS = [
    True,
    False,
    None,
    0,
    3,
    404,
    503,
    "",
    "ok",
    "failed",
    "running",
    "invalid token",
    "partial results",
]
MEMBERS = [
    {"error": "Rate limit exceeded", "status": 429},
    {"index": {"status": 400, "error": {"type": "bad field"}}},
    {"type": "text", "text": "Error: not found"},
    {"message": "invalid token"},
    {"id": 1},
    "shard unavailable",
    7,
]


def fields(draw):
    return {key: draw.choice(SCALARS) for key in draw.sample(KEYS, draw.randrange(3))}


def large_value(draw, depth=0):
    if draw.random() < 0.85 / (depth + 1):
        return fields(draw) | {draw.choice(HOLDERS): large_value(draw, depth + 1)}
    member, count = draw.choice(MEMBERS), draw.choice([3, 30, 60, 250, 1200])
    if isinstance(member, dict) and count < 250:
        member = member | {draw.choice(["detail", "_stack"]): {"frames": ["frame"] * (6000 // count)}}
    if draw.random() < 0.2:
        return {f"key{n}": member for n in range(count)} | (fields(draw) if count < 1200 else {})
    return [member] * count


def classified(call, result, monkeypatch, large):
    monkeypatch.setattr(payload, "LARGE", large)
    found = classify(call, result, payload.read_payload(result, whole=False), NO_RULES, 0)
    return found if found.failed else replace(found, summary="")  # Too many members are not counted.


@pytest.mark.parametrize("seed", range(4))
def test_an_outline_is_classified_as_the_whole_is(seed, monkeypatch):
    draw, large = random.Random(seed), payload.LARGE
    monkeypatch.setattr(payload, "MOST_ROWS", 600)  # So that too many members are quick to make.
    for _ in range(150):
        body = json.dumps(large_value(draw)) + " " * large
        call = Call(draw.choice(["get_stock", "create_stock", "stock"]))
        result = Result(
            body, status=draw.choice([200, 200, 400, 500]), is_error=draw.choice([None, None, True])
        )
        in_outline = classified(call, result, monkeypatch, large)
        assert in_outline == classified(call, result, monkeypatch, 2 * len(body)), (call.tool, body[:300])
