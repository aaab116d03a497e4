from textwrap import dedent

import pytest

from headway_proxy.config import ConfigError, Overrides, load_config


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load text or bytes as the file h.yaml. Keyword arguments are flags."""
    monkeypatch.chdir(tmp_path)

    def load(content, environ=None, **flags):
        path = tmp_path / "h.yaml"
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return load_config(path.relative_to(tmp_path), Overrides(**flags), environ or {})

    return load


@pytest.fixture
def refusal(load):
    """Return the message with which loading fails."""

    def refusal(content, environ=None, **flags):
        with pytest.raises(ConfigError) as failure:
            load(content, environ, **flags)
        return str(failure.value)

    return refusal
