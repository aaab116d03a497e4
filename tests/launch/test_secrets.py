"""What the commands of `headway run` and `headway mcp` do not inherit."""

import json
import os
import subprocess

import pytest

from headway_proxy.config import Config
from headway_proxy.launch.environment import without_secrets
from tests.launch.stage import HEADWAY, PATIENCE, python

WORD = "correct-horse-battery"
HOOK = f"https://hooks.example.test/services/{WORD}"


@pytest.mark.parametrize("command", ["run", "mcp"])
def test_secrets_are_withheld_whatever_their_variables_are_called(tmp_path, redis_url, command):
    settings = {"admin": {"token": "${OPS_TOKEN}"}, "secret": "${PRINT_KEY}", "store": "${STATE_URL}"}
    (tmp_path / "headway.yaml").write_text(json.dumps(settings))
    private = {"OPS_TOKEN": WORD, "PRINT_KEY": "pepper", "STATE_URL": redis_url}
    done = subprocess.run(
        [HEADWAY, command, "-c", "headway.yaml", "--", *python("import os; print(*os.environ)")],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OWN": "x", "HEADWAY_STORE": redis_url}
        | private,
        input="",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert set(done.stdout.split()) & {*private, "HEADWAY_STORE", "OWN"} == {"OWN"}
    assert "secrets of the configuration: OPS_TOKEN, PRINT_KEY, STATE_URL." in done.stderr


@pytest.mark.parametrize(
    ("settings", "withheld", "passed"),
    [
        ({}, {"HEADWAY_SECRET": "a", "HEADWAY_STORE": "memory"}, {"CACHE": "memory", "EMPTY": ""}),
        ({"admin": {"token": WORD}}, {"A": f"Bearer {WORD}\n", "HEADWAY_KEY": WORD}, {"B": "horse"}),
        ({"admin": {"token": f"prod-{WORD}"}}, {"A": WORD}, {"STAGE": "prod"}),
        ({"secret": "bin"}, {"A": "bin"}, {"PATH": "/bin"}),
        ({"client_keys": {"red": WORD}}, {"RED": WORD}, {"HEADWAY_KEY": WORD}),
        (
            {"store": "redis://:p%40ss@cache.example.test/0"},
            {"A": "p%40ss", "B": "p@ss"},
            {"HOST": "cache.example.test"},
        ),
        ({"store": "redis://cache.test?password=hush"}, {"A": "hush"}, {"JOBS": "redis://cache.test"}),
        ({"store": "redis://cache.test"}, {"A": "redis://cache.test"}, {"JOBS": "redis://cache.test/1"}),
        (
            {"alerts": {"webhooks": [{"url": HOOK, "secret": "signed"}]}},
            {"A": HOOK, "B": WORD, "C": "signed"},
            {"SITE": "https://hooks.example.test"},
        ),
        (
            {"outbound": {"proxy": "http://me:hush@proxy.test"}},
            {"A": "http://me:hush@proxy.test", "B": "hush"},
            {"HTTPS_PROXY": "http://me:hush@proxy.test"},
        ),
        ({"outbound": {"proxy": "off"}}, {}, {"GO111MODULE": "off"}),
    ],
)
def test_which_variables_hold_a_secret(settings, withheld, passed):
    assert without_secrets(Config.model_validate(settings), withheld | passed) == passed


def test_a_folder_that_is_named_like_a_webhook_is_no_secret(tmp_path):
    (project := tmp_path / WORD).mkdir()
    config = Config.model_validate({"alerts": {"webhooks": [{"url": f"https://hooks.example.test/{WORD}"}]}})
    passed = {"PATH": os.pathsep.join([f"{project}/gone", str(tmp_path)]), "PWD": str(project)}
    assert without_secrets(config, passed | {"HOOK_PATH": f"/{WORD}"}) == passed
