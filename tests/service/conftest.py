import pytest

from tests.graphs import ECHO, ROOT, SLOW, TABLE, save_graph
from tests.server import serve


@pytest.fixture(scope="session")
def plain_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    for name, text in {"echo": ECHO, "root": ROOT, "table": TABLE, "slow": SLOW}.items():
        save_graph(folder / f"{name}.onnx", text)
    return folder


@pytest.fixture(scope="session")
def plain(plain_folder):
    """Several plain files, with `echo` behind /predict and small limits."""
    limits = {
        "request-rows": 50,
        "request-values": 2000,
        "list-values": 500,
        "string-chars": 100,
        "body-bytes": 100_000,
    }
    flags = [f"--max-{name}={value}" for name, value in limits.items()]
    with serve(plain_folder, "--default-model", "echo", "--max-batch-rows", 16, *flags) as server:
        yield server


@pytest.fixture(scope="session")
def demo():
    with serve() as server:
        yield server
