"""Where the command's calls are sent. Plans that name a real provider are only read, never run."""

import json
import socket
from base64 import b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway_proxy.config import Config
from headway_proxy.launch.plan import Plan
from headway_proxy.launch.routes import Mount, Routes
from tests.launch.stage import python

MOUNT = Mount("http://127.0.0.1:9", "job")
RUN = "http://127.0.0.1:9/r/job"


@pytest.fixture(autouse=True)
def at_home(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path))


def planned(environ, command=("agent",), **config):
    plan = Plan(Config.model_validate(config), command, environ)
    return plan, plan.environment(MOUNT)


def destination(plan, url):
    """Where the proxy would send a call to this URL."""
    name, slash, rest = url.removeprefix(f"{RUN}/").partition("/")
    return plan.config.upstreams[name].url + slash + rest


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


async def test_the_official_sdks_reach_their_gateways_through_the_run(stage):
    code = """
import os, anthropic, openai, urllib.request
from google import genai
openai.OpenAI(api_key="k").chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
openai.AzureOpenAI(api_key="k", api_version="1").chat.completions.create(
    model="m", messages=[{"role": "user", "content": "ho"}])
anthropic.Anthropic(api_key="k").messages.create(
    model="m", max_tokens=9, messages=[{"role": "user", "content": "hi"}])
with genai.Client(api_key="k", http_options={"api_version": "v1beta"}) as client:
    client.models.generate_content(model="m", contents="hi")
urllib.request.urlopen(os.environ["HEADWAY_URL_WEB_SEARCH"] + "/find")
urllib.request.urlopen("{HEADWAY_URL}/_headway/runs/{HEADWAY_RUN}".format(**os.environ))
"""
    environ = {
        "OPENAI_BASE_URL": stage.url.replace("//", "//me:p%40ss@") + "/team/v1/",
        "ANTHROPIC_BASE_URL": f"{stage.url}/claude",
        "AZURE_OPENAI_ENDPOINT": f"{stage.url}/",
        "http_proxy": stage.url,  # A call sent to it would arrive with the run's prefix still on.
    }
    ended = await stage.run("--upstream", f"web-search={stage.url}/s", "--", *python(code), env=environ)
    assert ended.status == 0, ended.err
    assert [request.raw_path for request in stage.received] == [
        "/team/v1/chat/completions",
        "/openai/deployments/m/chat/completions?api-version=1",
        "/claude/v1/messages",
        "/v1beta/models/m:generateContent",
        "/s/find",
    ]
    assert all("headway" in request.headers["Via"] for request in stage.received)
    assert stage.received[0].headers["Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"
    assert "p%40ss" not in ended.err + json.dumps(ended.report)


def test_with_no_gateway_each_variable_leads_to_its_provider():
    plan, environ = planned({"OPENAI_BASE_URL": " "})
    assert {name: destination(plan, url) for name, url in environ.items() if "BASE" in name} == {
        "OPENAI_BASE_URL": "https://api.openai.com/v1",
        "OPENAI_API_BASE": "https://api.openai.com/v1",
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
        "OLLAMA_API_BASE": "http://127.0.0.1:11434",
        "OPENROUTER_API_BASE": "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL": "https://openrouter.ai/api/v1",
        "GROQ_BASE_URL": "https://api.groq.com",
        "GROQ_API_BASE": "https://api.groq.com/openai/v1",
        "DEEPSEEK_API_BASE": "https://api.deepseek.com/beta",
        "MISTRAL_BASE_URL": "https://api.mistral.ai/v1",
        "MISTRAL_API_BASE": "https://api.mistral.ai/v1",
        "MISTRAL_AZURE_API_BASE": "https://api.mistral.ai/v1",
        "XAI_API_BASE": "https://api.x.ai/v1",
    }
    assert {upstream.protocol for upstream in plan.config.upstreams.values()} == {"llm"}
    assert (plan.config.listen.port, plan.config.admin.listen.port, plan.warnings) == (0, 0, [])


@pytest.mark.parametrize(
    ("base_url", "api_base"),
    [("https://a.test/v1?key=1", ""), ("", "https://b.test/x"), ("https://a.test/v1", "http://b.test:81/v1")],
)
def test_each_openai_variable_keeps_its_gateway_or_follows_the_other(base_url, api_base):
    plan, environ = planned({"OPENAI_BASE_URL": base_url, "OPENAI_API_BASE": api_base})
    assert destination(plan, environ["OPENAI_BASE_URL"]) == (base_url or api_base)
    assert destination(plan, environ["OPENAI_API_BASE"]) == (api_base or base_url)


def test_azure_users_get_no_variable_that_langchain_would_refuse():
    assert "OPENAI_API_BASE" not in planned({"AZURE_OPENAI_API_KEY": "k"})[1]


@pytest.mark.parametrize("url", ["https://a.test", "https://a.test/v1"])
def test_a_configured_upstream_outranks_the_variable_and_keeps_its_settings(url):
    upstreams = {"openai": {"url": url, "timeout": "5s"}}
    plan, environ = planned({"OPENAI_BASE_URL": "https://b.test"}, upstreams=upstreams)
    assert destination(plan, environ["OPENAI_BASE_URL"]) == "https://a.test/v1"
    assert (plan.config.upstreams["openai"].protocol, plan.config.upstreams["openai"].timeout) == ("llm", 5)


@pytest.mark.parametrize("url", ["me:secret@a.test/v1", "unix:///secret", "https://a.test/secret/../v1"])
def test_a_url_that_cannot_be_relayed_is_left_alone_and_not_quoted(url):
    plan, environ = planned({"OPENAI_BASE_URL": url})
    assert (environ["OPENAI_BASE_URL"], environ.get("OPENAI_API_BASE")) == (url, None)
    (warning,) = plan.warnings
    assert warning.startswith("OPENAI_BASE_URL is left as it is")
    assert "secret" not in warning


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from(["", "http://", "https://u:p@"]), st.text("ab1.:/?#@[]% \né"))
def test_any_text_gets_a_route_or_a_warning(start, rest):
    routes = Routes({})
    route = routes.through("openai", start + rest, "OPENAI_BASE_URL")
    assert (route is None) == bool(routes.warnings) == (not routes.upstreams)


