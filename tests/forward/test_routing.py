"""Which hosts and paths are guarded, which pass, and which are refused."""

import aiohttp
import psutil
import pytest
from yarl import URL

from tests.forward.pool import login
from tests.forward.site import listening_ports, public_trust, server_context
from tests.relay.wire import answer, head

KEY = "a-client-key-for-tests-0123456789"
LAST_ANSWER = answer("Connection: close")


def get(target, host, *fields):
    return head(f"GET {target} HTTP/1.1", f"Host: {host}", *fields)


async def play(client, origin, sent=b"", reply=LAST_ANSWER):
    """What the host received, and what the client received."""
    client.send(sent)
    upstream = await origin.accept()
    forwarded = await upstream.read_message()
    upstream.send(reply)
    return forwarded, await client.read_message()


async def secure_origin(site):
    origin = await site.origin(server_context())
    return origin, f"localhost:{origin.port}"


@pytest.mark.parametrize("host", ["localhost", "LocalHost", "127.0.0.1"])
async def test_https_is_intercepted_and_judged_under_the_run_in_the_proxys_url(site, host):
    origin = await site.origin(server_context())
    target = f"{host}:{origin.port}"
    await site.start({"api": f"https://{target}"})
    client = await site.connect(target, login("job:"))
    forwarded, received = await play(client, origin, get("/find?q=1", target), answer(body=b"[]"))
    assert (forwarded.first_line, forwarded.fields) == ("GET /find?q=1 HTTP/1.1", [])
    assert [received.headers[f"Headway-{name}"] for name in ("Run", "Outcome")] == ["job", "empty"]


@pytest.mark.parametrize("by_connect", [False, True])
async def test_plain_http_is_judged_too(site, by_connect):
    origin = await site.origin()
    await site.start({"api": origin.url})
    target = origin.url.removeprefix("http://")
    if by_connect:
        client = await site.send(head(f"CONNECT {target} HTTP/1.1", login("job:")))
        await client.read_head()
        client.send(get("/x", target))
    else:
        client = await site.send(get(f"{origin.url}/x", target, login("job:")))
    forwarded, received = await play(client, origin)
    assert (forwarded.first_line, forwarded.fields) == ("GET /x HTTP/1.1", [])
    assert received.headers["Headway-Run"] == "job"


async def test_the_target_arrives_as_it_was_written(site):
    origin, host = await secure_origin(site)
    await site.start({"api": f"https://{host}/v1"})
    for rest in ("", "/", "?a=1", "/x?", "/%7e/a%2Fb/%zz?q=%2f+%20&r=/../?", "//twice//", "/a;b=c/[x]|y"):
        forwarded, _ = await play(await site.connect(host), origin, get(f"/v1{rest}", host))
        assert forwarded.first_line == f"GET /v1{rest} HTTP/1.1"


async def test_paths_that_the_reverse_proxy_reserves_belong_to_the_upstream(site):
    origin, host = await secure_origin(site)
    await site.start({"api": f"https://{host}"})
    for path in ("/_headway/health", "/r/other/api/x"):
        forwarded, received = await play(await site.connect(host, login("job:")), origin, get(path, host))
        assert (forwarded.first_line, received.headers["Headway-Run"]) == (f"GET {path} HTTP/1.1", "job")


async def test_the_longest_prefix_picks_the_upstream(site):
    origin, host = await secure_origin(site)
    prefixes = {"root": "", "deep": "/v1/admin", "one": "/v1"}
    await site.start({name: f"https://{host}{prefix}" for name, prefix in prefixes.items()})
    for path, name in (("/v1/admin/x", "deep"), ("/v1/administer", "one"), ("/v1", "one"), ("/v10", "root")):
        forwarded, received = await play(await site.connect(host), origin, get(path, host))
        assert forwarded.first_line == f"GET {path} HTTP/1.1"
        assert received.headers["Headway-Tool"].startswith(name)


async def test_a_path_outside_every_prefix_is_refused(site):
    origin, host = await secure_origin(site)
    await site.start({"api": f"https://{host}/v1"})
    client = await site.connect(host)
    for path, code in (("/v2", "unlisted-path"), ("/v1x", "unlisted-path"), ("/v1/../v2", "bad-address")):
        client.send(get(path, host))
        assert (await client.read_message()).json()["error"]["code"] == code
    assert origin.peers == []


