"""Workers hold one copy of a model's tables between them."""

import os
import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx.parser
import psutil
import pytest
import torch

import rawmodel as rm
from rawmodel.graph import saving
from tests.graphs import HEADER
from tests.server import serve, wait_for

ROWS, WIDTH = 8000, 1024
TABLE_BYTES = 4 * ROWS * WIDTH


def table(factor, rows=ROWS, width=WIDTH):
    return np.arange(rows, dtype=np.float32)[:, None].repeat(width, 1) * factor


def plain(path, factor, rows=ROWS, width=WIDTH, **options):
    """An exporter may put an `Identity` between a table and its reader."""
    text = """g (int64[B] id) => (float[B] y) <int64[1] one = {1}> {
        alias = Identity(table)
        embedded = Gather(alias, id)
        y = ReduceMax<keepdims = 0>(embedded, one) }"""
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table(factor, rows, width), "table"))
    onnx.save(model, path, **options)


def narrow(path, factor):
    plain(path, factor, width=4)


def plain_with_data(path, factor):
    plain(path, factor, save_as_external_data=True, location="weights.bin")


class Largest(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.encoder = rm.Encoder(rm.Spec({"id": rm.Id(dim=WIDTH, vocabulary=list(range(1, ROWS)))}).fit([{"id": 1}]))
        next(self.parameters()).detach().copy_(torch.from_numpy(table(factor)))

    def forward(self, batch):
        return self.encoder(batch).concat().amax(1)


def ours(path, factor):
    rm.export(Largest(factor), path)


def ours_with_data(path, factor):
    with mock.patch.object(saving, "LARGEST_FILE_BYTES", TABLE_BYTES // 2):
        ours(path, factor)


def add_version(folder, save, number, name="m"):
    (draft := folder.parent / "draft").mkdir()
    save(draft / "model.onnx", number)
    (folder / name).mkdir(parents=True, exist_ok=True)
    draft.rename(folder / name / str(number))


def copies(pid):
    """The shared copies that a process has open or mapped, by inode."""
    links = [each for each in Path(f"/proc/{pid}/fd").iterdir() if "rawserve-tables" in os.path.realpath(each)]
    return {each.stat().st_ino for each in links if each.exists()}


def private_bytes(pid):
    (line,) = (each for each in Path(f"/proc/{pid}/status").read_text().splitlines() if each.startswith("RssAnon"))
    return int(line.split()[1]) * 1024


def answers(server, path="/predict"):
    return server.predict([{"id": 1}, {"id": ROWS - 1}], path)


def test_workers_read_one_copy_of_every_kind_of_file_which_no_change_on_disk_harms(tmp_path):
    kinds = dict(enumerate([plain, plain_with_data, ours, ours_with_data], 1))
    add_version(folder := tmp_path / "models", narrow, 1)
    with serve(folder, "--workers", 2, "--poll-s", 0) as server:
        server.wait_for_workers(2)
        bare = {pid: private_bytes(pid) for pid in server.worker_pids()}
        for factor, save in kinds.items():
            add_version(folder, save, factor, save.__name__)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: all(server.log.count(f"serving {save.__name__} version") == 2 for save in kinds.values()))
        first, second = map(copies, bare)
        assert (len(first), first) == (1 + len(kinds), second)
        wait_for(lambda: all(private_bytes(pid) < before + TABLE_BYTES * 0.75 for pid, before in bare.items()), 10)
        for file in folder.glob("*/*/*"):
            os.truncate(file, 0)
        for factor, save in kinds.items():
            assert answers(server, f"/models/{save.__name__}/predict") == [factor, factor * (ROWS - 1)]


def test_a_new_worker_joins_the_copy_a_reload_frees_it_and_none_outlives_the_service(tmp_path):
    add_version(folder := tmp_path / "models", narrow, 1)
    with serve(folder, "--workers", 2, "--poll-s", 0.02) as server:
        server.wait_for_workers(2)
        supervisor, (killed, _) = server.process.pid, server.worker_pids()
        first = copies(supervisor)
        link = next(
            each for each in Path(f"/proc/{killed}/fd").iterdir() if "rawserve-tables" in os.path.realpath(each)
        )
        with pytest.raises(PermissionError), link.open("r+b", buffering=0) as file:
            file.write(b"x")
        os.kill(killed, signal.SIGKILL)
        server.wait_for_workers(3)
        workers = server.worker_pids()[1:]
        assert [copies(pid) for pid in workers] == [first, first]

        shutil.copytree(folder / "m", tmp_path / "same")
        (tmp_path / "same").rename(folder / "same")
        wait_for(lambda: server.log.count("serving same") == 2)
        assert copies(supervisor) == first
        shutil.rmtree(folder / "same")

        add_version(folder, narrow, 2)
        wait_for(lambda: not first & set().union(*map(copies, [supervisor, *workers])))
        assert (len(copies(supervisor)), answers(server)) == (1, [2, 2 * (ROWS - 1)])
        processes = list(map(psutil.Process, workers))
    wait_for(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes))
