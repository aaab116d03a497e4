import pytest

from tests.harness import rigged
from tests.stores.deployments import KINDS, deployed, standing


@pytest.fixture
def lone(tmp_path):
    """A Redis that the test may break."""
    with deployed("redis", tmp_path) as deployment:
        yield deployment.primaries[0]


@pytest.fixture
async def fragile(lone):
    async with rigged(lone.url) as made:
        yield made


@pytest.fixture(params=KINDS)
def deployment(request):
    return standing(request, request.param)


@pytest.fixture
async def fleet_rig(deployment):
    async with rigged(deployment.url) as made:
        yield made
