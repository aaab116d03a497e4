"""Invented text and records, put together from ready parts so that new content costs a few microseconds."""

import hashlib
import json
import random
import struct
from collections.abc import Callable

_VOCABULARY = """
account address agreed analysis annual approved archive balance before billing branch budget carrier change
client contract costs customer damaged delayed delivery discount draft during early estimate export factory
forecast freight growth harbour import inspection invoice late ledger margin market meeting missing monthly
northern notice order outlet parcel partner payment pending policy price quarter receipt refund region renewal
report request return review revised route sample schedule season service shipment signed southern stock
storage summary supplier survey target terms transfer urgent vendor volume warehouse warranty weekly
"""
WORDS = _VOCABULARY.split()
_LINKS = ("the", "of", "for", "and", "with", "after", "in", "was")
_DRAWS = struct.Struct("16s7H")
_PHRASE_COUNT = 4096


def sentence(rng: random.Random, length: int) -> str:
    return " ".join(rng.choice(_LINKS if place % 3 == 2 else WORDS) for place in range(length))


_rng = random.Random(0)
_PHRASES = [sentence(_rng, 5) for _ in range(_PHRASE_COUNT)]


def _record(raw_id: bytes, *draws: int) -> str:
    key = raw_id.hex()
    title, first, second, third, fourth = (_PHRASES[draw % _PHRASE_COUNT] for draw in draws[:5])
    views, when = draws[5:]
    return (
        f'{{"id":"{key[:8]}-{key[8:12]}-4{key[13:16]}-a{key[17:20]}-{key[20:]}","title":"{title}",'
        f'"summary":"The {first} {second}. A {third} {fourth}.","score":0.{when % 9000 + 1000},'
        f'"views":{views},"updated_at":"2025-0{when % 9 + 1}-{when % 19 + 10}T11:{when % 49 + 10}:07Z"}}'
    )


def results(topic: str, count: int = 3) -> bytes:
    """A search's answer, about 1 KB for three records. They follow from the topic; the envelope is fresh."""
    draws = hashlib.shake_128(topic.encode()).digest(_DRAWS.size * count)
    records = ",".join(_record(*each) for each in _DRAWS.iter_unpack(draws))
    envelope = f'"request_id":"{random.getrandbits(128):032x}","took_ms":{random.randrange(5, 90)}'
    return f'{{{envelope},"count":{count},"results":[{records}]}}'.encode()


def _log_line(rng: random.Random) -> str:
    return f"2025-03-04T11:{rng.randrange(10, 60)}:07Z INFO {rng.getrandbits(64):016x} {rng.choice(_PHRASES)}"


def _tree(rng: random.Random, depth: int = 4) -> dict[str, object]:
    return {word: _tree(rng, depth - 1) if depth else rng.randrange(99) for word in rng.sample(WORDS, 2)}


# For each shape of JSON: its opening, what makes a member, what stands between two, and its end.
SHAPES: dict[str, tuple[str, Callable[[random.Random], str], str, str]] = {
    "records": ('{"results":[', lambda rng: _record(*_DRAWS.unpack(rng.randbytes(_DRAWS.size))), ",", "]}"),
    "numbers": ("[", lambda rng: f"{rng.random() * 100:.3f}", ",", "]"),
    "keys": ("{", lambda rng: f'"{rng.getrandbits(40):010x}":"{rng.choice(WORDS)}"', ",", "}"),
    "long-keys": ('{"error":{', lambda rng: f'"{" ".join(rng.choices(_PHRASES, k=600))}":1', ",", "}}"),
    "trees": ("[", lambda rng: json.dumps(_tree(rng)), ",", "]"),
    "log": ('{"stdout":"', _log_line, "\\n", '"}'),
}


def shaped(shape: str, size: int, rng: random.Random) -> bytes:
    """JSON of a little over `size` bytes."""
    start, make, between, end = SHAPES[shape]
    members = []
    while size > 0:
        members.append(make(rng))
        size -= len(members[-1]) + len(between)
    return f"{start}{between.join(members)}{end}".encode()
