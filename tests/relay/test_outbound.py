"""Reaching upstreams through a corporate proxy."""

import aiohttp
import pytest
from yarl import URL

from headway_proxy.config.sections import Outbound
from headway_proxy.relay.outbound import Egress, UnusableProxyError
from tests.relay.gateway import CREDENTIALS, LOGIN, gateway_to
from tests.relay.wire import answer, request

EVERYWHERE = {"HTTPS_PROXY": "secure.test:1", "http_proxy": "http://plain.test:2/"}


@pytest.fixture(autouse=True)
def no_proxies_of_the_machine(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_https_is_tunnelled_and_the_login_stays_with_the_proxy(
    rig, secure_url, authority, monkeypatch, scheme
):
    tls = authority.server_context("127.0.0.1") if scheme == "https" else None
    async with gateway_to(URL(secure_url).port, tls) as gateway:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{LOGIN}@{gateway.address}")
        await rig.start({"url": "https://api.test/v1"}, outbound={"ca_file": authority.file})
        client = await rig.send(request("/api/a", "Authorization: Bearer key"))
        upstream = await rig.origin.accept()
        for _ in range(2):  # The second goes through the same tunnel.
            forwarded = await upstream.read_message()
            assert (forwarded.first_line, forwarded.fields) == (
                "GET /v1/a HTTP/1.1",
                ["Authorization: Bearer key"],
            )
            upstream.send(answer())
            assert (await client.read_message()).body == b"fine"
            client.send(request("/api/a", "Authorization: Bearer key"))
        (asked,) = gateway.asked
        assert asked.first_line == "CONNECT api.test:443 HTTP/1.1"
        assert "Authorization" not in asked.headers


@pytest.mark.each_front
async def test_plain_http_goes_as_an_absolute_url_with_the_login_on_every_call(rig):
    async with gateway_to(rig.origin.port) as gateway:
        await rig.start({"url": "http://api.test:81/v1"}, outbound={"proxy": f"{LOGIN}@{gateway.address}"})
        call = request("/api/%7e?q=%2f", "Proxy-Authorization: Basic clients", method="POST", body=b"x")
        client, upstream = await rig.begin(call)
        upstream.send(answer())
        await client.read_message()
        client.send(call)
        second = await upstream.read_message()
        assert (second.first_line, second.body) == ("POST http://api.test:81/v1/%7e?q=%2f HTTP/1.1", b"x")
        assert second.headers.getall("Proxy-Authorization") == [CREDENTIALS]


@pytest.mark.parametrize(
    ("scheme", "login", "words"),
    [
        ("https", "me:hunter2", "wants other credentials"),
        ("http", "me:hunter2", "wants other credentials"),
        ("https", LOGIN, "would not connect"),
    ],
)
async def test_a_refusal_of_the_proxy_is_explained(rig, scheme, login, words):
    async with gateway_to(rig.origin.port) as gateway:
        gateway.refusal = "403 Forbidden"
        await rig.start({"url": f"{scheme}://api.test"}, outbound={"proxy": f"{login}@{gateway.address}"})
        received = await rig.ask(request("/api/"))
    assert received.status == 502
    assert words in received.json()["detail"]
    assert b"hunter2" not in received.body


@pytest.mark.each_front
async def test_a_proxy_that_is_down_is_not_gone_round(rig, closed_port):
    await rig.start(outbound={"proxy": f"127.0.0.1:{closed_port}"})
    assert "outbound proxy that could not be reached" in (await rig.ask(request("/api/"))).json()["detail"]
    assert rig.origin.peers == []


@pytest.mark.each_front
async def test_a_tunnel_does_not_excuse_a_certificate(rig, secure_url):
    async with gateway_to(URL(secure_url).port) as gateway:
        await rig.start({"url": "https://api.test"}, outbound={"proxy": f"{LOGIN}@{gateway.address}"})
        assert "tls_certificate_error" in (await rig.ask(request("/api/"))).headers["Proxy-Status"]


def chosen(url, environ, **settings):
    proxy = Egress(Outbound(**settings), environ).proxy_for(URL(url))
    return proxy and proxy.url.host


def test_each_scheme_has_its_variable_and_the_setting_beats_them():
    assert (chosen("https://a.test", EVERYWHERE), chosen("http://a.test", EVERYWHERE)) == (
        "secure.test",
        "plain.test",
    )
    assert chosen("https://a.test", {"HTTP_PROXY": "plain.test"}) is None
    assert chosen("https://a.test", {"ALL_PROXY": "any.test"}) == "any.test"
    assert chosen("https://a.test", EVERYWHERE, proxy="set.test") == "set.test"
    assert chosen("https://a.test", EVERYWHERE, proxy="off") is None


@pytest.mark.parametrize("host", ["localhost", "app.localhost", "127.0.0.1", "127.8.0.1", "[::1]", "0.0.0.0"])
def test_loopback_is_proxied_only_by_the_setting(host):
    assert chosen(f"http://{host}", EVERYWHERE) is None
    assert chosen(f"http://{host}", {}, proxy="set.test") == "set.test"


@pytest.mark.parametrize(
    ("entry", "direct", "proxied"),
    [
        ("corp.test", "corp.test", "notcorp.test"),
        (".Corp.test", "a.corp.test", "corp.test.example"),
        ("*.corp.test", "a.b.corp.test", "test"),
        ("corp.test:8443", "corp.test:8443", "corp.test"),
        ("192.0.2.0/25", "192.0.2.7", "192.0.2.200"),
        ("2001:db8::1", "[2001:db8::1]", "[2001:db8::2]"),
        ("[2001:db8::1]:443", "[2001:db8::1]", "[2001:db8::1]:444"),
    ],
)
def test_no_proxy(entry, direct, proxied):
    environ = EVERYWHERE | {"NO_PROXY": f"other.test, {entry},"}
    assert [chosen(f"https://{host}", environ) for host in (direct, proxied)] == [None, "secure.test"]
    assert chosen(f"https://{direct}", EVERYWHERE, no_proxy=[entry]) is None


@pytest.mark.parametrize("value", ["socks5://me:hunter2@any.test", "http://me:hunter2#@any.test"])
def test_a_variable_that_cannot_be_used_is_named_without_its_value(caplog, value):
    with pytest.raises(UnusableProxyError):
        chosen("https://a.test", {"ALL_PROXY": value})
    assert "ALL_PROXY cannot be used" in caplog.text
    assert "hunter2" not in caplog.text
    assert chosen("https://a.test", EVERYWHERE | {"ALL_PROXY": value}) == "secure.test"
    assert chosen("https://a.test", {"ALL_PROXY": value}, proxy="off") is None


async def test_a_socks_proxy_is_not_gone_round(rig, monkeypatch, closed_port):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{closed_port}")
    resolve = aiohttp.DefaultResolver.resolve

    def to_the_origin(resolver, host, *rest, **options):
        return resolve(resolver, "127.0.0.1", *rest, **options)

    monkeypatch.setattr(aiohttp.DefaultResolver, "resolve", to_the_origin)
    await rig.start({"url": f"http://api.test:{rig.origin.port}"})
    received = await rig.ask(request("/api/"))
    assert (received.status, rig.origin.peers) == (502, [])
    assert "SOCKS" in received.json()["detail"]
