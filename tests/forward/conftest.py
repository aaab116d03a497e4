from contextlib import AsyncExitStack

import pytest

from tests.forward.pool import Borrowed
from tests.forward.site import Site


@pytest.fixture(autouse=True)
def _mitmdump(mitmdump_on_path):
    """Every test here needs it."""


@pytest.fixture
async def own_site(pool, tmp_path):
    """With a mitmdump of its own."""
    async with AsyncExitStack() as stack:
        yield Site(stack, pool, tmp_path)


@pytest.fixture
def site(own_site, pool):
    own_site.launcher = lambda *_: Borrowed(pool)
    return own_site
