"""One worker's process. However its supervisor ends, it drains and exits."""

import asyncio
import logging
import signal
import sys
from socket import socket

import click
from pydantic import SecretStr

from headway_proxy.outputs.logs import set_up_logging
from headway_proxy.outputs.metrics import WorkerMetrics
from headway_proxy.relay.listening import Ports
from headway_proxy.serving.server import Running, running
from headway_proxy.serving.supervisor import HEARTBEAT_SECONDS, WorkerChannel, WorkerSpec
from headway_proxy.system.loop import run_to_the_end, tune_for_serving

_log = logging.getLogger("headway")


async def _work(connection: socket) -> None:
    channel = await WorkerChannel.over(connection)
    spec: WorkerSpec | None = await channel.receive()
    if spec is None:
        return
    # A service manager may signal every process of the service, and the supervisor tells us too.
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, channel.close)
    set_up_logging(spec.config.log_format)
    admin = spec.config.admin.model_copy(update={"token": SecretStr(spec.admin_token)})
    config = spec.config.model_copy(update={"admin": admin})
    ports = Ports(*([_inherited(each) for each in group] for group in spec.descriptors))
    extras = [*spec.extras, WorkerMetrics(spec.worker_urls).start]
    async with running(config, extras=extras, ports=ports) as server:
        tune_for_serving()
        _heartbeat(channel)
        await _apply_reloads(channel, server)


def _heartbeat(channel: WorkerChannel) -> None:
    """From the event loop, so that it stops if that does."""
    channel.send("serving")
    asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, _heartbeat, channel)


async def _apply_reloads(channel: WorkerChannel, server: Running) -> None:
    while (config := await channel.receive()) is not None:
        try:
            server.reconfigure(config)
        except OSError as error:
            _log.error("A worker keeps the old configuration: %s", error)


def _inherited(descriptor: int) -> socket:
    inherited = socket(fileno=descriptor)
    inherited.set_inheritable(False)
    return inherited


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        run_to_the_end(_work(_inherited(int(sys.argv[1]))))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
