"""What signals ask of `headway serve`."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress


class Requests:
    """Make it first of all: a reload that is asked for during the start is then kept, and kills nothing."""

    def __init__(self, give_up: Callable[[], None] = lambda: None) -> None:
        """A second SIGINT or SIGTERM does not wait for calls in flight: it calls `give_up`, and kills."""
        self.stop, self._reload, self._give_up = asyncio.Event(), asyncio.Event(), give_up
        loop = asyncio.get_running_loop()
        with suppress(NotImplementedError):  # Windows has only KeyboardInterrupt.
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, self._on_stop, number)
            loop.add_signal_handler(signal.SIGHUP, self._reload.set)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # Blocked since `main`.

    async def follow(self, reload: Callable[[], None]) -> None:
        """Returns when it is time to stop."""
        reloading = asyncio.create_task(self._keep_reloading(reload))
        try:
            await self.stop.wait()
        finally:
            reloading.cancel()

    async def _keep_reloading(self, reload: Callable[[], None]) -> None:
        while await self._reload.wait():
            self._reload.clear()
            asyncio.get_running_loop().call_soon(reload)  # So that an error is logged, and ends nothing.

    def _on_stop(self, number: signal.Signals) -> None:
        if self.stop.is_set():
            self._give_up()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self.stop.set()
