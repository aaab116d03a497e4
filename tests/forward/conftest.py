import os
from contextlib import AsyncExitStack

import pytest

from headway_proxy.forward import proxy
from tests.forward.pool import Borrowed, Pool
from tests.forward.programs import mitmdump
from tests.forward.site import Site


@pytest.fixture(scope="session")
def mitmdump_folder(tmp_path_factory):
    """It holds mitmdump alone, since the program's own folder has another Python."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "mitmdump").symlink_to(mitmdump())
    return folder


@pytest.fixture(autouse=True)
def mitmdump_on_path(mitmdump_folder, monkeypatch):
    monkeypatch.setenv("PATH", str(mitmdump_folder), prepend=os.pathsep)


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    made = Pool(tmp_path_factory.mktemp("ca"))
    yield made
    for each in made.all:
        each.kill()


@pytest.fixture
async def own_site(pool, monkeypatch):
    """With a mitmdump of its own."""
    async with AsyncExitStack() as stack:
        yield Site(stack, pool, monkeypatch)


@pytest.fixture
def site(own_site, pool, monkeypatch):
    monkeypatch.setattr(proxy, "Mitmdump", lambda *_: Borrowed(pool))
    return own_site
