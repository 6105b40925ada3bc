import pytest

import rawmodel as rm
import rawserve
from tests.models import bags, tables
from tests.models.networks import Network, every_output, fit_features


@pytest.fixture(scope="session")
def every_kind_model():
    """Shared, so a test must not change it."""
    return Network(fit_features(), every_output).eval()


@pytest.fixture(scope="session")
def every_kind_path(every_kind_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("every_kind") / "every_kind.onnx"
    rm.export(every_kind_model, path)
    return path


@pytest.fixture(scope="session")
def every_kind_file(every_kind_path):
    return rawserve.load(every_kind_path, device="cpu", threads=1)


@pytest.fixture(scope="session")
def tables_model():
    """Shared, so a test must not change it."""
    return tables.make_model()


@pytest.fixture(scope="session")
def tables_path(tables_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "tables.onnx"
    rm.export(tables_model, path)
    return path


@pytest.fixture(scope="session")
def tables_file(tables_path):
    return rawserve.load(tables_path, device="cpu", threads=1)


@pytest.fixture(scope="session")
def bags_model():
    """Shared, so a test must not change it."""
    return bags.make_model()


@pytest.fixture(scope="session")
def bags_path(bags_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("bags") / "bags.onnx"
    rm.export(bags_model, path)
    return path
