"""The time of a fleet."""

import time

from headway_proxy.stores.redis_transport import Script, Servers

_FIRST_SAMPLES = 4  # Of the time.
_CLOCK_KEY = b"headway:clock:v1"  # One node of a Cluster holds it, so the nodes need not agree.
_CLOCK = Script("clock")


class FleetClock:
    """The time of one Redis server, carried on by each proxy's monotonic clock."""

    def __init__(self, servers: Servers, lifetime_ms: int) -> None:
        self._servers, self._lifetime_ms = servers, lifetime_ms
        self._offset = time.time() - time.monotonic()
        self.is_set = False

    def now(self) -> float:
        return time.monotonic() + self._offset

    async def adjust(self) -> None:
        # The first sample includes connecting, so alone it could leave the time a good part of a second out.
        for _ in range(1 if self.is_set else _FIRST_SAMPLES):
            await self._adjust_once()

    async def _adjust_once(self) -> None:
        server_time, shift, successor, asked, answered = await self._sample()
        if successor:
            # After a failover the new server's clock may be minutes off. It is shifted to go on from ours.
            if self.is_set:
                shift = _nearest(0, asked + self._offset - server_time, answered + self._offset - server_time)
            server_time, shift, _, asked, answered = await self._sample(successor, round(shift * 1e6))
        # Redis read its clock between our two readings. Moving no further than that proves keeps the time
        # steady, however late a reply is.
        self._offset = _nearest(self._offset, server_time + shift - answered, server_time + shift - asked)
        self.is_set = True

    async def _sample(self, *handover: bytes | int) -> tuple[float, float, bytes, float, float]:
        asked = time.monotonic()
        seconds, micros, shift, successor = await self._servers.run(
            _CLOCK, _CLOCK_KEY, self._lifetime_ms, *handover
        )
        return int(seconds) + int(micros) / 1e6, int(shift) / 1e6, successor, asked, time.monotonic()


def _nearest(wanted: float, least: float, most: float) -> float:
    return min(max(wanted, least), most)
