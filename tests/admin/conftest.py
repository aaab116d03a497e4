import os

import pytest


@pytest.fixture(autouse=True)
def state_dir(monkeypatch, tmp_path):
    """Keeps the developer's own settings and proxies out of reach."""
    for name in [name for name in os.environ if name.startswith("HEADWAY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HEADWAY_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"