def test_a_gateway_in_a_dotenv_file_is_neither_hidden_nor_followed(tmp_path):
    write(tmp_path / "project/.env", 'export OPENAI_BASE_URL="https://a.test/v1"\n# ANTHROPIC_BASE_URL=x\n')
    plan, environ = planned({})
    assert "openai" not in plan.config.upstreams
    assert not {"OPENAI_BASE_URL", "OPENAI_API_BASE"} & environ.keys()
    assert ".env sets OPENAI_BASE_URL" in plan.warnings[0]


@pytest.mark.parametrize(
    ("text", "is_guarded"),
    [
        ("\ufeffOPENAI_BASE_URL = 'https://a.test' # ours\r\n", False),
        ('source "other file"\nOPENAI_BASE_URL=${GATEWAY}', False),
        ('HELP="Set\nOPENAI_BASE_URL=https://a.test\nfor a gateway"', True),
        ("OPENAI_BASE_URL= # none", True),
    ],
)
def test_a_dotenv_file_is_read_as_its_loaders_read_it(tmp_path, caplog, text, is_guarded):
    write(tmp_path / "project/.env", text)
    assert ("OPENAI_BASE_URL" in planned({})[1], caplog.text) == (is_guarded, "")


@pytest.mark.parametrize("name", ["project/.env.local", ".env", ".gemini/.env"])
def test_so_is_one_in_any_other_file_that_loaders_look_for(tmp_path, name):
    write(tmp_path / name, "GOOGLE_GEMINI_BASE_URL=https://a.test\n")
    assert "GOOGLE_GEMINI_BASE_URL" not in planned({})[1]


@pytest.mark.parametrize(
    ("base_url", "sent"),
    [("", "/v1/messages"), ("https://api.anthropic.com/", "/v1/messages"), ("https://a.test", "/messages")],
)
def test_a_path_without_a_version_gets_one_only_on_anthropics_own_host(base_url, sent):
    upstream = planned({"ANTHROPIC_BASE_URL": base_url})[0].config.upstreams["anthropic"]
    paths = ["/messages", "/v1/messages?beta=true", "/api/hello"]
    assert [upstream.completed(path) for path in paths] == [sent, *paths[1:]]


@pytest.mark.parametrize(
    ("variable", "added", "sent"),
    [
        ("GROQ_API_BASE", "/chat/completions", "/openai/v1/chat/completions"),  # LiteLLM.
        ("GROQ_API_BASE", "/openai/v1/chat/completions", "/openai/v1/chat/completions"),  # LangChain.
        ("XAI_API_BASE", "/v1/models", "/v1/models"),
        ("MISTRAL_API_BASE", "/v1/ocr", "/v1/ocr"),
        ("OPENROUTER_API_BASE", "/alpha/decisions", "/api/alpha/decisions"),
    ],
)
def test_clients_that_differ_on_a_variables_version_all_reach_the_right_path(variable, added, sent):
    plan, environ = planned({})
    name, slash, rest = environ[variable].removeprefix(f"{RUN}/").partition("/")
    assert plan.config.upstreams[name].completed(slash + rest + added) == sent


