"""The OpenAPI description against what is served, and the token against all of it."""

import re

import jsonschema
import pytest
from aiohttp import web
from openapi_spec_validator import validate

from tests.admin.desk import ask, get, go_round, resume, with_routes
from tests.harness import ADMIN_TOKEN, Proxy, bearer


async def greet(request):
    """Say hello."""
    return web.json_response({"hello": request.match_info["name"]})


@pytest.fixture
async def proxy(rig):
    async with with_routes(rig, web.post("/api/greet/{name:\\w+}", greet)) as server:
        yield Proxy(rig, server.url, server.admin_url, None)


def operations(description):
    return [
        (method, path, one) for path, item in description["paths"].items() for method, one in item.items()
    ]


def conforms(description, operation, seen):
    schema = operation["responses"][str(seen.status)]["content"][seen.headers["Content-Type"]]["schema"]
    jsonschema.validate(seen.json(), schema | {"components": description["components"]})


async def test_it_is_valid_and_lists_the_routes_of_other_parts(proxy):
    description = await get(proxy, "openapi.json")
    validate(description)
    assert description["paths"]["/api/greet/{name}"]["post"]["summary"] == "Say hello."
    assert (await ask(proxy, "greet/you", method="POST")).json() == {"hello": "you"}


async def test_every_typed_answer_is_as_described(proxy):
    await go_round(proxy)
    await resume(proxy, note="Try again.", extra_steps=1)
    await go_round(proxy)
    description = await get(proxy, "openapi.json")
    typed = [one for one in operations(description) if "operationId" in one[2]]
    assert len(typed) == 9
    for method, path, operation in typed:
        address = path.removeprefix("/api/")
        body = {"json": {"extra_cost": 1}} if "{quota}" in path else {}
        requests = {200: (address.format(run="job", quota="day"), body)}
        if "{" in path:
            requests[404] = (address.format(run="nobody", quota="year"), body)
        if "400" in operation["responses"]:
            requests[400] = (address.format(run="job", quota="day") + "?limit=0", {"data": b"["})
        for status, (target, options) in requests.items():
            seen = await ask(proxy, target, method=method, **options)
            assert seen.status == status
            conforms(description, operation, seen)


@pytest.mark.parametrize("headers", [{}, bearer("wrong"), {"Cookie": f"token={ADMIN_TOKEN}"}])
async def test_nothing_is_served_without_the_token(proxy, headers):
    await go_round(proxy, "private-name")
    routes = [(method, path) for method, path, _ in operations(await get(proxy, "openapi.json"))]
    for method, path in [*routes, ("get", "/nowhere"), ("post", "/")]:
        address = proxy.admin_url + re.sub(r"\{\w+\}", "private-name", path) + f"?token={ADMIN_TOKEN}"
        seen = await proxy.rig.fetch(address, method=method, headers=headers)
        assert (seen.status, seen.headers["WWW-Authenticate"]) == (401, "Bearer"), path
        assert b"private-name" not in seen.body
    assert (await proxy.state("private-name"))["state"] == "stopped"


async def test_the_read_only_token_sees_everything_and_changes_nothing(rig):
    proxy = await rig.start(admin={"listen": "127.0.0.1:0", "token": ADMIN_TOKEN, "read_token": "viewer"})
    await go_round(proxy)
    before = await get(proxy, "runs/job")
    for method, path, _ in operations(await get(proxy, "openapi.json")):
        if path != "/api/events":  # It never ends.
            address = proxy.admin_url + path.format(run="job", quota="day")
            seen = await rig.fetch(address, method=method, headers=bearer("viewer"))
            assert seen.status == (200 if method == "get" else 403), path
    assert await get(proxy, "runs/job") == before


async def test_the_page_is_the_same_with_the_token_and_allows_nothing_from_outside(proxy):
    shell = await proxy.rig.fetch(f"{proxy.admin_url}/")
    page = await proxy.rig.fetch(f"{proxy.admin_url}/", headers=bearer(ADMIN_TOKEN))
    assert (shell.status, page.status, shell.body) == (401, 200, page.body)
    policy = shell.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert not re.search(r"unsafe-|\*|https?:", policy)
