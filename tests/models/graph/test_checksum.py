"""A file that was damaged after it was written does not load."""

import random
import shutil

import onnx
import pytest

import rawmodel as rm
import rawserve
from tests.graphs import TABLE, save_graph
from tests.models.networks import make_rows
from tests.server import serve, wait_for


def test_any_changed_byte_of_a_table_or_of_the_manifest_is_refused(every_kind_path, tmp_path):
    content, draw = every_kind_path.read_bytes(), random.Random(0)
    for at in [*draw.sample(range(len(content) - 110), 40), len(content) - 1]:
        (tmp_path / "m.onnx").write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(rawserve.ModelError, match=r"m\.onnx: it does not match its checksum"):
            rawserve.load(tmp_path / "m.onnx", device="cpu")


@pytest.mark.filterwarnings("ignore:the preprocessing is unverified")
def test_a_damaged_wrapped_file_does_not_replace_the_one_that_serves(tmp_path):
    spec, path = {"features": {"id": {"kind": "id", "vocabulary": [5, 6, 7]}}}, tmp_path / "served/m.onnx"
    rm.wrap(save_graph(tmp_path / "plain.onnx", TABLE), spec, path)
    with serve(path, "--poll-s=0.02") as server:
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2] + bytes(8) + content[len(content) // 2 + 8 :])
        wait_for(lambda: "does not match its checksum" in server.log)
        assert server.predict([{"id": 7}]) == [30]


def test_a_file_that_another_tool_saved_again_still_loads(every_kind_path, every_kind_file, tmp_path):
    model = onnx.load(shutil.copy(every_kind_path, path := tmp_path / "m.onnx"))
    model.doc_string = "for the catalogue"
    onnx.save(model, path)
    assert rawserve.load(path, device="cpu").predict(make_rows(5, 1)) == every_kind_file.predict(make_rows(5, 1))
