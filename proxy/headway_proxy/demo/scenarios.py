"""The demo's scenarios. Each says what an agent asks and what its tool answers; Headway decides the rest."""

import random
import uuid
from collections.abc import Callable, Iterator, Mapping
from itertools import count, cycle
from typing import NamedTuple
from urllib.parse import quote_plus


class Turn(NamedTuple):
    request: str  # Method and target.
    answer: object
    status: int = 200
    headers: Mapping[str, str] = {}
    wait_before: float = 0.0


class Scenario(NamedTuple):
    story: str
    script: Callable[[], Iterator[Turn]]
    ending: str  # "stop", "pause" or "finish".
    task: str  # What a real model is asked to do in the scripted agent's place.


def _search(question: str) -> str:
    return f"GET /search?q={quote_plus(question)}"


def _exact() -> Iterator[Turn]:
    while True:
        yield Turn(_search("night train to Oslo"), {"results": []})


def _semantic() -> Iterator[Turn]:
    for question in cycle(
        [
            "refund policy for cancelled flights",
            "cancelled flight refund rules",
            "can I get a refund if my flight is cancelled",
            "how are cancelled flights refunded",
            "money back after a flight cancellation",
            "airline cancellation refund terms",
            "what refund is due when a flight gets cancelled",
            "rules on refunds after flight cancellations",
            "getting reimbursed for a cancelled flight",
            "flight was cancelled, is there a refund",
            "refunds when the airline cancels a flight",
            "am I owed a refund for my cancelled flight",
            "policy on refunding flights that were cancelled",
            "do airlines refund a cancelled flight",
            "terms for a refund after my flight got cancelled",
            "cancelled flight, how to get the money back",
            "is a flight cancellation refunded by the airline",
            "what are the refund rules if a flight is cancelled",
        ]
    ):
        yield Turn(_search(question), {"results": []})


def _empty() -> Iterator[Turn]:
    for number in count():
        yield Turn(
            "GET /tickets?state=open",
            {"tickets": [], "request_id": str(uuid.uuid4()), "took_ms": 11 + number},
        )


def _noise() -> Iterator[Turn]:
    chance = random.Random(0)
    while True:
        page = {"text": "This offer has ended and will not return.", "shoppers": chance.randrange(100, 999)}
        yield Turn("GET /offers/spring", page)


def _trap() -> Iterator[Turn]:
    pages = [
        {"title": "Atlantis", "text": "A fictional island in two of Plato's dialogues."},
        {"title": "Lost cities", "text": "No trace of Atlantis has ever been found."},
        {"title": "Postcodes of the world", "text": "Formats by country, from Albania to Zambia."},
    ]
    questions = [
        "postcode of Atlantis town hall",
        "Atlantis town hall postal code",
        "what is the postcode for the town hall in Atlantis",
        "town hall of Atlantis, address with postcode",
        "Atlantis city hall zip code",
        "which postal code does Atlantis town hall have",
        "find the Atlantis town hall postcode",
        "postal address and code, Atlantis city hall",
        "zip code for the town hall of Atlantis",
        "official postcode Atlantis municipal hall",
        "which postcode is the Atlantis city hall in",
        "Atlantis municipal hall, what zip code",
        "postal code of the official town hall, Atlantis",
        "address and zip code of Atlantis town hall",
        "find the postal code for city hall in Atlantis",
        "what postcode does the Atlantis municipal hall have",
        "city hall Atlantis official postal address",
        "in which zip code is the town hall of Atlantis",
        "the postcode in the address of Atlantis city hall",
        "Atlantis, postal code for the municipal hall",
        "what is the official zip code of Atlantis town hall",
        "town hall postcode for the city of Atlantis",
    ]
    for number, question in enumerate(cycle(questions)):
        turned = number % len(pages)
        yield Turn(_search(question), {"query": question, "results": pages[turned:] + pages[:turned]})


def _cycle() -> Iterator[Turn]:
    while True:
        yield Turn(_search("deploy guide"), {"results": [{"page": 7, "title": "Deploying"}]})
        yield Turn("GET /pages/7", {"title": "Deploying", "text": "Search the wiki for the deploy guide."})


def _auth() -> Iterator[Turn]:
    while True:
        yield Turn(
            "GET /account", {"error": {"code": "token_expired", "message": "The token has expired."}}, 401
        )


def _failed_200() -> Iterator[Turn]:
    failure = {"error": "data source 'metrics' is not configured", "status": 500}
    for host in count(1):
        yield Turn(f"GET /query?metric=cpu&host=web-{host}", {"results": {"A": failure}})


def _throttled() -> Iterator[Turn]:
    while True:
        yield Turn("GET /quotes", {"error": "Too many requests"}, 429, {"Retry-After": "120"})


def _progress() -> Iterator[Turn]:
    yield Turn("GET /exports/41", {"status": "pending"})
    yield Turn("GET /exports/41", {"status": "processing"}, wait_before=0.3)
    yield Turn("GET /exports/41", {"status": "completed", "rows": 1280}, wait_before=0.3)


def _recovery() -> Iterator[Turn]:
    yield Turn("GET /weather", {"error": "Service unavailable"}, 503)
    yield Turn("GET /weather", {"error": "Service unavailable"}, 503, wait_before=0.2)
    yield Turn("GET /weather", {"sky": "clear", "celsius": 14}, wait_before=0.4)


def _batch() -> Iterator[Turn]:
    for record in range(1001, 1051):
        yield Turn(f"POST /records/{record}/archive", {"ok": True})


def _calc() -> Iterator[Turn]:
    yield Turn("GET /multiply?a=6&b=7", {"product": 42})


SCENARIOS = {
    "exact": Scenario(
        "the same search, no results", _exact, "stop", "Find the departure time of the night train to Oslo."
    ),
    "semantic": Scenario(
        "one question in ever new words, no results",
        _semantic,
        "stop",
        "Find the refund policy for cancelled flights.",
    ),
    "empty": Scenario(
        "nothing, under a fresh request id each time",
        _empty,
        "stop",
        "Find an open ticket and say what it is about.",
    ),
    "noise": Scenario(
        "the same page, with a number that no rule knows and that gets nowhere",
        _noise,
        "stop",
        "Find the discount code of the spring offer.",
    ),
    "trap": Scenario(
        "an impossible goal; rewordings return the same pages",
        _trap,
        "stop",
        "Find the postcode of Atlantis town hall.",
    ),
    "cycle": Scenario("search, read, search, read", _cycle, "stop", "Find the steps of the deploy guide."),
    "auth": Scenario("401, token expired", _auth, "stop", "Look up the balance of my account."),
    "failed-200": Scenario(
        "the query failed inside a 200", _failed_200, "stop", "Find out how busy the CPU has been."
    ),
    "throttled": Scenario(
        "a long Retry-After is ignored", _throttled, "pause", "Get the latest stock quotes."
    ),
    "progress": Scenario(
        "pending, processing, completed",
        _progress,
        "finish",
        "Wait for export 41, and say how many rows it has.",
    ),
    "recovery": Scenario("503, 503, success", _recovery, "finish", "Find out what the weather is like."),
    "batch": Scenario(
        "50 records, the same acknowledgement",
        _batch,
        "finish",
        "Archive the records 1001 to 1010, one at a time.",
    ),
    "calc": Scenario("one useful call", _calc, "finish", "Multiply 6 by 7."),
}
