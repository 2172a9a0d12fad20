import httpx2
import pytest
from support import MANIFEST, SHOP_TOKEN

from strongroom.testing import Mock, Stack


@pytest.fixture(scope="session")
def shop():
    return Mock(lambda request: httpx2.Response(200, json={"status": "shipped"}))


@pytest.fixture(scope="session")
def diary():
    return Mock(lambda request: httpx2.Response(200, text="dear diary"))


@pytest.fixture(scope="session")
def stack(shop, diary):
    with Stack(MANIFEST, mocks={"shop": shop, "diary": diary}, env={"SHOP_TOKEN": SHOP_TOKEN}) as stack:
        yield stack


@pytest.fixture
def enclave(stack):
    with stack.enclave() as enclave:
        yield enclave


@pytest.fixture
def anyio_backend():
    return "asyncio"
