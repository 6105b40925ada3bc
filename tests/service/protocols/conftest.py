"""Every protocol is tested in each of the ways in which the app can run."""

import pytest

from tests.server import WAYS, serve


@pytest.fixture(scope="session", params=WAYS)
def way(request):
    return request.param


@pytest.fixture(scope="session")
def plain(plain_arguments, way):
    with serve(*plain_arguments, way=way) as server:
        yield server


@pytest.fixture(scope="session")
def demo(way):
    with serve("--grpc-port", 0, way=way) as server:
        yield server
