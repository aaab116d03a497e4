"""Every release must open the spend accounts that the first one stored. Never regenerate the file.

It holds Redis's hashes and the local store's rows, in base64, for two quotas: $1 a day for all traffic and
1,000 tokens a month for each credential. One answer cost $0.50 and 130 tokens. The order `ticket-7` added
$0.25 to the day, and a call in flight has reserved the rest.
"""

import json
import sqlite3
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import pytest

from headway_proxy.stores.accounts import LEASE
from headway_proxy.stores.sqlite_file import path_in
from tests.admin.desk import ask, get
from tests.engine.llm.provider import provided
from tests.engine.llm.test_caps import DAILY, start, waiting
from tests.harness import bearer, rigged

STORED = json.loads(Path(__file__).with_name("accounts_format_1.json").read_text())
QUOTAS = [*DAILY, {"per": "month", "max_tokens": 1000, "each": "credential"}]
KEY = "sk-made-up-0123456789-wxyz"


@pytest.fixture(params=["local", "redis"])
async def provider(request, state_folder):
    is_local = request.param == "local"
    async with (
        rigged("local" if is_local else request.getfixturevalue("redis_url")) as rig,
        provided(rig) as made,
    ):
        rig.clock.now = STORED["now"]
        if is_local:
            await (await rig.start()).stop()
            with closing(sqlite3.connect(path_in(state_folder))) as file, file:
                for table, rows in STORED["local"].items():
                    values = [
                        [b64decode(one) if isinstance(one, str) else one for one in row] for row in rows
                    ]
                    file.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", values)
        else:
            for key, fields in STORED["redis"].items():
                mapping = {name: b64decode(value) for name, value in fields.items()}
                request.getfixturevalue("redis").hset(key, mapping=mapping)
        yield made


async def figures(proxy):
    quotas = (await get(proxy, "quotas"))["quotas"]
    return [(one["name"][-7:], one["cost"], one["cost_left"], one["tokens_left"]) for one in quotas]


async def test_they_are_listed_by_a_proxy_that_has_no_quotas(provider):
    assert await figures(await provider.rig.start()) == [
        ("day", 0.5, 0.75, None),
        ("...wxyz", 0.5, None, 870),
    ]


async def test_their_orders_reservations_and_owners_still_count(provider):
    client = await start(provider, quotas=QUOTAS)
    again = await ask(client.proxy, "quotas/day/add", json={"extra_cost": 0.25, "id": "ticket-7"})
    assert "already" in again.json()["warnings"][0]
    call = await waiting(client, headers=bearer(KEY))
    provider.rig.clock.advance(LEASE)
    assert (await call).status == 200
    assert await figures(client.proxy) == [("day", 1, 0.25, None), ("...wxyz", 1, None, 740)]
