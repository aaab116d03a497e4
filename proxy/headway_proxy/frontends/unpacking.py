"""A compressed request to a model takes its decoded size of the memory that large requests share."""

import asyncio

from msgspec.structs import replace
from multidict import CIMultiDict

from headway_proxy.frontends.bodies import unfinished_body
from headway_proxy.frontends.capacity import Allowance
from headway_proxy.messages import Request
from headway_proxy.protocols.encodings import decoded

_UNPACKED_IN_PLACE = 32 * 1024  # Compressed bytes. For fewer, a thread would cost more than it frees.


class Unpacker:
    def __init__(self, buffers: Allowance) -> None:
        self._buffers = buffers
        self._turn = asyncio.Lock()  # Or many could each unpack into the same room before any had taken it.

    async def plain(self, call: Request, holder: object, free: int, most: int) -> Request:
        """The call as if it had come plain, or marked as unread. Up to `free` bytes need no share."""
        packed, coding, buffers = call.body, call.headers["Content-Encoding"], self._buffers
        if most <= free or packed.unread_checksum is not None:
            return call
        async with self._turn:
            limit = min(most, max(free, buffers.left))
            if len(packed.data) > _UNPACKED_IN_PLACE:
                body = await asyncio.to_thread(decoded, packed, coding, limit)
            else:
                body = decoded(packed, coding, limit)
        size, is_whole = len(body.data), body.unread_checksum is None
        if not is_whole and size < limit:
            return call  # It is corrupt, which its protocol reports.
        if not is_whole or (size > free and not buffers.take(holder, len(packed.data) + size)):
            body = unfinished_body(body.data[:free])
        headers = CIMultiDict(call.headers)
        del headers["Content-Encoding"]
        return replace(call, headers=headers, body=body)
