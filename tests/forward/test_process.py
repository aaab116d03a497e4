"""mitmdump's life, its log and its CA."""

import asyncio
import logging
import os
import stat
import sys
from contextlib import AsyncExitStack
from functools import partial

import psutil
import pytest
from yarl import URL

from headway_proxy.config import Address
from headway_proxy.forward import ForwardError, mitmdump
from headway_proxy.forward.mitmdump import Authority
from tests.forward.pool import login, running_forward
from tests.forward.site import listening_ports
from tests.harness import eventually
from tests.relay.wire import CHUNKED, LAST_CHUNK, PATIENCE, answer, chunk, head


def child_of(site):
    port = URL(site.forward.url).port
    (child,) = (
        each
        for each in psutil.Process().children()
        if each.status() != psutil.STATUS_ZOMBIE and port in listening_ports(each)
    )
    return child


async def fails_to_start(config, **options):
    async with AsyncExitStack() as stack:
        with pytest.raises(ForwardError) as caught:
            await stack.enter_async_context(running_forward(config, **options))
    return str(caught.value)


async def test_after_a_crash_it_is_restarted_and_calls_wait_for_it(own_site, caplog):
    site, origin = own_site, await own_site.origin()
    await site.start({"api": origin.url})
    first = child_of(site)
    first.kill()
    await eventually(lambda: asyncio.to_thread(lambda: not first.is_running()))
    client = await site.send(head(f"GET {origin.url}/ HTTP/1.1", "Host: localhost", login("job:")))
    (await origin.accept()).send(answer())
    assert (await client.read_message()).headers["Headway-Run"] == "job"
    assert "mitmdump ended with status -9" in caplog.text


async def test_shutdown_lets_a_stream_finish_and_leaves_no_process(own_site):
    site, origin = own_site, await own_site.origin()
    await site.start({"api": origin.url}, shutdown={"drain": "1h"})
    child, idle = child_of(site), await site.send(b"")
    client = await site.send(head(f"GET {origin.url}/ HTTP/1.1", "Host: localhost"))
    upstream = await origin.accept()
    upstream.send(answer("Content-Type: text/event-stream", CHUNKED, body=None))
    await client.read_head()
    child.terminate()  # As systemd does to every process of a service.
    closing = asyncio.create_task(site.forward.close())

    async def is_refused():
        try:
            await site.send(b"")
        except ConnectionError:
            return True

    await eventually(is_refused)
    upstream.send(chunk(bytes(5_000_000)) + LAST_CHUNK)
    assert len(await client.read_chunks()) == 5_000_000
    await asyncio.wait_for(closing, PATIENCE)
    assert (child.is_running(), await idle.read_to_close()) == (False, b"")


async def test_its_log_is_never_heard(own_site, tmp_path, caplog, capfd):
    """An extra script makes mitmproxy log the request, as its own code does with a malformed one."""
    site, origin = own_site, await own_site.origin()
    script = "import logging\ndef request(flow):\n    print(flow.request.path, flush=True)\n"
    (tmp_path / "noisy.py").write_text(
        f"{script}    raise KeyError(flow.request.path, flow.request.headers)\n"
    )
    caplog.set_level(logging.DEBUG, "headway")
    site.launcher = partial(mitmdump.Mitmdump, addons=(*mitmdump.ADDONS, tmp_path / "noisy.py"))
    await site.start({"api": origin.url})
    client = await site.send(
        head(f"GET {origin.url}/?key=hunter2 HTTP/1.1", "Host: localhost", "X-Key: hunter2")
    )
    (await origin.accept()).send(answer())
    await client.read_message()
    assert (await (await site.send(b"GET hunter2\r\n\r\n")).read_head()).status == 400
    await eventually(lambda: asyncio.to_thread(lambda: "mitmdump reports a fault" in caplog.text))
    assert "KeyError" in caplog.text
    assert "hunter2" not in caplog.text + "".join(capfd.readouterr())


async def test_two_that_start_at_once_share_one_ca_whose_key_is_private(own_site, tmp_path):
    site, origin, folder = own_site, await own_site.origin(), tmp_path / "new" / "ca"
    config = site.config({"api": f"https://localhost:{origin.port}"}, {"ca_folder": str(folder)})
    mask = os.umask(0)
    try:
        both = await asyncio.gather(*(site.stack.enter_async_context(running_forward(config)) for _ in "ab"))
    finally:
        os.umask(mask)
    trust = type(site.pool)(folder).trust
    for _, site.forward in both:
        await site.connect(f"localhost:{origin.port}", trust=trust)
    keys = [
        path
        for path in folder.iterdir()
        if b"PRIVATE KEY" in path.read_bytes() or path.name.endswith("ca.p12")
    ]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *keys)] == [0o700, 0o600, 0o600]
    assert not site.forward.ca_file.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def test_a_key_that_others_could_read_is_made_private(tmp_path):
    key = tmp_path / "mitmproxy-ca.pem"
    key.touch(0o644)
    with Authority(str(tmp_path)).reserved():
        assert stat.S_IMODE(key.stat().st_mode) == 0o600


async def test_without_mitmproxy_the_error_says_what_to_install(own_site, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(mitmdump.sysconfig, "get_path", lambda _: str(tmp_path))
    error = await fails_to_start(own_site.config({"api": (await own_site.origin()).url}))
    assert "pip install '.[forward]'" in error
    assert "uv tool install" in error


async def test_a_port_in_use_and_an_unusable_ca_are_explained(own_site, tmp_path):
    site, origin = own_site, await own_site.origin()
    upstreams, taken = {"api": origin.url}, Address("127.0.0.1", URL(origin.url).port)
    assert "in use" in await fails_to_start(site.config(upstreams), listen=taken)
    key = tmp_path / "mitmproxy-ca.pem"
    key.write_text("not a key")
    assert "forward.ca_folder" in await fails_to_start(site.config(upstreams, {"ca_folder": str(key / "x")}))
    assert f"with the CA in {tmp_path}" in await fails_to_start(
        site.config(upstreams, {"ca_folder": str(tmp_path)})
    )
    assert key.read_text() == "not a key"
