import pytest

from support.update import LocalGateway


@pytest.fixture
def gateway(tmp_path):
    gateway = LocalGateway(tmp_path)
    yield gateway
    gateway.updater.close()
