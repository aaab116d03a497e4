import os
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from headway_proxy.cli.options import config_file_option
from headway_proxy.cli.serve import check

EXAMPLES = Path(__file__).parents[2] / "config/examples"


def invoke(*arguments, command=check, **environ):
    cleared = {name: None for name in os.environ if name.startswith("HEADWAY_")}
    return CliRunner().invoke(command, list(map(str, arguments)), env=cleared | environ)


def rows(result):
    assert result.exit_code == 0, result.output
    return {" ".join(line.split()) for line in result.stdout.splitlines()}


def test_it_prints_the_file_with_the_flags_applied():
    result = invoke(
        "-c", EXAMPLES / "agent-tools.yaml", "--listen", "9", "--upstream", "crm=http://localhost:1"
    )
    expected = {"listen 127.0.0.1:9", "max_run_time 1h30m", "url http://localhost:1", "timeout 2m"}
    assert expected | {"Tool GET /exports/*", "max_wait 3h"} <= rows(result)


def test_it_shows_each_profiles_mode():
    assert "mode enforce" in rows(invoke("-c", EXAMPLES / "gradual-rollout.yaml"))
    assert "mode enforce" not in rows(invoke("-c", EXAMPLES / "gradual-rollout.yaml", "--observe"))


@pytest.mark.parametrize(
    ("store", "shown"),
    [
        ("redis://me:hunter2@localhost/1", "redis://me:***@localhost/1"),
        ("redis://:a@hunter2@localhost", "redis://:***@localhost"),
        ("redis://hunter2@localhost", "redis://***@localhost"),
        ("unix:///run/r.sock?password=hunter2&db=1", "unix:///run/r.sock?password=***&db=1"),
    ],
)
def test_secrets_are_hidden(store, shown):
    result = invoke("--store", store, HEADWAY_SECRET="hunter2", HEADWAY_ADMIN_TOKEN="hunter2")
    assert {f"store {shown}", "secret set (hidden)"} <= rows(result)
    assert "hunter2" not in result.output


def test_a_mistake_goes_to_stderr_with_status_2(tmp_path):
    result = invoke("-c", tmp_path / "absent.yaml")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr == f"{tmp_path / 'absent.yaml'}: there is no such file\n"


def test_a_plug_in_that_is_not_installed_is_a_mistake(tmp_path):
    (tmp_path / "h.yaml").write_text("plugins: [absent]")
    result = invoke("-c", tmp_path / "h.yaml")
    assert result.exit_code == 2
    assert "no plug-in named 'absent'" in result.stderr


def test_the_file_option_leaves_a_commands_own_options_alone():
    @click.command()
    @click.option("--before")
    @config_file_option
    @click.option("--listen")
    def command(config, before, listen):
        click.echo(f"{config.mode} {before} {listen}")

    result = invoke(
        "-c", EXAMPLES / "gradual-rollout.yaml", "--before", "a", "--listen", "b", command=command
    )
    assert rows(result) == {"observe a b"}


def test_help_does_not_import_pydantic():
    code = "import sys, headway_proxy.cli.main; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_it_says_when_no_file_was_read():
    assert "name it with -c FILE" in invoke().stderr
    assert invoke("-c", EXAMPLES / "agent-tools.yaml").stderr == ""


def test_pydantics_plugins_are_not_loaded(tmp_path):
    (tmp_path / "spy.py").write_text("raise SystemExit('loaded')")
    (package := tmp_path / "spy-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: spy\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[pydantic]\nspy = spy:plugin\n")

    def errors_of(code):
        environ = {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(
            [sys.executable, "-c", code], env=environ, capture_output=True, text=True
        ).stderr

    assert errors_of("import headway_proxy.config") == "loaded\n"
    assert errors_of("from headway_proxy.cli.main import main; main(['check'])").startswith(
        "No file was read"
    )


@pytest.mark.parametrize("value", [None, "logfire-plugin"])
def test_an_agent_would_inherit_its_own_choice_of_pydantics_plugins(value):
    @click.command()
    @config_file_option
    def command(config):
        click.echo(repr(os.environ.get("PYDANTIC_DISABLE_PLUGINS")))

    assert rows(invoke(command=command, PYDANTIC_DISABLE_PLUGINS=value)) == {repr(value)}


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("limits: {max_time_without_progress: 1h}", "limits"),
        ("profiles: {slow: {limits: {max_time_without_progress: 3d}}}", "profiles.slow.limits"),
        ("{limits: {max_time_without_progress: 3d}, runs: {idle_expiry: 4d}}", None),
    ],
)
def test_a_silence_that_outlasts_the_run_is_warned_of(tmp_path, text, key):
    (tmp_path / "h.yaml").write_text(text)
    result = invoke("-c", tmp_path / "h.yaml")
    assert result.exit_code == 0
    assert result.stderr.split()[:2] == (["Warning:", f"{key}.max_time_without_progress"] if key else [])


def test_it_shows_only_the_plain_words_of_an_upstreams_path():
    shown = rows(invoke("--upstream", "crm=https://crm.example/api/v2/opensesame/mcp"))
    assert "url https://crm.example/api/v2/***/mcp" in shown


def test_a_url_that_stands_in_place_of_a_name_is_not_quoted_whole(tmp_path):
    (tmp_path / "a.yaml").write_text("upstreams: {https://crm.example/opensesame}")
    assert "upstreams.'https://crm.example/***'" in invoke("-c", tmp_path / "a.yaml").output
