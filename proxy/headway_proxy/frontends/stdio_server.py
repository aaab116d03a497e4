"""Run a stdio server as a child process, and stand in for it: its streams, its signals, its exit status."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from headway_proxy.child_processes import PASSED_SIGNALS, shell_status, spawn
from headway_proxy.frontends.capacity import file_limit_as_given
from headway_proxy.frontends.stdio import StdioRelay
from headway_proxy.frontends.stdio_pipes import Pipe, Worker

_LINGER_SECONDS = 0.5


def take_standard_streams() -> tuple[Pipe, Pipe]:
    """The client's two streams. From here on, whatever else prints to stdout reaches stderr."""
    streams = Pipe(os.dup(0)), Pipe(os.dup(1))
    os.dup2(2, 1)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    return streams


async def serve_through(
    relay: StdioRelay, client: Pipe, command: Sequence[str], environment: Mapping[str, str]
) -> int:
    """Relay until the server has exited and its last words are out. Return its status as a shell would."""
    child, requests, responses = _start(command, environment)
    loop, hurry = asyncio.get_running_loop(), asyncio.Event()

    def pass_on(number: signal.Signals) -> None:
        if child.returncode is not None:
            hurry.set()
        child.send_signal(number)

    for number in PASSED_SIGNALS:
        with suppress(NotImplementedError):  # On Windows the console signals both processes.
            loop.add_signal_handler(number, pass_on, number)
    try:
        async with asyncio.TaskGroup() as tasks:
            inward = tasks.create_task(relay.carry_requests(client, requests))
            outward = tasks.create_task(relay.carry_responses(responses))
            status = await Worker().do(child.wait)
            inward.cancel()
            await _drain(outward, responses, hurry)
            outward.cancel()
    finally:
        child.terminate()  # It still runs only if the relay failed.
    return shell_status(status)


def _start(
    command: Sequence[str], environment: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], Pipe, Pipe]:
    (child_input, requests), (responses, child_output) = os.pipe(), os.pipe()
    try:
        with file_limit_as_given():
            child = spawn(command, environment, child_input, child_output)
    finally:
        os.close(child_input)
        os.close(child_output)
    return child, Pipe(requests), Pipe(responses)


async def _drain(relaying: asyncio.Task[None], source: Pipe, hurry: asyncio.Event) -> None:
    """A process that the server left behind may hold its output open, so silence ends the wait too."""
    while not (relaying.done() or hurry.is_set()):
        reads, was_waiting = source.reads, source.is_waiting
        await asyncio.wait([relaying], timeout=_LINGER_SECONDS)
        if was_waiting and source.reads == reads:
            return
