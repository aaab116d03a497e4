"""Invented text and records, put together from ready parts so that new content costs a few microseconds."""

import hashlib
import random
import struct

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
