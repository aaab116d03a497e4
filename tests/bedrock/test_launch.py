"""Bedrock under `headway run`. AWS's own names lead only to a scripted server, through an outbound proxy."""

import json
import os
import sys
from base64 import b64encode
from pathlib import Path

import pytest

from headway_proxy.config import Config
from headway_proxy.launch.bedrock import ANTHROPIC_VARIABLE, AWS_VARIABLE, LITELLM_VARIABLE
from headway_proxy.launch.plan import Plan
from headway_proxy.launch.routes import Mount
from headway_proxy.protocols.llm.base import STOPPED_LINE
from tests.bedrock.server import (
    API_KEY,
    KEY_ID,
    KEYS,
    OTHER_KEY_ID,
    OTHER_SECRET,
    SECRET,
    in_place_of_aws,
)
from tests.clients.agents.clients import ClaudeCode, Client
from tests.clients.frameworks.wire_formats import Move
from tests.forward.programs import mitmdump
from tests.launch.stage import STOPPED, python

MOUNT = Mount("http://127.0.0.1:9", "job")
BOTH = {AWS_VARIABLE, ANTHROPIC_VARIABLE}
STATIC = f"aws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
SSO = "sso_session = company\nsso_role_name = Developer\n"
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}
ROOT = str(Path(__file__).parents[2])


def agent(tmp_path, code):
    client = Client(tmp_path)
    client.command = python(
        f"import sys; sys.path.append({ROOT!r}); from tests.bedrock.agents import *; {code}"
    )
    return client


async def test_a_client_goes_to_the_region_that_its_code_names_with_the_keys_of_a_dotenv(bedrock, tmp_path):
    code = "import dotenv; dotenv.load_dotenv('.env'); print(Converse(None, True, region='eu-west-1').run())"
    client = agent(tmp_path, code)
    (client.project / ".env").write_text(f"AWS_ACCESS_KEY_ID={KEY_ID}\nAWS_SECRET_ACCESS_KEY={SECRET}\n")
    async with in_place_of_aws(bedrock, tmp_path) as outbound:
        ended = await client.run_bare(bedrock, env=outbound | NO_METADATA | {"AWS_REGION": "us-east-1"})
    assert (ended.status, ended.report["steps"], STOPPED_LINE in ended.out) == (STOPPED, 10, True), ended.err
    assert {asked.host for asked in bedrock.asked} == {"bedrock-runtime.eu-west-1.amazonaws.com"}


async def test_forward_mode_stops_a_client_whose_keys_headway_cannot_know(bedrock, tmp_path):
    keys = f"aws_access_key_id={OTHER_KEY_ID!r}, aws_secret_access_key={OTHER_SECRET!r}"
    client = agent(tmp_path, f"Converse(None, True, region='us-west-2', {keys}).run()")
    path = os.pathsep.join([str(mitmdump().parent), os.environ["PATH"]])
    async with in_place_of_aws(bedrock, tmp_path) as outbound:
        ended = await client.run_bare(bedrock, "--forward", env=outbound | KEYS | {"PATH": path})
    assert (ended.status, ended.report["steps"], "HeadwayStopped" in ended.err) == (STOPPED, 10, True), (
        ended.err
    )
    assert ended.report["spend"]["tokens"] == 16_300
    assert not any(b"[Headway]" in asked.raw for asked in bedrock.asked)


async def test_claude_code_is_told_and_wrapped_up(bedrock, tmp_path):
    client = ClaudeCode(tmp_path)
    client.command = ("claude", "--allowedTools=Bash", "-p", "Do the job.")
    client.environ = client.environ[1:]
    (tmp_path / ".claude").mkdir()
    own = KEYS | {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "us-west-2"}
    (tmp_path / ".claude/settings.json").write_text(json.dumps({"env": own}))
    bedrock.model = lambda asked: client.shell("git status") if asked.body.get("tools") else Move("A title")
    async with in_place_of_aws(bedrock, tmp_path) as outbound:
        ended = await client.run_bare(bedrock, env=outbound | KEYS)
    assert (ended.status, ended.report["steps"], STOPPED_LINE in ended.out) == (STOPPED, 10, True), ended.err
    assert {asked.host for asked in bedrock.completions} == {"bedrock-runtime.us-west-2.amazonaws.com"}
    assert bedrock.completions[-1].body["tool_choice"] == {"type": "none"}


@pytest.fixture
def planned(tmp_path, monkeypatch):
    def plan(environ, command=(sys.executable, "agent.py"), profiles="", **options):
        (tmp_path / ".aws").mkdir(exist_ok=True)
        (tmp_path / ".aws/config").write_text(profiles)
        made = Plan(Config(), command, environ, **options)
        return made, {name for name, url in made.environment(MOUNT).items() if "/r/job/bedrock" in url} - {
            "HEADWAY_URL_BEDROCK",
            "HEADWAY_URL_BEDROCK_2",
        }

    monkeypatch.chdir(tmp_path)
    return plan


