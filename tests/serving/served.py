"""`headway serve` as a process of its own, on free ports."""

import asyncio
import os
import re
import signal
import sysconfig
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from headway_proxy.system.discovery import local_proxies

HEADWAY = Path(sysconfig.get_path("scripts")) / "headway"
SECONDS_TO_START = 60


class Served:
    def __init__(self, process, state_folder):
        self.process, self.banner, self._state_folder = process, "", state_folder

    def admin(self):
        """Its admin address and token, found as the commands find them."""
        url = re.search(r"admin API is on (\S+)", self.banner)[1]
        with patch.dict(os.environ, HEADWAY_STATE_DIR=str(self._state_folder)):
            return url, next(proxy.token for proxy in local_proxies() if proxy.admin_url == url)

    async def read_until(self, words: str) -> str:
        """Standard error, up to the end of the line that has the words."""
        text = ""
        while words not in text:
            line = await asyncio.wait_for(self.process.stderr.readline(), SECONDS_TO_START)
            assert line, text
            text += line.decode()
        return text

    async def read_banner(self):
        self.banner = await self.read_until("The admin API")
        self.url = re.search(r"listening on (\S+)", self.banner)[1]

    async def reload(self) -> str:
        self.process.send_signal(signal.SIGHUP)
        return await self.read_until("reloaded")

    def workers(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children()

    async def ending(self):
        """It returns only once the workers have gone too, since they share standard error."""
        _, errors = await asyncio.wait_for(self.process.communicate(), SECONDS_TO_START)
        return self.process.returncode, errors.decode()


@asynccontextmanager
async def serving(folder: Path, *common_flags):
    started: list[Served] = []

    async def start(*flags, listens=True, **options):
        process = await asyncio.create_subprocess_exec(
            *(HEADWAY, "serve", "--listen", "0", "--admin", "0", *common_flags, *flags),
            stderr=asyncio.subprocess.PIPE,
            env=os.environ | {"HEADWAY_STATE_DIR": str(folder / "state")},
            **options,
        )
        started.append(served := Served(process, folder / "state"))
        if listens:
            await served.read_banner()
        return served

    try:
        yield start
    finally:
        for served in started:
            if served.process.returncode is None:
                with suppress(psutil.NoSuchProcess, ProcessLookupError):
                    for each in (*served.workers(), served.process):
                        each.kill()
            await served.ending()
