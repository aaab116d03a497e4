"""The quick starts and longer samples, run against servers on loopback."""

import json
import os
import tomllib

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from mcp import Client, StdioServerParameters

from tests.clients.rollout.agents import services
from tests.docs.manual import ROOT, samples
from tests.forward.programs import mitmdump
from tests.forward.site import PUBLIC_CA, server_context
from tests.protocols.mcp.conftest import serve_app  # noqa: F401
from tests.protocols.mcp.library import library

STUCK_AGENT = f"""
import runpy
runpy.run_path({str(ROOT / "tests/launch/agent.py")!r})["ask"]("What is the refund policy?")
"""


def empty_api():
    async def nothing(request):
        return web.json_response([])

    app = web.Application()
    app.router.add_get("/{path:v1/find|zen}", nothing)
    return app


@pytest.fixture
async def tool(terminal):
    async with TestServer(empty_api()) as server:
        terminal.addresses["https://api.example.com"] = str(server.make_url(""))
        yield


@pytest.fixture
async def model(terminal):
    async with TestServer(services(alerts=None)) as server:
        terminal.addresses["https://api.openai.com"] = url = str(server.make_url(""))
        terminal.save("agent.py", STUCK_AGENT)
        yield url


async def test_the_readme_shows_what_the_demo_prints(terminal):
    printed = await terminal.run("headway demo exact")
    assert set(samples("README.md", "text")[0].splitlines()) <= set(printed.splitlines())


async def test_the_readme_leads_from_a_halt_to_a_rule_that_spares_it(terminal, model):
    terminal.variables["OPENAI_BASE_URL"] = f"{model}/v1"
    [script] = samples("README.md", "sh", under="When a run is halted")
    halted, *inspections, again = script.splitlines()
    await terminal.run(halted, status=122)
    assert "got the same answer 10 times" in await terminal.run("\n".join(inspections))
    assert (terminal.home / "rule.yaml").read_text().startswith("tools:\n  search:\n")
    assert "Nothing was halted" in await terminal.run(again)


async def test_rest(terminal, tool):
    serve, call = samples("docs/serve.md", "sh", under="HTTP tools")
    await terminal.serve(serve)
    answer = await terminal.run(call)
    assert set(samples("docs/serve.md", "text")[0].splitlines()) <= set(answer.splitlines())
    assert "400 Run stopped by Headway" in await terminal.run(call * 10)


async def test_llm_under_headway_run(terminal, model):
    terminal.variables["OPENAI_BASE_URL"] = f"{model}/v1"
    assert "Stopped by Headway" in await terminal.run(samples("docs/spend.md", "sh")[0], status=122)


async def test_llm_behind_a_standing_proxy(terminal, model):
    serve, agent = samples("docs/serve.md", "sh", under="LLM APIs")[0].splitlines()
    await terminal.serve(serve)
    assert "Stopped by Headway" in await terminal.run(agent)


async def test_mcp_over_http(terminal, serve_app):  # noqa: F811
    terminal.addresses["https://books.example.com"] = serve_app(lambda _: library().streamable_http_app())
    await terminal.serve(samples("docs/serve.md", "sh", under="MCP servers")[0])
    terminal.save("client.py", samples("docs/serve.md", "python")[0])
    assert "No results found." in await terminal.run("python client.py")
    assert json.loads(await terminal.run("headway show job-42 --json"))["steps"] == 1


async def test_mcp_over_stdio(terminal):
    terminal.save("server.py", (ROOT / "tests/protocols/mcp/library.py").read_text())
    entry = json.loads(samples("docs/serve.md", "json")[0])["mcpServers"]["books"]
    async with Client(StdioServerParameters(**entry, env=terminal.variables, cwd=terminal.home)) as client:
        results = [await client.call_tool("search", {"query": "atlas"}) for _ in range(25)]
    assert (results[0].is_error, results[-1].is_error) == (False, True)
    assert "Headway" in results[-1].content[0].text


async def test_forward(terminal):
    PUBLIC_CA.cert_pem.write_to_path(roots := terminal.home / "roots.pem")
    terminal.variables["SSL_CERT_FILE"] = str(roots)
    terminal.variables["PATH"] += f"{os.pathsep}{mitmdump().parent}"
    run = samples("docs/run.md", "sh", under="HTTP tools")[0].splitlines()[1]
    [standing] = samples("docs/serve.md", "sh", under="Forward mode")
    serve, call = standing.split("\n", 1)
    server = TestServer(empty_api())
    await server.start_server(ssl=server_context())
    async with server:
        terminal.addresses["https://api.github.com"] = str(server.make_url(""))
        terminal.save("agent.py", "import urllib.request as it; it.urlopen('https://api.github.com/zen')")
        await terminal.serve(serve)
        assert "Headway-Run: job-42" in await terminal.run(call)
        assert "1 step in 1 call" in await terminal.run(run)


async def test_the_agents_endpoints(terminal, tool):
    await terminal.serve(samples("docs/serve.md", "sh", under="HTTP tools")[0])
    script, client = samples("docs/python.md", "sh", "python", under="The agent's API")
    with_statuses = "curl() { command curl -so /dev/null -w '%{http_code} ' \"$@\"; }\n"
    assert await terminal.run(with_statuses + script) == "200 409 200 200 "
    terminal.save("client.py", client)
    assert (await terminal.run("python client.py")).startswith("allow")


def test_the_library():
    decorated, dispatched, watched = samples("docs/python.md", "python", under="The library")
    names = {
        "tools": {"find": lambda query: "Paris is in France."},
        "name": "find",
        "arguments": {"query": "paris"},
        "events": [{"tool": "read", "result": "The same page."}] * 20,
    }
    exec(decorated + dispatched, names)
    assert names["message"].startswith("Paris is in France.")
    exec(watched, names)
    assert (names["step"].verdict.halts, names["step"].verdict.reason) == (True, "repeat")


async def test_the_plug_in(terminal):
    module, entry, settings = samples("docs/python.md", "python", "toml", "yaml", under="Plug-ins")
    [(name, target)] = tomllib.loads(entry)["project"]["entry-points"]["headway.plugins"].items()
    (terminal.home / "shop-1.dist-info").mkdir()
    terminal.save("shop-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shop\nVersion: 1\n")
    terminal.save("shop-1.dist-info/entry_points.txt", f"[headway.plugins]\n{name} = {target}\n")
    terminal.save("shop_rules.py", module)
    terminal.save("headway.yaml", settings)
    terminal.save("run.jsonl", '{"id": "a", "steps": [{"tool": "order", "result": "It is in the oven."}]}')
    assert "pending" in await terminal.run("PYTHONPATH=. headway replay -c headway.yaml run.jsonl")
