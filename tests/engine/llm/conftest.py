import pytest

from tests.engine.llm.histories import APIS
from tests.engine.llm.provider import provided


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
async def provider(rig):
    async with provided(rig) as made:
        yield made


@pytest.fixture
async def client(provider):
    return await provider.start()


@pytest.fixture
async def each_client(each_rig):
    """Runs the test once on each store."""
    async with provided(each_rig) as made:
        yield await made.start()


@pytest.fixture
async def fleet(redis_rig):
    """Two proxies on one Redis."""
    async with provided(redis_rig) as made:
        yield await made.start(), await made.start()