@pytest.mark.parametrize(
    ("environ", "profiles", "redirected"),
    [
        (KEYS, f"[default]\n{SSO}", BOTH),
        ({}, f"[default]\n{STATIC}", BOTH),
        ({"AWS_PROFILE": "a"}, f"[profile a]\n{STATIC}[profile b]\n{SSO}", BOTH),
        ({"AWS_BEARER_TOKEN_BEDROCK": API_KEY}, "[default]\nregion = eu-west-1", {ANTHROPIC_VARIABLE}),
        ({}, "", set()),  # Such as an instance's role.
        ({}, f"[default]\n{STATIC}[profile b]\n{SSO}", set()),
        (KEYS | {"AWS_PROFILE": "b"}, f"[profile b]\n{SSO}", set()),
        ({}, f"[default]\n{STATIC}role_arn = arn:aws:iam::1:role/a", set()),
        ({"AWS_BEARER_TOKEN_BEDROCK": API_KEY}, "", set()),
        (KEYS | {"AWS_USE_FIPS_ENDPOINT": "true"}, "", set()),
        (KEYS, "[default]\nendpoint_url = https://a.test", set()),
        (KEYS | {ANTHROPIC_VARIABLE: "https://b.test"}, "[default]\nservices = own", {ANTHROPIC_VARIABLE}),
        (
            {ANTHROPIC_VARIABLE: "https://b.test", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1"},
            "",
            {ANTHROPIC_VARIABLE},
        ),
        (KEYS, "not an INI file", BOTH),
        (KEYS | {"AWS_ENDPOINT_URL": "https://a.test"}, "", {AWS_VARIABLE}),
        (KEYS | {LITELLM_VARIABLE: "https://a.test"}, "", BOTH | {LITELLM_VARIABLE}),
        (KEYS | {LITELLM_VARIABLE: "https://bedrock-runtime.us-east-1.amazonaws.com"}, "", BOTH),
    ],
)
def test_clients_are_redirected_only_if_they_will_still_work(planned, environ, profiles, redirected):
    assert planned(environ, profiles=profiles)[1] == redirected


@pytest.mark.parametrize(
    ("command", "is_python"),
    [
        (["uv", "run", "agent"], True),
        (["timeout", "60", "python3.12", "-m", "agent"], True),
        (["node", "agent.mjs", "Fix main.py"], False),
        (["timeout", "600", "claude", "-p", "Fix main.py"], False),
        (["sh", "-c", "bun agent.ts 'Fix main.py'"], False),
        (["sh", "start.sh"], False),
    ],
)
def test_what_may_be_the_javascript_sdk_is_not_sent_to_a_port_without_http2(planned, command, is_python):
    assert (AWS_VARIABLE in planned(KEYS, command)[1]) == is_python


def test_claude_code_with_temporary_keys_is_pointed_to_forward_mode(planned):
    environ = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
    plan, redirected = planned(environ | KEYS, ["claude", "--settings", '{"awsCredentialExport": "./keys"}'])
    assert (redirected, "--forward" in plan.warnings[0]) == (set(), True)
    plan, redirected = planned(environ, ["claude"], f"[default]\n{SSO}", forward=True)
    assert (redirected, plan.warnings) == (set(), [])
    assert plan.config.upstreams["bedrock"].url == "https://bedrock-runtime.eu-west-1.amazonaws.com"


def test_a_gateway_in_claude_codes_settings_is_outranked_and_kept(planned, tmp_path):
    own = {
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
        ANTHROPIC_VARIABLE: "https://a.test/x",
    }
    plan, _ = planned({}, ["claude", "--settings", json.dumps({"env": own})])
    url = json.loads((tmp_path / plan.command(MOUNT, lambda: tmp_path)[2]).read_text())["env"][
        ANTHROPIC_VARIABLE
    ]
    upstream = plan.config.upstreams[url.split("/")[-2]]
    assert (upstream.url, upstream.relocated("/model/m/invoke", {}), url[-2:]) == (
        "https://a.test",
        None,
        "/x",
    )


def test_each_call_goes_to_the_host_that_its_client_would_have_chosen(planned):
    upstream = planned(KEYS)[0].config.upstreams["bedrock"]
    scope = "Credential=A/20260101/cn-north-1/bedrock/aws4_request"
    short_term = b64encode(f"bedrock.amazonaws.com/?X-Amz-{scope.replace('/', '%2F')}".encode()).decode()
    for credential in (f"AWS4-HMAC-SHA256 {scope}", f"Bearer bedrock-api-key-{short_term}"):
        paths = ("/model/m/converse", "/inference-profiles", "/v1/agents")
        assert [upstream.relocated(path, {"Authorization": credential}) for path in paths] == [
            "https://bedrock-runtime.cn-north-1.amazonaws.com.cn",
            "https://bedrock.cn-north-1.amazonaws.com.cn",
            "https://bedrock.cn-north-1.amazonaws.com.cn/anthropic",
        ]
    for credential in (f"Bearer {API_KEY}", "AWS4-HMAC-SHA256 Credential=A/20260101/a.test#/bedrock/"):
        with pytest.raises(LookupError, match="AWS_REGION"):
            upstream.relocated("/model/m/converse", {"Authorization": credential})
    assert SECRET not in repr(upstream) + upstream.model_dump_json()
