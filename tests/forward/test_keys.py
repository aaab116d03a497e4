"""Client keys on the paths that the forward proxy passes unjudged."""

from tests.forward.test_routing import KEY, get, login, play, secure_origin


async def test_another_path_of_a_listed_host_needs_a_key_too(site):
    origin, host = await secure_origin(site)
    await site.start({"api": f"https://{host}/v1"}, "tunnel", client_keys={"team": KEY})
    client = await site.connect(host, login("job:wrong"))
    client.send(get("/token", host))
    assert ((await client.read_message()).status, origin.peers) == (401, [])
    forwarded, _ = await play(await site.connect(host, login(f"job:{KEY}")), origin, get("/token", host))
    assert list(forwarded.headers) == ["Host", "Via"]
