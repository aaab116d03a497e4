"""A relay in front of a test's Redis that can lose what passes through it."""

import asyncio
from contextlib import asynccontextmanager, suppress

from tests.stores.deployments import HOST


class Relay:
    def __init__(self, port):
        self.port, self.url = port, ""
        self.lose_reply_in = None  # The number of commands about runs to let by first.
        self.hangs_up = True  # On losing a reply; otherwise the connection goes silent.
        self.is_black_hole = False
        self.connects_in = 0  # Seconds.
        self.swallowed = b""
        self.tasks = []

    def accept(self, reader, writer):
        self.tasks.append(asyncio.create_task(self._serve(reader, writer)))

    async def _serve(self, from_proxy, to_proxy):
        await asyncio.sleep(self.connects_in)
        from_redis, to_redis = await asyncio.open_connection(HOST, self.port)
        is_doomed = False

        async def pass_replies():
            while (data := await from_redis.read(65536)) and not (is_doomed and self.hangs_up):
                if not is_doomed:
                    to_proxy.write(data)
            to_proxy.close()

        replying = asyncio.create_task(pass_replies())
        try:
            with suppress(OSError):
                while data := await from_proxy.read(65536):
                    if self.is_black_hole:
                        self.swallowed += data
                        continue
                    if self.lose_reply_in is not None and b"headway:run:" in data:
                        is_doomed = self.lose_reply_in == 0
                        self.lose_reply_in = None if is_doomed else self.lose_reply_in - 1
                    to_redis.write(data)
        finally:
            replying.cancel()
            to_redis.close()
            to_proxy.close()


@asynccontextmanager
async def relayed(node):
    relay = Relay(node.port)
    async with await asyncio.start_server(relay.accept, HOST, 0) as server:
        relay.url = f"redis://{HOST}:{server.sockets[0].getsockname()[1]}"
        yield relay
        for task in relay.tasks:
            task.cancel()
        await asyncio.gather(*relay.tasks, return_exceptions=True)
