"""What a real `headway serve` takes from its surroundings: file limits, proxies and authorities."""

import asyncio
import resource

from headway_proxy.relay.capacity import raise_file_limit
from tests.relay.authority import Authority
from tests.relay.gateway import LOGIN, gateway_to
from tests.relay.wire import Origin, answer, request
from tests.serving.streams import Stream, connect


def with_file_limit(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def test_two_thousand_streams_stay_open_under_the_usual_soft_limit(serve, origin):
    raise_file_limit()  # The test holds both ends of each.
    usual = with_file_limit(1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    served = await serve("--upstream", f"feed={origin.url}", preexec_fn=usual)
    # Each takes two descriptors, here and in the proxy, and the machine may not allow so many.
    count = min(2000, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 - 150)
    streams = [await Stream.open(served.url, origin, f"/r/{run}/feed/") for run in range(count)]
    assert all([await stream.ends_whole() for stream in streams])


async def test_a_low_hard_limit_gives_refusals_and_not_broken_connections(serve, origin):
    served = await serve("--upstream", f"feed={origin.url}", preexec_fn=with_file_limit(100, 100))
    streams = [await Stream.open(served.url, origin) for _ in range(10)]
    idle = [await connect(served.url) for _ in range(10)]
    idle[-1].send(request("/feed/"))
    assert "already relaying 10 calls" in (await idle[-1].read_message()).json()["detail"]
    for peer in idle:
        peer.abort()
    assert all([await stream.ends_whole() for stream in streams])


async def test_idle_connections_to_the_admin_port_leave_descriptors_for_agents(rig, serve, origin):
    served = await serve("--upstream", f"feed={origin.url}", preexec_fn=with_file_limit(100, 100))
    url, token = served.admin()
    peers = [watcher := await connect(url)]
    try:
        watcher.send(request("/api/events", f"Authorization: Bearer {token}"))
        assert (await watcher.read_head()).status == 200
        for _ in range(120):
            peers.append(await connect(url))
            peers[-1].send(request("/api/runs"))
            assert (await peers[-1].read_message()).status == 401
        assert await (await Stream.open(served.url, origin)).ends_whole()
        await watcher.read_until(b"listener")
    finally:
        for peer in peers:
            peer.abort()


async def test_https_proxy_and_ssl_cert_file_are_enough(rig, serve, tmp_path, monkeypatch):
    authority, origin = Authority(tmp_path), Origin()
    tls = authority.server_context("api.test")
    listener = await asyncio.start_server(origin.on_connection, "127.0.0.1", 0, ssl=tls)
    async with gateway_to(listener.sockets[0].getsockname()[1]) as gateway:
        monkeypatch.setenv("https_proxy", f"http://{LOGIN}@{gateway.address}")
        monkeypatch.setenv("no_proxy", "elsewhere.test")
        monkeypatch.setenv("SSL_CERT_FILE", authority.file)
        served = await serve("--upstream", "api=https://api.test")
        call = asyncio.create_task(rig.fetch(f"{served.url}/api/x"))
        upstream = await origin.accept()
        await upstream.read_message()
        upstream.send(answer())
        assert (await call).body == b"fine"
        upstream.abort()
    listener.close()


async def test_an_agents_own_prometheus_folder_gets_none_of_our_series(rig, serve, tmp_path, monkeypatch):
    (folder := tmp_path / "metrics").mkdir()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(folder))
    served = await serve("--upstream", f"api={rig.upstream.url}")
    await rig.fetch(f"{served.url}/r/job/api/x")
    url, token = served.admin()
    scraped = await rig.fetch(f"{url}/metrics", headers={"Authorization": f"Bearer {token}"})
    assert b"headway_steps_total{" in scraped.body
    assert list(folder.iterdir()) == []