async def test_when_tunnelling_such_a_path_passes_unjudged(site):
    origin, host = await secure_origin(site)
    await site.start({"api": f"https://{host}/v1"}, "tunnel")
    client = await site.connect(host, login("job:"))
    forwarded, received = await play(client, origin, get("/token", host, "Headway-Tool: x"))
    assert (forwarded.first_line, set(forwarded.headers)) == ("GET /token HTTP/1.1", {"Host", "Via"})
    assert (received.body, received.headers.get("Headway-Step")) == (b"fine", None)
    _, received = await play(client, origin, get("/v1/x", host))
    assert received.headers["Headway-Step"] == "1"


async def test_other_hosts_are_refused_by_default(site):
    listed, other = await site.origin(), await site.origin()
    await site.start({"api": listed.url})
    for line in (
        f"CONNECT 127.0.0.1:{other.port}",
        f"CONNECT localhost:{listed.port}",
        f"GET {other.url}/",
        f"GET https://127.0.0.1:{listed.port}/",
    ):
        received = await (await site.send(head(f"{line} HTTP/1.1", "Host: localhost"))).read_message()
        assert received.first_line == "HTTP/1.1 403 Host Is Not A Headway Upstream", line
        assert "forward.other_hosts" in received.json()["detail"]
    assert listed.peers == other.peers == []


async def test_a_tunnelled_host_shows_its_own_certificate_whatever_the_client_names(site):
    listed, host = await secure_origin(site)
    other = await site.origin(server_context())
    await site.start({"api": f"https://{host}"}, "tunnel")
    client = await site.connect(f"127.0.0.1:{other.port}", trust=public_trust(), name="localhost")
    forwarded, received = await play(client, other, get("/x", host), answer())
    assert (list(forwarded.headers), list(received.headers)) == (["Host"], ["Content-Length"])
    assert listed.peers == []


async def test_a_tunnel_carries_any_protocol_and_any_amount(site):
    listed, other = await site.origin(), await site.origin()
    await site.start({"api": listed.url}, "tunnel")
    client = await site.send(head(f"CONNECT 127.0.0.1:{other.port} HTTP/1.1"))
    await client.read_head()
    server = await other.accept()
    server.send(b"220 hello\r\n")
    assert await client.read(11) == b"220 hello\r\n"
    client.send(bytes(20_000_000))
    client.close()
    assert len(await server.read_to_close()) == 20_000_000


async def test_plain_http_to_another_host_passes_without_what_was_meant_for_headway(site):
    listed, other = await site.origin(), await site.origin()
    await site.start({"api": listed.url}, "tunnel")
    client = await site.send(get(f"{other.url}/x", "other", login("job:key"), "Headway-Run: job", "X-A: 1"))
    forwarded, received = await play(client, other)
    assert (list(forwarded.headers), received.body) == (["Host", "X-A", "Via"], b"fine")


async def test_with_client_keys_other_hosts_need_one_too(site):
    listed, other = await site.origin(), await site.origin()
    await site.start({"api": listed.url}, "tunnel", client_keys={"team": KEY})
    for line in (f"CONNECT 127.0.0.1:{other.port}", f"GET {other.url}/"):
        for fields in ((), (login("job:wrong"),)):
            client = await site.send(head(f"{line} HTTP/1.1", "Host: localhost", *fields))
            assert (await client.read_message()).status == 407
    assert other.peers == []
    forwarded, _ = await play(await site.send(get(f"{other.url}/", "localhost", login(f"job:{KEY}"))), other)
    assert list(forwarded.headers) == ["Host", "Via"]


async def test_with_client_keys_the_password_admits_a_call(site):
    origin, host = await secure_origin(site)
    await site.start({"api": f"https://{host}"}, client_keys={"team": KEY})
    client = await site.connect(host, login("job:-"))
    client.send(get("/", host))
    assert ((await client.read_message()).status, origin.peers) == (401, [])
    forwarded, received = await play(await site.connect(host, login(f"job:{KEY}")), origin, get("/", host))
    assert (list(forwarded.headers), received.headers["Headway-Step"]) == (["Host", "Via"], "1")


