"""The official client signs in to a server that it knows only by Headway's address."""

from urllib.parse import parse_qs

import pytest
from mcp.client.oauth import (
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    RegisteredClient,
    ServerSettings,
    client_credentials,
)
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from starlette.responses import JSONResponse

from tests.protocols.mcp.library import library
from tests.protocols.mcp.sessions import connect


class Verifier:
    async def verify_token(self, token):
        return AccessToken(token=token, client_id="agent", scopes=[], resource=token.removeprefix("for-"))


def protected_app(origin):
    """The server is its own issuer. Its tokens are good only for the resource that they were asked for."""
    auth = AuthSettings(issuer_url=origin, resource_server_url=f"{origin}/mcp", validate_token_resource=True)
    server = library(auth=auth, token_verifier=Verifier())

    @server.custom_route("/.well-known/oauth-authorization-server", ["GET"])
    async def metadata(request):
        return JSONResponse({"issuer": origin, "token_endpoint": f"{origin}/token"})

    @server.custom_route("/token", ["POST"])
    async def token(request):
        resource = parse_qs((await request.body()).decode())["resource"][0]
        return JSONResponse({"access_token": f"for-{resource}", "token_type": "Bearer"})

    return server.streamable_http_app()


@pytest.fixture(scope="module")
def origin(serve_app):
    return serve_app(protected_app)


def signing_in(url, issuer, resource):
    client = RegisteredClient(issuer=issuer, client_id="agent", client_secret="secret")
    settings = ServerSettings(client=client, grant=client_credentials, scopes=[], resource=resource)
    app = OAuthApp("agent", store=InMemoryOAuthStore(), server_settings={url: settings})
    return connect(url, auth=app.auth(url, user_id="reader"))


async def test_discovery_works_behind_a_prefix_even_in_a_stopped_run(rig, origin):
    proxy = await rig.start({"url": origin})
    url = f"{proxy.url}/r/job/api/mcp"
    await proxy.call("/anything")
    await proxy.order("stop")
    async with signing_in(url, origin, resource=f"{origin}/mcp") as client:
        assert (await client.list_tools()).tools
        await proxy.order("resume")
        assert not (await client.call_tool("book", {"shelf": 1})).is_error


async def test_the_client_has_to_be_told_the_servers_own_address(rig, origin):
    proxy = await rig.start({"url": origin})
    mismatch = pytest.RaisesExc(OAuthError, match="different resource")
    with pytest.RaisesGroup(mismatch, allow_unwrapped=True, flatten_subgroups=True):
        async with signing_in(f"{proxy.url}/r/job/api/mcp", origin, resource=None):
            pass
