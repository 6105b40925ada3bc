import gc
import os
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rawserve.artifact.devices import choose_device

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection():
    gc.disable()


def pytest_collection_modifyitems(items):
    """The files at the top have few tests but long ones. Last in the order, they would leave a core idle."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


def pytest_collection_finish():
    """Saves minutes: the collector skips the imported libraries, and PyTorch lists its operators only once."""
    if "torch" in sys.modules:
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))
    gc.freeze()
    gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (device := choose_device("auto")).card is None:
        pytest.skip(f"needs a GPU: {device.reason}")


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("RAWMODEL_TEST_DATA")
    if not folder:
        pytest.skip("needs the public data sets: set RAWMODEL_TEST_DATA to their folder")
    return Path(folder)
