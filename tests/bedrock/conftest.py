import os

import pytest

from tests.bedrock.server import KEYS, serving


@pytest.fixture(autouse=True)
def made_up_keys(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (KEYS | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
async def bedrock():
    async with serving() as made:
        yield made
        assert not made.rejected  # Sending again with fewer edits would hide it.
