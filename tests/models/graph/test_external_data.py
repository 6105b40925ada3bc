"""A model past the file's limit, which is lowered here so that a tiny model passes it."""

import gc
import hashlib
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.errors import ExportError
from rawmodel.graph import saving
from rawserve.artifact import copies
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import DataFile
from tests.forms import FORMS, load_on_cuda, open_as
from tests.placement import place
from tests.server import serve

IDS = [number * 2**40 for number in range(300)]
ROWS = [{"item": each} for each in (IDS[0], IDS[-1], 5)]
# The table takes 19 kB, and the keys and their rows 5 kB.
TABLES_LEAVE, KEYS_LEAVE_TOO = 8000, 2000


class Network(torch.nn.Module):
    def __init__(self, seed, buckets=None):
        super().__init__()
        torch.manual_seed(seed)
        self.features = rm.Spec({"item": rm.Id(dim=16, buckets=buckets)}).fit([{"item": each} for each in IDS])
        self.encoder = rm.Encoder(self.features)

    def forward(self, batch):
        return self.encoder(batch).concat()


def export(path, seed, limit=TABLES_LEAVE, buckets=None):
    """Returns PyTorch's answers."""
    model = Network(seed, buckets).eval()
    with mock.patch.object(saving, "LARGEST_FILE_BYTES", limit):
        rm.export(model, path)
    return model(model.features.collate(ROWS)).detach().numpy()


def assert_answers(path, expected, device="cpu"):
    model = load_on_cuda(path) if device == "cuda" else rawserve.load(path, device=device)
    np.testing.assert_allclose(model.predict(ROWS), expected, atol=1e-6)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("external")
    return folder, export(folder / "big.onnx", 0)


@pytest.fixture
def copied(exported, tmp_path):
    """The model, its data and its answers, for a test to change."""
    shutil.copytree(exported[0], tmp_path, dirs_exist_ok=True)
    return tmp_path / "big.onnx", next(tmp_path.glob("*.data")), exported[1]


def test_the_tables_go_to_one_declared_file_named_by_its_content(copied):
    path, data, expected = copied
    digest = hashlib.sha256(data.read_bytes()).hexdigest()
    assert {each.name for each in path.parent.iterdir()} == {"big.onnx", f"big.{digest[:16]}.data"}
    declared = rawserve.load(path, device="cpu").manifest.data
    assert (declared.name, declared.size, declared.sha256) == (data.name, 301 * 16 * 4, digest)
    assert_answers(path, expected)


@pytest.mark.parametrize("map_data", [False, True])
def test_its_rows_are_explained_in_one_batch(exported, map_data):
    model = rawserve.load(exported[0] / "big.onnx", device="cpu", map_data=map_data)
    with mock.patch.object(model, "explain", wraps=model.explain) as explain:
        explained = model.answer(ROWS, explain=True)["explained"]
    assert ([each["unknown"] for each in explained], explain.call_count) == ([{}, {}, {"item": 1}], 1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_keys_leave_too_if_they_must(tmp_path, device):
    expected = export(tmp_path / "big.onnx", 0, KEYS_LEAVE_TOO)
    (data,) = tmp_path.glob("*.data")
    assert np.array(IDS).tobytes() in data.read_bytes()
    assert_answers(tmp_path / "big.onnx", expected, device)
    assert rawserve.load(tmp_path / "big.onnx", device="cpu").manifest.kernels == ("Embed_1", "Count_2")


@pytest.mark.parametrize("limit", [TABLES_LEAVE, KEYS_LEAVE_TOO])
def test_the_forms_for_a_gpu_read_the_data_file_too(tmp_path, limit):
    expected = export(tmp_path / "real/big.onnx", 0, limit)
    (link := tmp_path / "link.onnx").symlink_to(tmp_path / "real/big.onnx")
    for form in FORMS:
        np.testing.assert_allclose(open_as(link, form).predict(ROWS), expected, atol=1e-6)
    assert place(link, tmp_path).on_cuda.keys() >= {"LabelEncoder", "Gather"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_kernels_read_a_table_where_the_data_file_is_mapped(copied):
    path, data, _ = copied
    live = rawserve.load(path, device="cpu", map_data=True)
    assert sorted(live.kernels) == ["Count_2", "Embed_1", "Lookup_0"]
    assert str(data) in Path("/proc/self/maps").read_text()
    with data.open("r+b") as file:
        file.write(bytes(data.stat().st_size))
    assert not np.any(live.predict(ROWS))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_load_leaves_most_of_a_mapped_table_out_of_memory(tmp_path):
    """It can fail only on a Linux and a file system that put a mapped file on huge pages when asked."""
    expected = export(tmp_path / "big.onnx", 0, buckets=2_000_003)
    (data,) = tmp_path.glob("*.data")
    live = rawserve.load(tmp_path / "big.onnx", device="cpu", map_data=True)
    np.testing.assert_allclose(live.predict(ROWS), expected, atol=1e-6)
    (mapping,) = (each for each in psutil.Process().memory_maps() if each.path == str(data))
    assert mapping.rss < data.stat().st_size / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.unlink(), "is missing"),
        (lambda data: data.write_bytes(data.read_bytes()[:-1]), "has 19,263 bytes in place of 19,264"),
        (lambda data: data.write_bytes(data.read_bytes()[::-1]), "has the wrong SHA-256"),
    ],
)
def test_a_missing_short_or_swapped_data_file_fails_the_load(copied, change, message):
    path, data, _ = copied
    change(data)
    with pytest.raises(ModelError, match=f"big.onnx: its data file {data.name} {message}"):
        rawserve.load(path, device="cpu")


