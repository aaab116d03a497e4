"""The control channel. Headway passes on the listening socket, and sends JSON commands on standard input.

Answers go to standard output. The end of the input means that Headway has gone.
"""

import asyncio
import json
import logging
import os
import signal
import socket
import threading
from typing import Any

from mitmproxy import ctx


class Control(logging.Handler):
    """It also stands in for mitmproxy's log, whose messages quote URLs and headers."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self._servers: list[asyncio.Server] = []
        self._answers = 1

    def running(self) -> None:
        # A service manager signals every process at once, but calls must drain first.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._answers = os.dup(1)
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        logging.getLogger().addHandler(self)
        threading.Thread(target=self._read_commands, args=[asyncio.get_running_loop()], daemon=True).start()

    def done(self) -> None:
        os._exit(0)  # mitmproxy reloads a script that has changed. Headway starts it afresh instead.

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[0] if record.exc_info else None
        self._report(f"fault {error.__name__ if error else 'an error'} in {record.name}")

    def _read_commands(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            for line in open(0, "rb"):  # noqa: SIM115
                asyncio.run_coroutine_threadsafe(self._execute(**json.loads(line)), loop).result()
                self._report("done")
        finally:
            os._exit(0)

    async def _execute(self, command: str, **settings: Any) -> None:
        router = ctx.master.addons.get("router")
        if command == "serve":
            router.settings = settings
            ctx.options.update(
                tcp_timeout=settings["idle_seconds"], block_global=settings["refuse_public_clients"]
            )
            self._servers = self._servers or [
                await asyncio.start_server(
                    router.serve, sock=socket.socket(fileno=each), backlog=socket.SOMAXCONN
                )
                for each in settings["listeners"]
            ]
        elif command == "stop-accepting":
            for server in self._servers:
                server.close()
        elif command == "finish":
            self._finishing = asyncio.create_task(self._finish(router))

    async def _finish(self, router: Any) -> None:
        """Exit once every answer has been written out. asyncio has no event for it."""
        while True:
            await asyncio.sleep(0.02)
            if not router.owes_answers():
                os._exit(0)

    def _report(self, words: str) -> None:
        os.write(self._answers, f"headway: {words}\n".encode())


addons = [Control()]