def test_a_configured_url_may_hold_the_version_that_a_client_adds():
    plan, environ = planned(
        {"OLLAMA_BASE_URL": "http://b.test/v1"},
        upstreams={"groq": "https://a.test/openai/v1", "ollama": "http://a.test"},
    )
    assert plan.config.upstreams["groq"].completed("/openai/v1/chat/completions") == "/chat/completions"
    assert (environ["OLLAMA_HOST"], environ["OLLAMA_BASE_URL"]) == (f"{RUN}/ollama", f"{RUN}/ollama/v1")


@pytest.mark.parametrize(
    ("given", "unset"),
    [
        ({"GROQ_BASE_URL": "https://a.test"}, "GROQ_API_BASE"),
        ({"LANGSMITH_GATEWAY": "true"}, "DEEPSEEK_API_BASE"),
        ({}, "OLLAMA_BASE_URL"),
    ],
)
def test_no_variable_is_added_that_would_change_where_a_client_goes(given, unset):
    assert unset not in planned(given)[1]


def test_forward_mode_leaves_the_host_of_xais_grpc_to_a_tunnel():
    assert "xai" not in Plan(Config(), ["agent"], {}, forward=True).config.upstreams


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("gpu.test", "http://gpu.test:11434"),
        ("gpu.test:81/a", "http://gpu.test:81/a"),
        ("https://gpu.test",) * 2,
    ],
)
def test_ollamas_host_may_lack_a_scheme_and_a_port(host, url):
    plan, environ = planned({"OLLAMA_HOST": host})
    assert destination(plan, environ["OLLAMA_HOST"]) == url


def test_a_command_that_may_start_ollama_itself_keeps_the_address_to_listen_on():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        plan, environ = planned({"OLLAMA_HOST": f"0.0.0.0:{port}"})
        assert destination(plan, environ["OLLAMA_HOST"]) == f"http://127.0.0.1:{port}"
    assert planned({"OLLAMA_HOST": f"0.0.0.0:{port}"})[1]["OLLAMA_HOST"] == f"0.0.0.0:{port}"


def test_gemini_clis_own_choice_of_sign_in_stands(tmp_path):
    key = {"GEMINI_API_KEY": "k"}
    assert planned(key)[1]["GEMINI_CLI_AUTH_OVERRIDE"] == "gemini-api-key"
    assert "GEMINI_CLI_AUTH_OVERRIDE" not in planned(key | {"GOOGLE_GENAI_USE_VERTEXAI": "true"})[1]
    write(tmp_path / ".gemini/settings.json", '{"security": {"auth": {"selectedType": "vertex-ai"}}} // Mine')
    assert "GEMINI_CLI_AUTH_OVERRIDE" not in planned(key)[1]


def test_rules_under_a_providers_name_need_no_url_and_those_under_a_guessed_name_are_reported():
    rules = {"tools": {"Bash": {"exempt": True}}}
    upstreams = {"anthropic": rules, "claude": rules, "files": rules | {"protocol": "mcp"}}
    plan, environ = planned({"ANTHROPIC_BASE_URL": "https://a.test/x"}, upstreams=upstreams)
    assert environ["ANTHROPIC_BASE_URL"] == f"{RUN}/anthropic/x"
    assert destination(plan, environ["ANTHROPIC_BASE_URL"]) == "https://a.test/x"
    assert plan.config.upstreams["anthropic"].tools["Bash"].exempt
    (warning,) = plan.warnings
    assert "'claude'" in warning


@pytest.mark.parametrize(
    ("given", "listed"),
    [
        ({"NO_PROXY": "*"}, "*"),
        ({}, "127.0.0.1"),
        ({"no_proxy": ".openai.com,anthropic.com"}, ".openai.com,anthropic.com,127.0.0.1"),
        ({"NO_PROXY": ".com, 127.0.0.1"}, ".com, 127.0.0.1"),
    ],
)
def test_calls_to_headway_bypass_a_corporate_proxy(given, listed):
    _, environ = planned({"HTTPS_PROXY": "http://proxy.test", **given})
    assert environ["no_proxy"] == environ["NO_PROXY"] == listed


def test_the_command_gets_no_means_to_lift_its_own_halt():
    assert "HEADWAY_ADMIN_TOKEN" not in planned({"HEADWAY_ADMIN_TOKEN": "secret"})[1]


