import json
import os
import subprocess
import sys

import numpy as np
import pytest

import rawserve
from tests.models.readers.files import run

# torchrun's store listens on every interface, so it gets a network of its own that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net"]
LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 1));"
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)
# A thread of the process group that is still there at the end aborts the process, but only now and then.
RAWMODEL_THEN_THREADS = (
    "import atexit, pathlib, runpy;"
    "threads = lambda: [path.read_text() for path in pathlib.Path('/proc/self/task').glob('*/comm')];"
    "atexit.register(lambda: print('threads at the end:', threads()));"
    "runpy.run_module('rawmodel', run_name='__main__')"
)


def clicks(count, seed):
    tastes, random = np.random.default_rng(0).normal(size=(2, 100)), np.random.default_rng(seed)
    users, items = random.integers(100, size=(2, count))
    labels = random.logistic(size=count) < tastes[0, users] + tastes[1, items]
    return [
        {"user": 2**60 + int(u), "item": f"i{i}", "y": int(y)} for u, i, y in zip(users, items, labels, strict=True)
    ]


def auc(path, rows):
    scores = np.array(rawserve.load(path).predict(rows, ignore_unknown=True))
    positive = np.array([row["y"] for row in rows], bool)
    return (scores[positive][:, None] > scores[~positive]).mean()


def test_two_processes_write_one_file_as_good_as_one_process_does(tmp_path):
    if subprocess.run(["sh", "-c", " ".join([*ISOLATED, "true"])], capture_output=True).returncode:
        pytest.skip("needs a network namespace (unshare)")
    (data := tmp_path / "clicks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in clicks(5000, 1)))
    options = ["--label", "y", "--device", "cpu", "--out"]
    assert run("train", data, *options, tmp_path / "one.onnx").exit_code == 0
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29500"]
    worker = ["--no-python", sys.executable, "-c", RAWMODEL_THEN_THREADS, "train", data, *options]
    command = [*ISOLATED, sys.executable, "-c", LOOPBACK_UP, *torchrun, *worker, tmp_path / "two.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("in 2 processes") == result.stdout.count("wrote ") == 1
    assert result.stdout.count("threads at the end:") == 2
    assert "gloo" not in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clicks.jsonl", "one.onnx", "two.onnx"]
    one, two = (auc(tmp_path / name, clicks(4000, 2)) for name in ("one.onnx", "two.onnx"))
    print(f"AUC {one:.4f} in one process, {two:.4f} in two")
    assert one > 0.75
    assert two == pytest.approx(one, abs=0.01)
