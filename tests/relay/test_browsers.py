"""Which callers count as a web page. tests/serving has the same with a real browser."""

import pytest

from tests.relay.wire import head

BROWSER = "Accept-Language: en"


def call(host, *fields, target="/api/x"):
    return head(f"GET {target} HTTP/1.1", f"Host: {host}", *fields)


@pytest.mark.parametrize(
    "fields",
    [
        ["localhost:8787", "Origin: https://page.test"],
        ["localhost:8787", "Origin: http://localhost:3000"],
        ["localhost:8787", "Origin: null"],
        ["localhost:8787", "Sec-Fetch-Site: cross-site"],
        ["localhost:8787", "Sec-Fetch-Site: same-site"],
        ["localhost:8787", "Origin: https://page.test", "Connection: Upgrade", "Upgrade: websocket"],
        ["rebound.test:8787", BROWSER],
        ["0.0.0.0:8787", BROWSER],
        ["[::ffff:7f00:1]:8787", BROWSER],
        ["rebound.test:8787", "Accept-Language: *"],
        ["localhost.rebound.test", "Origin: http://localhost.rebound.test"],
    ],
    ids=" ".join,
)
async def test_a_foreign_page_is_refused(rig, fields):
    await rig.start(allowed_origins=["https://app.test"])
    for target in ("/api/x", "/_headway/runs/job"):
        refused = await rig.ask(call(*fields, target=target))
        assert refused.status == 403
        assert "allowed_origins" in refused.json()["detail"]
    assert rig.origin.peers == []


@pytest.mark.parametrize(
    "fields",
    [
        ["headway.corp.test"],
        ["headway.corp.test", "Accept-Language: *", "Sec-Fetch-Mode: cors"],  # Node's fetch.
        ["headway:8787", BROWSER],  # A scraper that copies a browser's headers.
        ["host.docker.internal:8787", BROWSER],
        ["[::1]:8787", BROWSER, "Sec-Fetch-Site: none"],  # The address bar.
        ["127.0.0.1:8787", "Origin: http://127.0.0.1:8787"],
        ["localhost:8787", "Origin: https://app.test", "Sec-Fetch-Site: cross-site"],
        ["app.test", BROWSER],
    ],
    ids=" ".join,
)
async def test_anyone_else_is_served(rig, fields):
    await rig.start(allowed_origins=["HTTPS://App.test:443/"])
    assert (await rig.call(call(*fields)))[1].status == 200
