"""The example files, run as scripts."""

import asyncio
import runpy
import sys

import pytest
from aiohttp import web

from tests.clients.frameworks.kits import EXAMPLES, KITS, QUESTION
from tests.clients.frameworks.services import ANSWER, SALVAGE, stuck


@pytest.fixture
def script(framework, stream, proxy, monkeypatch):
    path = str(EXAMPLES / KITS[framework].file)
    monkeypatch.setenv("HEADWAY_URL", proxy.url)
    monkeypatch.setattr(sys, "argv", [path, *["--stream"] * stream, QUESTION])

    def exit_message():
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as leaving:
            return leaving.code
        return None

    return lambda: asyncio.to_thread(exit_message)


async def test_a_finished_task_prints_its_answer(script, stream, capsys):
    assert await script() is None
    assert tuple(capsys.readouterr()) == (f"{ANSWER}\n", ANSWER if stream else "")


@pytest.mark.parametrize("stream", [False], ids=["whole"])
async def test_a_stopped_task_fails_with_what_was_salvaged(script, services, capsys):
    services.script = stuck
    message = await script()
    assert message.startswith("Stopped by Headway")
    assert message.endswith(SALVAGE)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("stream", [False], ids=["whole"])
async def test_a_providers_own_400_is_not_taken_for_a_stop(script, services):
    rejection = {"error": {"type": "invalid_request_error", "message": "No such setting."}}
    services.script = lambda _: web.json_response(rejection, status=400)
    with pytest.raises(Exception, match="No such setting"):
        await script()
