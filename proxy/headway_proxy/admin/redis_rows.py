"""The rows of a whole fleet, in Redis. Each proxy writes its own changes and reads those it lacks.

They are built from events. Unlike the keys of runs, they hold run ids as given.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

import msgspec
from redis.commands.core import AsyncScript
from redis.exceptions import RedisError

from headway_proxy.admin.rows import BATCH, HaltMark, Listed, Row
from headway_proxy.stores.base import Expiry, StoreError
from headway_proxy.stores.redis import RedisStore

# The format is in the names, so that two releases can share a server. One hash tag keeps them on one node.
LIST_VERSION = 1

_KEYS = [
    f"headway:list:{{v{LIST_VERSION}}}:{name}" for name in ("rows", "marks", "changes", "expiries", "head")
]
_TIMEOUT = 2.0
_RANK_LENGTH = 16 + 12 + 16 + 1

_encode = msgspec.msgpack.Encoder().encode
_decode_row = msgspec.msgpack.Decoder(Row).decode
_decode_mark = msgspec.msgpack.Decoder(HaltMark).decode


class RedisRows:
    share_every = 1.0  # Seconds.

    def __init__(self, store: RedisStore, expiry: Expiry, capacity: int) -> None:
        folder = files("headway_proxy.admin") / "lua"
        self._write, self._read = (
            store.client.register_script(folder.joinpath(name).read_text("utf-8"))
            for name in ("write.lua", "read.lua")
        )
        self._lifetime_ms, self._capacity = max(int(1000 * max(expiry.idle, expiry.halted)), 1), capacity
        self.follow = store.follow
        self.epoch, self._last_change = b"", b"0"

    async def write(self, batch: Sequence[Listed], now: float) -> None:
        runs = [part for listed in batch for part in _stored(listed)]
        await _run(self._write, now, self._capacity, self._lifetime_ms, secrets.token_bytes(8), *runs)

    async def changes(self) -> AsyncIterator[Listed]:
        """All that any proxy has written since the last time."""
        while True:
            epoch, last_change, rows, marks = await _run(self._read, self.epoch, self._last_change, BATCH)
            self.epoch, self._last_change = epoch, last_change
            for row, mark in zip(rows, marks, strict=True):
                with suppress(msgspec.DecodeError):  # One damaged row must not hide the others.
                    yield Listed(
                        _decode_row((row or b"")[_RANK_LENGTH:]), _decode_mark(mark) if mark else None
                    )
            if len(rows) < BATCH:
                return


def _stored(listed: Listed) -> tuple[str, float, str, bytes, bytes]:
    row = listed.row
    started_at, count, updated_at, is_signal = row.rank
    rank = f"{started_at * 1e6:016.0f}{count:012}{updated_at * 1e6:016.0f}{is_signal:d}"
    return row.run, row.expires_at, rank, _encode(row), _encode(listed.mark) if listed.mark else b""


async def _run(script: AsyncScript, *arguments: bytes | str | float) -> Any:
    try:
        async with asyncio.timeout(_TIMEOUT):
            return await script(_KEYS, arguments)
    except (RedisError, OSError) as error:
        raise StoreError(f"Redis is unavailable: {str(error) or 'it did not answer in time'}") from error
