import os
import subprocess
import sys

import numpy as np
import pytest

import rawserve
from rawmodel.training import schedule
from tests.models.training.runs import fit

# torchrun's store listens on every interface, so it gets a network of its own that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net"]
LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 1));"
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)
# The runs stop early by their own rule, but with little patience, since every step in two processes is slow.
SETTINGS = "training: {batch_rows: 256, learning_rate: 0.01}"
PATIENCE = {"_PATIENCE_ROUNDS": 2, "_PATIENCE_STEPS": 0}
# A thread of the process group that is still there at the end aborts the process, but only now and then.
RAWMODEL_THEN_THREADS = (
    "import atexit, pathlib, runpy;"
    "threads = lambda: [path.read_text() for path in pathlib.Path('/proc/self/task').glob('*/comm')];"
    "atexit.register(lambda: print('threads at the end:', threads()));"
    "from rawmodel.training import schedule;"
    f"vars(schedule).update({PATIENCE});"
    "runpy.run_module('rawmodel', run_name='__main__')"
)


def clicks(count, seed):
    tastes, random = np.random.default_rng(0).normal(size=(2, 100)), np.random.default_rng(seed)
    users, items = random.integers(100, size=(2, count))
    labels = random.logistic(size=count) < tastes[0, users] + tastes[1, items]
    return [
        {"user": 2**60 + int(u), "item": f"i{i}", "y": int(y)} for u, i, y in zip(users, items, labels, strict=True)
    ]


def auc(scores, rows):
    positive = np.array([row["y"] for row in rows], bool)
    return (scores[positive][:, None] > scores[~positive]).mean()


def test_two_processes_write_one_file_as_good_as_one_process_does(tmp_path, monkeypatch):
    if subprocess.run(["sh", "-c", " ".join([*ISOLATED, "true"])], capture_output=True).returncode:
        pytest.skip("needs a network namespace (unshare)")
    for name, value in PATIENCE.items():
        monkeypatch.setattr(schedule, name, value)
    alone = fit(tmp_path, clicks(5000, 1), spec=SETTINGS)
    data, options = tmp_path / "data.jsonl", ["--label=y", "--spec", tmp_path / "spec.yaml", "--device=cpu", "--out"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29500"]
    worker = ["--no-python", sys.executable, "-c", RAWMODEL_THEN_THREADS, "train", data, *options]
    command = [*ISOLATED, sys.executable, "-c", LOOPBACK_UP, *torchrun, *worker, tmp_path / "two.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("in 2 processes") == result.stdout.count("wrote ") == 1
    assert result.stdout.count("threads at the end:") == 2
    assert "gloo" not in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.jsonl", "spec.yaml", "two.onnx"]
    rows = clicks(4000, 2)
    one = auc(alone.answers(rows), rows)
    two = auc(np.array(rawserve.load(tmp_path / "two.onnx").predict(rows, ignore_unknown=True)), rows)
    print(f"AUC {one:.4f} in one process, {two:.4f} in two")
    assert one > 0.75
    assert two == pytest.approx(one, abs=0.01)