@pytest.mark.parametrize("limit", [TABLES_LEAVE, KEYS_LEAVE_TOO])
def test_no_change_to_the_data_file_harms_a_loaded_model(tmp_path, limit):
    expected = export(path := tmp_path / "big.onnx", 0, limit)
    models = [rawserve.load(path, device="cpu", kernels=False), *(open_as(path, form) for form in FORMS)]
    (data,) = tmp_path.glob("*.data")
    for content in (bytes(data.stat().st_size), b""):
        data.write_bytes(content)
        gc.collect()
        for model in models:
            np.testing.assert_allclose(model.predict(ROWS), expected, atol=1e-6)


def test_the_copy_of_a_data_file_is_held_once_and_freed_with_the_model(tmp_path):
    export(path := tmp_path / "big.onnx", 0, buckets=2_000_003)
    size, process = next(tmp_path.glob("*.data")).stat().st_size, psutil.Process()
    before, model = process.memory_info().rss, rawserve.load(path, device="cpu")
    held = process.memory_info().rss
    del model
    assert (held - before < 1.5 * size, held - process.memory_info().rss > 0.9 * size) == (True, True)


def test_a_copy_that_does_not_fit_fails_the_load_and_names_the_flag(copied):
    path, data, expected = copied
    with mock.patch.object(copies, "spare_memory", return_value=data.stat().st_size - 1):
        with pytest.raises(ModelError, match=f"a copy of its data file {data.name} takes .* --map-data"):
            rawserve.load(path, device="cpu")
        np.testing.assert_allclose(rawserve.load(path, device="cpu", map_data=True).predict(ROWS), expected, atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("flags", [[], ["--map-data"]])
def test_the_service_maps_the_data_file_only_if_it_is_told_to(copied, flags):
    path, data, expected = copied
    with serve(path, "--device=cpu", *flags) as server:
        np.testing.assert_allclose(server.predict(ROWS), expected, atol=1e-6)
        assert (str(data) in Path(f"/proc/{server.process.pid}/maps").read_text()) == bool(flags)


def test_a_link_from_another_folder_finds_the_data(exported, tmp_path):
    (tmp_path / "current.onnx").symlink_to(exported[0] / "big.onnx")
    assert_answers(tmp_path / "current.onnx", exported[1])


def test_a_new_export_removes_the_old_data_and_a_loaded_model_keeps_its_answers(copied):
    path, data, before = copied
    live = rawserve.load(path, device="cpu")
    assert_answers(path, export(path, 1))
    assert not data.exists()
    np.testing.assert_allclose(live.predict(ROWS), before, atol=1e-6)


def test_a_copy_of_the_old_model_keeps_its_data(copied):
    path, _, before = copied
    backup = shutil.copy(path, path.with_name("big.bak"))
    export(path, 1)
    assert_answers(backup, before)


def test_a_failed_export_changes_nothing(copied):
    path, data, before = copied
    with pytest.raises(ExportError, match="holds 2"):
        export(path, 1, limit=0)
    assert set(path.parent.iterdir()) == {path, data}
    assert_answers(path, before)


def test_a_data_file_is_in_the_models_own_folder():
    with pytest.raises(ValueError, match="no folder"):
        DataFile(name="../other.data", size=1, sha256="")
