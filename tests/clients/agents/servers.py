"""A real etcd and a real Prometheus, on loopback. Neither calls out."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

import aiohttp

from tests.clients.agents import programs


def _free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def etcd(folder):
    url, peers = f"http://{_free_address()}", f"http://{_free_address()}"
    flags = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peers}"]
    flags += [f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}"]
    return _running([programs.etcd(), *flags], folder, url, "/health")


def prometheus(folder):
    address = _free_address()
    itself = {"job_name": "self", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [itself]}))
    command = [programs.prometheus(), f"--web.listen-address={address}"]
    return _running(command, folder, f"http://{address}", "/-/ready")


@asynccontextmanager
async def _running(command, folder, url, probe):
    with (folder / "server.log").open("w") as log:
        process = await asyncio.create_subprocess_exec(*command, cwd=folder, env={}, stdout=log, stderr=log)
    try:
        async with aiohttp.ClientSession() as session:
            while not await _answers(session, url + probe):
                assert process.returncode is None, (folder / "server.log").read_text()
                await asyncio.sleep(0.2)
        yield url
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _answers(session, url):
    with suppress(aiohttp.ClientError):
        async with session.get(url) as response:
            return response.ok
    return False
