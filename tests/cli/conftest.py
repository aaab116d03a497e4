"""Commands run as a user runs them, untouched by the developer's own settings."""

import os

import pytest


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch, state_folder):
    for name in [name for name in os.environ if name.startswith("HEADWAY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HEADWAY_STATE_DIR", str(state_folder))
