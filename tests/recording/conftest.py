import json

import pytest
from click.testing import CliRunner

from headway_proxy.cli.main import main
from headway_proxy.config import Config
from headway_proxy.recording import recorder
from headway_proxy.replay.comparing import compare
from headway_proxy.replay.reading import read_lines
from headway_proxy.serving.server import running
from tests import harness


class Tape:
    """Every proxy that a test starts records to these two files."""

    def __init__(self, folder) -> None:
        self.folder, self.path, self.bodies = folder, folder / "seen.jsonl", folder / "bodies.jsonl"
        self.extras = [recorder(self.path), recorder(self.bodies, bodies=True)]
        self.config = Config()

    def running(self, config, *, extras=(), **options):
        self.config = config
        return running(config, extras=[*extras, *self.extras], **options)

    def reproduced(self) -> list[str]:
        """The recorded decisions and reasons, once replay has given each verdict again in every field."""
        with self.path.open("rb") as file:
            rows = [row for run in compare(self.config, read_lines(file)) for row in run.rows]
        assert [row.now for row in rows] == [row.recorded for row in rows]
        return [f"{row.kind} {row.now.decision} {row.now.reason}".strip() for row in rows]

    def replay(self, *arguments, **settings):
        (self.folder / "new.yaml").write_text(json.dumps(settings))
        command = ["replay", "-c", self.folder / "new.yaml", *arguments]
        return CliRunner().invoke(main, list(map(str, command)), catch_exceptions=False)

    def json(self, path=None, **settings) -> list[dict]:
        return list(map(json.loads, self.replay("--json", path or self.path, **settings).stdout.splitlines()))


@pytest.fixture
def tape(tmp_path, monkeypatch):
    made = Tape(tmp_path)
    monkeypatch.delenv("HEADWAY_CONFIG", raising=False)
    monkeypatch.setattr(harness, "running", made.running)
    return made
