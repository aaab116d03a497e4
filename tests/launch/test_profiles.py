"""A gateway that is named only in a profile of Anthropic's SDK keeps its calls and its token."""

import json

import pytest
from yarl import URL

from tests.launch.stage import python, staged
from tests.launch.test_environment import at_home, destination, planned  # noqa: F401
from tests.relay.authority import Authority
from tests.relay.gateway import LOGIN, gateway_to

GATEWAY, ANTHROPIC = "https://gateway.test/claude", "https://api.anthropic.com"


def write_profiles(folder, **urls):
    for name, url in urls.items():
        files = {
            "configs": {"base_url": url, "authentication": {"type": "user_oauth"}},
            "credentials": {"type": "oauth_token", "access_token": f"token-of-{name}"},
        }
        for kind, content in files.items():
            (folder / kind).mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / kind / f"{name}.json").touch(mode=0o600)
            (folder / kind / f"{name}.json").write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("profiles", "environ", "arguments", "is_guarded"),
    [
        (["default"], {}, "", True),
        (["work", "other"], {"ANTHROPIC_PROFILE": "work"}, "", True),
        (["work"], {"ANTHROPIC_API_KEY": "key"}, "profile='work'", False),
    ],
)
async def test_the_sdk_sends_a_profiles_token_only_to_its_gateway(
    stage, profiles, environ, arguments, is_guarded
):
    write_profiles(stage.folder / ".config/anthropic", **{name: f"{stage.url}/{name}" for name in profiles})
    code = f"""
import anthropic
anthropic.Anthropic({arguments}).messages.create(
    model="m", max_tokens=9, messages=[{{"role": "user", "content": "hi"}}])
"""
    async with staged(stage.folder) as egress:  # Anything for another host would end here.
        environ = environ | {"HTTPS_PROXY": egress.url, "NO_PROXY": "127.0.0.1"}
        ended = await stage.run(*python(code), env=environ, before=("env", "-u", "ANTHROPIC_BASE_URL"))
    assert (ended.status, egress.received) == (0, []), ended.err
    (request,) = stage.received
    assert request.path == f"/{profiles[0]}/v1/messages"
    assert request.headers["Authorization"] == f"Bearer token-of-{profiles[0]}"
    assert (ended.report["reached"], not ended.report["warnings"]) == (is_guarded, is_guarded)


async def test_a_key_in_code_goes_to_anthropic_and_not_to_the_profiles_gateway(stage):
    write_profiles(stage.folder / ".config/anthropic", default=f"{stage.url}/claude")
    code = """
import anthropic
for given in {}, {"auth_token": "token-of-default"}, {"api_key": "own-key"}, {"auth_token": "own-token"}:
    anthropic.Anthropic(**given).messages.create(
        model="m", max_tokens=9, messages=[{"role": "user", "content": "hi"}])
"""
    authority = Authority(stage.folder)
    async with (
        staged(stage.folder, authority.server_context("api.anthropic.com")) as own_host,
        gateway_to(URL(own_host.url).port) as egress,
    ):
        environ = {"HTTPS_PROXY": f"http://{LOGIN}@{egress.address}", "SSL_CERT_FILE": authority.file}
        ended = await stage.run(*python(code), env=environ, before=("env", "-u", "ANTHROPIC_BASE_URL"))
    assert (ended.status, ended.report["calls"]) == (0, 4), ended.err

    def received(host):
        return [(each.path, each.headers["Authorization"]) for each in host.received]

    assert received(stage) == [("/claude/v1/messages", "Bearer token-of-default")] * 2
    assert received(own_host) == [("/v1/messages", "Bearer own-key"), ("/v1/messages", "Bearer own-token")]


@pytest.mark.parametrize(
    ("program", "urls", "environ", "expected"),
    [
        ("agent", {"default": None, "work": f"{ANTHROPIC}/"}, {}, ANTHROPIC),
        ("agent", {"default": GATEWAY, "own": None}, {}, None),
        ("agent", {"default": GATEWAY, "own": None}, {"ANTHROPIC_PROFILE": "own"}, ANTHROPIC),
        ("agent", {"default": GATEWAY}, {"ANTHROPIC_AUTH_TOKEN": "t"}, None),
        ("agent", {"default": GATEWAY}, {"ANTHROPIC_FEDERATION_RULE_ID": "r"}, None),
        ("agent", {"default": GATEWAY}, {"ANTHROPIC_BASE_URL": "https://b.test"}, "https://b.test"),
        ("agent", {"default": GATEWAY}, {"ANTHROPIC_CUSTOM_HEADERS": "X-Api-Key: k"}, None),
        ("claude", {"default": GATEWAY}, {}, None),
        ("claude", {"default": GATEWAY}, {"ANTHROPIC_API_KEY": "k"}, ANTHROPIC),
        ("opencode", {"default": GATEWAY}, {}, ANTHROPIC),
    ],
)
def test_the_variable_is_set_only_where_the_destination_is_known(tmp_path, program, urls, environ, expected):
    write_profiles(tmp_path / "elsewhere", **urls)
    plan, given = planned(environ | {"ANTHROPIC_CONFIG_DIR": str(tmp_path / "elsewhere")}, [program])
    url = given.get("ANTHROPIC_BASE_URL")
    assert (url and destination(plan, url)) == expected
    assert bool(plan.warnings) == (expected is None)


def test_the_active_profile_is_followed_unless_a_dotenv_file_has_a_key(tmp_path):
    write_profiles(tmp_path / ".config/anthropic", work=GATEWAY)
    (tmp_path / ".config/anthropic/active_config").write_text("work\n")
    plan, environ = planned({})
    assert destination(plan, environ["ANTHROPIC_BASE_URL"]) == GATEWAY
    (tmp_path / "project/.env").write_text("ANTHROPIC_API_KEY=k")
    assert "ANTHROPIC_BASE_URL" not in planned({})[1]
