import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from headway_proxy.cli.main import main
from tests.scan.logs import text_of

_PLACES = "CLAUDE_CONFIG_DIR CODEX_HOME GEMINI_CLI_HOME PI_CODING_AGENT_DIR OPENCLAW_STATE_DIR"


class Home:
    """A user's home folder, which is also where commands are run."""

    def __init__(self, path):
        self.path = path

    def save(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        content = text_of(content) if isinstance(content, list) else content
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def run(self, *arguments, env=(), stdin=None):
        unset = dict.fromkeys([*_PLACES.split(), "XDG_DATA_HOME", "XDG_CONFIG_HOME", "COLUMNS", "LINES"])
        environ = unset | {"HOME": str(self.path), "USERPROFILE": str(self.path)} | dict(env)
        return CliRunner().invoke(main, arguments, stdin, environ, catch_exceptions=False)

    def scan(self, *arguments, env=()):
        """The sessions by id, from files that gave no trouble."""
        result = self.run("scan", "--json", *arguments, env=env)
        assert (result.exit_code, result.stderr) == (0, "")
        lines = [json.loads(line) for line in result.stdout.splitlines()]
        assert len({line["id"] for line in lines}) == len(lines)
        return {line["id"]: line for line in lines}

    def judge(self, records, *options):
        [found] = self.scan(*options, self.save("log.jsonl", records)).values()
        return found


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "headway_proxy.cli.progress.time", SimpleNamespace(monotonic=lambda: 0)
    )  # No progress.
    return Home(tmp_path)
