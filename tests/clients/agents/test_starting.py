"""Real clients start under `headway run` as they would without it, and the user's rules reach their tools."""

import json
from pathlib import Path

import pytest

from tests.clients.agents.clients import KEY, ClaudeCode, Client, Codex, GeminiCli
from tests.clients.agents.model import FINISHED, Model, serving
from tests.clients.agents.programs import node_modules


def status_checks(client, count):
    for _ in range(count):
        yield client.shell("git status")


def config(client, **settings):
    (client.home / "headway.yaml").write_text(json.dumps(settings))
    return f"--config={client.home / 'headway.yaml'}"


@pytest.mark.parametrize(("provider", "path"), [("anthropic", "/v1/messages"), ("openai", "/v1/responses")])
async def test_the_vercel_ai_sdk_reaches_a_providers_own_host(tmp_path, provider, path):
    client = Client(tmp_path)
    client.command = ("node", str(Path(__file__).with_name("vercel.mjs")), provider)
    environ = {f"{provider.upper()}_API_KEY": KEY, "NODE_PATH": str(node_modules())}
    async with serving(Model(None)) as model:
        ended = await client.run(model, env=environ)
    assert (ended.status, model.paths, model.strays) == (0, [path], []), ended.err
    assert ended.report["spend"]["tokens"] == 100


async def test_gemini_cli_starts_under_a_wrapper_with_only_a_key_in_its_own_file(tmp_path):
    client = GeminiCli(tmp_path)
    client.command, client.environ = ("env", *client.command), ()
    (tmp_path / ".gemini/.env").write_text(f"GEMINI_API_KEY={KEY}\n")
    async with serving(Model(status_checks(client, 1))) as model:
        ended = await client.run(model, env={"GEMINI_CLI_TRUST_WORKSPACE": "true"})
    assert (ended.status, ended.report["steps"], model.strays) == (0, 1, []), ended.err
    assert json.loads((tmp_path / ".gemini/settings.json").read_text()) == client.settings


@pytest.mark.parametrize(("kind", "tool"), [(Codex, "exec_command"), (ClaudeCode, "Bash")])
async def test_an_exemption_reaches_an_agents_own_tool_and_a_misspelt_one_is_reported(tmp_path, kind, tool):
    client = kind(tmp_path)
    rules = config(
        client, limits={"repeat_threshold": 3}, tools={tool: {"exempt": True}, "shel": {"exempt": True}}
    )
    async with serving(Model(status_checks(client, 12))) as model:
        ended = await client.run(model, rules)
    assert (ended.status, ended.report["steps"], model.told_at) == (0, 12, 0), ended.err
    assert FINISHED in ended.out
    assert ended.report["warnings"] == ["No call matched tools.shel."]


async def test_codex_starts_under_a_small_quota_and_does_not_sleep_until_it_ends(tmp_path):
    client = Codex(tmp_path)
    async with serving(Model(status_checks(client, 3))) as model:
        ended = await client.run(model, config(client, quotas=[{"per": "month", "max_tokens": 150}]))
    assert (ended.status, ended.report["spend"]["tokens"]) == (122, 200), ended.err
    assert not ended.report["exit"]["terminated"]
