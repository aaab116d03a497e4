"""`headway run --forward`, as a real process with real clients."""

import asyncio
import json
import os
import re
import signal
import ssl
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from subprocess import PIPE

import certifi
import psutil
import pytest
from aiohttp import web

from headway_proxy.config import Config
from headway_proxy.launch.environment import interception_variables
from headway_proxy.launch.plan import Plan
from tests.forward.programs import node
from tests.forward.site import PUBLIC_CA, serve, server_context
from tests.harness import eventually
from tests.launch.stage import AGENT, HEADWAY, STOPPED, next_line, python, staged


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path) as made:
        yield made


@pytest.fixture
async def secure_url():
    async def echo(request):
        return web.json_response({"path": request.path})

    async def start():
        return f"https://localhost:{await serve(stack, echo, server_context())}"

    async with AsyncExitStack() as stack:
        yield start


async def test_real_clients_are_guarded_and_still_reach_other_hosts(stage, secure_url):
    listed, other, roots = await secure_url(), await secure_url(), stage.folder / "roots.pem"
    PUBLIC_CA.cert_pem.write_to_path(roots)
    ended = await stage.run(
        *("--forward", "--run=job:1/é中", f"--upstream=api={listed}", f"--upstream=plain={stage.url}/plain"),
        *(
            sys.executable,
            Path(__file__).with_name("clients.py"),
            node(),
            listed,
            f"{stage.url}/plain",
            other,
        ),
        env={"SSL_CERT_FILE": str(roots), "NODE_EXTRA_CA_CERTS": str(roots)},
    )
    assert ended.status == 0, ended.err
    seen, run = json.loads(ended.out), "job:1/%C3%A9%E4%B8%AD"
    assert list(seen.values()) == [[run, run, "200"]] * 6, seen
    assert ended.report["calls"] == 12


async def test_base_urls_still_work_when_other_hosts_are_refused(stage, secure_url):
    script = 'curl --silent --show-error "$0"; exec "$@"'
    config = stage.config(forward={"listen": "127.0.0.1:0", "other_hosts": "refuse"})
    ended = await stage.run(*config, "sh", "-c", script, await secure_url(), *AGENT, "loop")
    assert "403" in ended.err.partition("curl: ")[2].splitlines()[0]
    assert ended.status == STOPPED


async def test_mitmdump_outlives_ctrl_c_but_not_headway(stage):
    # The handler may interrupt `print`, so it cannot use it.
    handle = r"import os, signal; signal.signal(2, lambda *_: os.write(1, b'heard\n'))"
    wait = f"{handle}; print(flush=True); os.read(0, 1)"
    process = await stage.start("--forward", *python(wait), stdin=PIPE)
    await next_line(process.stdout)
    headway = psutil.Process(process.pid)
    (child,) = (each for each in headway.children() if "--scripts" in " ".join(each.cmdline()))
    os.killpg(process.pid, signal.SIGINT)
    assert "heard" in await next_line(process.stdout)

    def is_alive():
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert is_alive()
    assert os.getpgid(child.pid) != process.pid
    process.kill()
    await eventually(lambda: asyncio.to_thread(lambda: not is_alive()))
    await stage.finish(process, b"\n")


async def test_a_mitmdump_that_cannot_start_keeps_the_command_from_running(stage):
    (stage.folder / "file").touch()
    ended = await stage.run(*stage.config(forward={"ca_folder": "file/ca"}), "--forward", "echo", "ran")
    assert (ended.status, ended.out) == (125, "")
    assert "forward.ca_folder" in ended.err


def test_the_bundles_keep_the_roots_that_each_client_had(tmp_path):
    local, own = tmp_path / "local.pem", tmp_path / "own.pem"
    PUBLIC_CA.cert_pem.write_to_path(local)
    PUBLIC_CA.create_child_ca().cert_pem.write_to_path(own)

    def roots(*paths):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for path in filter(None, paths):
            context.load_verify_locations(path)
        return set(context.get_ca_certs(binary_form=True))

    found = interception_variables(
        "http://127.0.0.1:1", local, "job", {"REQUESTS_CA_BUNDLE": str(own)}, tmp_path
    )
    system = roots(local, certifi.where(), ssl.get_default_verify_paths().cafile)
    assert roots(found["SSL_CERT_FILE"]) == roots(found["CURL_CA_BUNDLE"]) == system
    assert roots(found["REQUESTS_CA_BUNDLE"]) == roots(found["AWS_CA_BUNDLE"]) == roots(local, own)
    assert roots(found["NODE_EXTRA_CA_CERTS"]) == roots(local)


def test_what_would_go_round_the_forward_proxy_is_warned_of():
    config = Config.model_validate({"upstreams": {"crm": "https://crm.corp.test", "web": "https://web.test"}})
    plan = Plan(config, ["true"], {"NO_PROXY": ".corp.test"}, forward=True)
    assert plan.warnings == ["NO_PROXY lets calls go round the forward proxy, unguarded, to: crm."]


async def test_serve_names_the_forward_port_and_the_ca_that_curl_needs(stage):
    ports = ("--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--forward=127.0.0.1:0")
    command = (HEADWAY, "serve", *ports, f"--upstream=api={stage.url}")
    serve = await asyncio.create_subprocess_exec(
        *command, env=stage.environ, stderr=PIPE, start_new_session=True
    )
    stage.processes.append(serve)
    while not (
        named := re.search(
            r"forward proxy is on http://(\S+),.* (\S+)$", line := await next_line(serve.stderr)
        )
    ):
        assert line, "serve ended without naming it"
    assert b"BEGIN CERTIFICATE" in await asyncio.to_thread(Path(named[2]).read_bytes)
    curl = await asyncio.create_subprocess_exec(
        "curl", "-si", f"-xhttp://job:-@{named[1]}", stage.url, stdout=PIPE
    )
    assert "Headway-Run: job" in (await stage.finish(curl)).out
    serve.terminate()
    assert (await stage.finish(serve)).status == 0