def test_the_command_neither_needs_nor_gets_a_client_key():
    key = "a-client-key-for-tests-0123456789"
    plan = Plan(Config.model_validate({"client_keys": {"team": key}}), ["true"], {"TEAM_KEY": key})
    assert (plan.config.client_keys, "TEAM_KEY" in plan.environment(MOUNT)) == ({}, False)


def test_upstreams_whose_variables_collide_are_pointed_out():
    plan, environ = planned({}, upstreams={"a-b": "https://a.test", "a.b": "https://b.test"})
    assert environ["HEADWAY_URL_A_B"] == f"{RUN}/a-b"
    assert "Rename 'a.b'" in plan.warnings[0]


@pytest.mark.parametrize(
    ("given", "value"),
    [
        ({}, "true"),
        ({"ENABLE_TOOL_SEARCH": "false"}, "false"),
        ({"ANTHROPIC_BASE_URL": "https://a.test"}, None),
    ],
)
def test_tool_search_is_kept_on_only_in_front_of_anthropic_itself(given, value):
    assert planned(given)[1].get("ENABLE_TOOL_SEARCH") == value


CODEX_FILE = """
[profiles.old]
model_provider = "corp"
[model_providers.corp]
base_url = "https://corp.test/v1"
"""


@pytest.mark.parametrize(
    ("arguments", "login", "key", "url"),
    [
        (["exec", "--", "-c"], "an API key", "openai_base_url", "https://api.openai.com/v1"),
        ([], "ChatGPT", "openai_base_url", "https://chatgpt.com/backend-api/codex"),
        (
            ["exec", "-c", "openai_base_url=https://a.test/v1"],
            "ChatGPT",
            "openai_base_url",
            "https://a.test/v1",
        ),
        (["--profile=new"], "ChatGPT", "openai_base_url", "https://new.test"),
        (["-p", "old"], "ChatGPT", "model_providers.corp.base_url", "https://corp.test/v1"),
        (['-cmodel_provider="corp"'], "ChatGPT", "model_providers.corp.base_url", "https://corp.test/v1"),
    ],
)
def test_codex_is_redirected_to_where_it_would_have_gone(tmp_path, arguments, login, key, url):
    write(tmp_path / ".codex/config.toml", CODEX_FILE)
    write(tmp_path / ".codex/new.config.toml", 'openai_base_url = "https://new.test"')
    codex = write(tmp_path / "codex", f"#!/bin/sh\necho 'Logged in using {login}' >&2")
    codex.chmod(0o755)
    plan, _ = planned({}, [str(codex), *arguments])
    command = plan.command(MOUNT, lambda: tmp_path)
    (place,) = (index for index, word in enumerate(command) if RUN in word)
    name, _, value = command[place].partition("=")
    assert (command[place - 1], name, destination(plan, json.loads(value))) == ("-c", key, url)
    assert command[1 : place - 1] + command[place + 1 :] == arguments
    assert not any(word.startswith(key) for word in command[place + 1 :])


def test_a_gateway_in_claude_codes_settings_is_outranked_and_kept(tmp_path):
    write(tmp_path / ".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "https://a.test/x"}}')
    plan, environ = planned({}, ["claude", "--settings", '{"model": "m", "env": {"A": "b"}}', "-p", "hi"])
    _, flag, path, *rest = plan.command(MOUNT, lambda: tmp_path)
    merged = json.loads((tmp_path / path).read_text())
    assert destination(plan, merged["env"].pop("ANTHROPIC_BASE_URL")) == "https://a.test/x"
    assert (flag, merged, rest) == ("--settings", {"model": "m", "env": {"A": "b"}}, ["-p", "hi"])
    assert "ENABLE_TOOL_SEARCH" not in environ


@pytest.mark.parametrize(
    ("command", "environ", "words"),
    [
        (["claude"], {}, "If you trust that URL"),
        (["claude"], {"CLAUDE_CODE_USE_VERTEX": "1"}, "CLAUDE_CODE_USE_VERTEX"),
        (["codex", "--oss"], {}, "Codex is not guarded"),
    ],
)
def test_a_cli_that_cannot_be_redirected_safely_is_left_alone_with_a_warning(
    tmp_path, command, environ, words
):
    write(tmp_path / "project/.claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "https://a.test"}}')
    plan, _ = planned(environ, command)
    assert plan.command(MOUNT, lambda: tmp_path) == command
    assert words in plan.warnings[0]
    assert not plan.gateways
