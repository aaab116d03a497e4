"""The official client and server, with Headway between them."""

import mcp.client.session
import pytest
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, KNOWN_PROTOCOL_VERSIONS

from tests.protocols.mcp.library import library
from tests.protocols.mcp.sessions import agree, browse, connect, get_stuck, said

MODES = ["legacy", "auto"]


@pytest.fixture(scope="module")
def streaming_url(serve_app):
    return serve_app(lambda _: library().streamable_http_app()) + "/mcp"


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_healthy_session_sees_no_difference(rig, streaming_url, mode):
    proxy = await rig.start({"url": streaming_url})
    async with connect(streaming_url, mode) as direct, connect(f"{proxy.url}/r/job/api", mode) as guarded:
        assert await browse(guarded) == await browse(direct)
    state = await proxy.state()
    assert (state["state"], state["steps"]) == ("running", 29)


@pytest.mark.parametrize("version", KNOWN_PROTOCOL_VERSIONS)
async def test_a_stuck_session_is_told_then_refused_and_stays_connected(
    rig, library_url, version, monkeypatch
):
    shakes_hands = version in HANDSHAKE_PROTOCOL_VERSIONS
    if shakes_hands:
        monkeypatch.setattr(mcp.client.session, "LATEST_HANDSHAKE_VERSION", version)
    proxy = await rig.start({"url": library_url})
    async with connect(f"{proxy.url}/r/job/api", "legacy" if shakes_hands else "auto") as client:
        assert client.protocol_version == version
        refusal = await get_stuck(client, lambda: rig.clock.advance(5))
        assert refusal.meta["headway"] == {
            "run": "job",
            "decision": "stop",
            "reason": "repeat",
            "scope": "run",
        }
        with pytest.raises(MCPError, match="Stopped by Headway"):
            await client.read_resource("library://hours")
        await proxy.order("resume")
        assert not (await client.call_tool("book", {"shelf": 1})).is_error


@pytest.mark.parametrize("mode", MODES)
async def test_a_resource_that_is_read_in_a_loop_gets_a_note(rig, streaming_url, mode):
    proxy = await rig.start({"url": streaming_url})
    async with connect(f"{proxy.url}/r/job/api", mode) as client:
        for _ in range(4):
            rig.clock.advance(5)
            hours, *notes = (await client.read_resource("library://hours")).contents
    assert hours.text == "Open from nine to five on weekdays."
    assert [(note.uri, note.text[:9]) for note in notes] == [("headway://note", "[Headway]")]


async def test_sessions_are_runs_of_their_own(rig, streaming_url):
    proxy = await rig.start({"url": streaming_url})
    async with connect(f"{proxy.url}/api", "legacy") as stuck, connect(f"{proxy.url}/api", "legacy") as other:
        await get_stuck(stuck, lambda: rig.clock.advance(5))
        assert said(await other.call_tool("search", {"query": "lost book"})) == "No results found."
        assert not (await stuck.call_tool("book", {"shelf": 1})).is_error


async def test_a_run_may_be_stated_in_meta(rig, streaming_url):
    proxy = await rig.start({"url": streaming_url})
    async with connect(f"{proxy.url}/api") as client:
        await get_stuck(client, lambda: rig.clock.advance(5), meta={"headway-run": "job"})
        assert not (await client.call_tool("search", {"query": "lost book"})).is_error
    assert (await proxy.state())["state"] == "stopped"


@pytest.fixture(scope="module")
def sse_origin(serve_app):
    return serve_app(lambda _: library().sse_app())


async def test_a_session_over_http_and_sse_sees_no_difference_until_it_is_stuck(rig, sse_origin):
    proxy = await rig.start({"url": sse_origin})
    direct, guarded = (
        connect(sse_client(f"{url}/sse"), "legacy") for url in (sse_origin, f"{proxy.url}/r/job/api")
    )
    async with direct, guarded:
        assert await browse(guarded) == await browse(direct)
        refusal = await get_stuck(guarded, lambda: rig.clock.advance(5))
        assert refusal.meta["headway"]["reason"] == "repeat"
        await proxy.order("resume")
        assert not (await guarded.call_tool("book", {"shelf": 1})).is_error
        await proxy.order("stop")
        assert "A person stopped the run" in said(await guarded.call_tool("book", {"shelf": 1}))


async def test_sessions_over_http_and_sse_are_runs_of_their_own(rig, sse_origin):
    proxy = await rig.start({"url": sse_origin})
    stuck, other = (connect(sse_client(f"{proxy.url}/api/sse"), "legacy") for _ in range(2))
    async with stuck, other:
        await get_stuck(stuck, lambda: rig.clock.advance(1))
        assert said(await other.call_tool("search", {"query": "lost book"})) == "No results found."


async def test_a_stop_that_comes_while_the_user_is_asked_holds_the_call_back(rig, streaming_url):
    proxy = await rig.start({"url": streaming_url})

    async def stop_and_agree(context, params):
        await proxy.order("stop")
        return await agree(context, params)

    async with Client(f"{proxy.url}/r/job/api", elicitation_callback=stop_and_agree) as client:
        assert "A person stopped the run" in said(await client.call_tool("discard"))