async def test_other_hosts_are_reached_through_the_outbound_proxy(site):
    listed, other, corporate = await site.origin(), await site.origin(), await site.origin()
    outbound = {"proxy": corporate.url.replace("//", "//me:pw@"), "no_proxy": ["localhost"]}
    await site.start({"api": listed.url}, "tunnel", outbound=outbound)
    forwarded, _ = await play(await site.send(get(f"{other.url}/x", "other", login("job:"))), corporate)
    assert (forwarded.first_line, forwarded.fields) == (f"GET {other.url}/x HTTP/1.1", [login("me:pw")])

    connect = f"CONNECT 127.0.0.1:{other.port} HTTP/1.1"
    client = await site.send(head(connect, login("job:")))
    await client.read_head()
    client.send(b"ping")
    tunnel = await corporate.accept()
    asked = await tunnel.read_head()
    assert (asked.first_line, asked.fields) == (connect, [login("me:pw")])
    tunnel.send(head("HTTP/1.1 200 OK"))
    assert await tunnel.read(4) == b"ping"
    tunnel.send(b"pong")
    assert await client.read(4) == b"pong"
    assert other.peers == []
    await play(await site.send(get(f"http://localhost:{other.port}/", "localhost")), other)


async def test_other_hosts_do_not_go_round_a_socks_proxy(site, monkeypatch):
    listed, other = await site.origin(), await site.origin()
    for name in ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{listed.port}")
    await site.start({"api": listed.url}, "tunnel")
    # The resolver takes this for loopback, but to Headway it is a name like any other.
    client = await site.send(head(f"CONNECT 127.1:{other.port} HTTP/1.1", login("job:")))
    assert ((await client.read_message()).status, other.peers) == (502, [])


async def test_a_reload_changes_what_is_intercepted(site):
    old, new = await site.origin(), await site.origin()
    await site.start({"api": old.url})
    site.server.reconfigure(site.config({"api": new.url}))
    _, received = await play(await site.send(get(f"{new.url}/", "localhost")), new)
    assert received.headers["Headway-Step"] == "1"
    assert (await (await site.send(get(f"{old.url}/", "localhost"))).read_message()).status == 403


async def test_the_relay_behind_mitmdump_serves_nobody_else(site):
    origin = await site.origin()
    earlier = listening_ports(psutil.Process())
    await site.start({"api": origin.url})
    public = {URL(url).port for url in (site.server.url, site.server.admin_url, site.forward.url)}
    (private,) = listening_ports(psutil.Process()) - earlier - public
    url = f"http://127.0.0.1:{private}/api/x"
    async with aiohttp.request("GET", url, headers={"Headway-Relay-Token": "a-guess"}) as response:
        assert (response.status, origin.peers) == (403, [])


async def test_the_forward_port_is_no_base_url_but_leads_to_the_reverse_one(site):
    await site.start({"api": (await site.origin()).url}, "tunnel")
    client = await site.send(get("/api/x", site.forward.url.removeprefix("http://")))
    assert (await client.read_message()).json()["error"]["code"] == "not-a-proxy-request"
    await site.start({"api": (await site.origin()).url}, "refuse")
    client = await site.send(get(f"{site.server.url}/_headway/health", site.server.url[7:]))
    assert (await client.read_message()).status == 200


@pytest.mark.parametrize("other_hosts", ["refuse", "tunnel"])
async def test_a_request_that_names_another_host_than_its_connect_goes_nowhere(site, other_hosts):
    (first, host), (second, other) = await secure_origin(site), await secure_origin(site)
    await site.start({"first": f"https://{host}", "second": f"https://{other}"}, other_hosts)
    for sent in (get("/", other), get("/", "127.0.0.1"), get(f"https://{other}/", host), get("/", "[")):
        client = await site.connect(host)
        client.send(sent)
        assert (await client.read_message()).status == 421, sent
    assert first.peers == second.peers == []


async def test_sni_picks_neither_the_certificate_nor_the_host(site):
    first, second = await site.origin(server_context()), await site.origin(server_context())
    target = f"127.0.0.1:{first.port}"
    await site.start({"first": f"https://{target}", "second": f"https://localhost:{second.port}"})
    with pytest.raises(OSError, match="not valid for 'localhost'"):
        await site.connect(target, name="localhost")
    careless = public_trust()
    careless.check_hostname = False
    careless.load_verify_locations(site.forward.ca_file)
    await play(await site.connect(target, trust=careless, name="localhost"), first, get("/", target))
    assert second.peers == []


async def test_a_head_without_end_is_cut_off(site):
    await site.start({"api": (await site.origin()).url})
    client = await site.send(b"GET / HTTP/1.1\r\nX-Long: ")
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(64):
            client.send(b"x" * 2**20)
            await client.writer.drain()
