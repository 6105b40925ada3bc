import resource
import subprocess
import sys
from contextlib import ExitStack

import pytest

from rawserve.cli.commands import main
from tests.graphs import ECHO, ROOT, SLOW, TABLE, save_graph
from tests.server import serve
from tests.wire import Wire


@pytest.fixture(scope="session")
def plain_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    for name, text in {"echo": ECHO, "root": ROOT, "table": TABLE, "slow": SLOW}.items():
        save_graph(folder / f"{name}.onnx", text)
    return folder


@pytest.fixture(scope="session")
def plain_arguments(plain_folder):
    """Several plain files, with `echo` behind /predict and small limits."""
    limits = {
        "request-rows": 50,
        "request-values": 2000,
        "list-values": 500,
        "string-chars": 100,
        "body-bytes": 100_000,
    }
    flags = [f"--max-{name}={value}" for name, value in limits.items()]
    return [plain_folder, "--default-model", "echo", "--max-batch-rows", 16, "--grpc-port", 0, *flags]


@pytest.fixture(scope="session")
def plain(plain_arguments):
    with serve(*plain_arguments) as server:
        yield server


@pytest.fixture(scope="session")
def demo():
    with serve("--grpc-port", 0) as server:
        yield server


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a `rawserve` command that serves nothing in this process, and gives its exit code, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rawserve", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def connect():
    """Opens as many `Wire`s as a test needs, and closes them after it."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 2**16), most_files))
    with ExitStack() as wires:
        yield lambda server, first=b"": wires.enter_context(Wire(server, first))


@pytest.fixture
def make_certificate(tmp_path):
    """Writes a new certificate for 127.0.0.1 and its key, always to the same two files."""

    def make():
        cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        command = ["openssl", "req", "-x509", *new_key, *subject, "-keyout", key, "-out", cert]
        subprocess.run(command, check=True, capture_output=True)
        return cert, key

    return make
