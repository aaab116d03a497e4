"""Run the official MCP conformance suite against one server, directly and through Headway, and compare.

    npm install --prefix /tmp/suite @modelcontextprotocol/conformance
    python -m benchmarks.mcp_conformance /tmp/suite/node_modules/.bin/conformance

The suite needs Node 22 or later. The exit status is 1 if any check ends differently.
"""

import argparse
import asyncio
import json
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import uvicorn

from benchmarks.mcp_conformance_server import server
from tests.harness import rigged

Checks = Counter[tuple[str, str]]  # Each check's id and status.


def run_suite(program: str, url: str) -> Checks:
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [program, "server", "--url", url, "--output-dir", folder], capture_output=True, text=True
        )
        checks = [
            check for path in Path(folder).rglob("checks.json") for check in json.loads(path.read_text())
        ]
    if not checks:
        sys.exit(f"The suite reported no check:\n{done.stderr}")
    return Counter((check["id"], check["status"]) for check in checks)


async def compare(program: str, url: str | None) -> bool:
    listener = socket.create_server(("127.0.0.1", 0))
    own = uvicorn.Server(
        uvicorn.Config(server.streamable_http_app(), log_config=None, timeout_graceful_shutdown=1)
    )
    serving = asyncio.create_task(own.serve([listener]))
    url = url or f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    async with rigged() as rig:
        proxy = await rig.start({"url": url})
        routes = {"directly": url, "one run": f"{proxy.url}/r/job/api", "no run stated": f"{proxy.url}/api"}
        results = {}
        for route, address in routes.items():
            checks = results[route] = await asyncio.to_thread(run_suite, program, address)
            print(f"{route}: {dict(Counter(status for _, status in checks.elements()))}")
            for check, status in checks - results["directly"]:
                print(f"  differs: {check} {status}")
        print(f"Headway counted {(await proxy.state())['steps']} calls in the one run.")
    own.should_exit = True
    await serving
    return all(checks == results["directly"] for checks in results.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program", help="the suite's `conformance` command")
    parser.add_argument("--url", help="of a running server (default: mcp_conformance_server.py)")
    options = parser.parse_args()
    return int(not asyncio.run(compare(options.program, options.url)))


if __name__ == "__main__":
    sys.exit(main())
