"""Generated files of each format, kind and option, with what release 1 made of them. Never record them again."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rawmodel as rm
from rawmodel.readers.cleaning import clean_chunks
from rawmodel.readers.delimited import NO_QUOTES
from rawserve import InputError

CASES = list(map(json.loads, Path(__file__).with_name("release_1_cases.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("case", CASES)
def test_file_is_read_or_refused_as_in_release_1(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    path, spec = Path(f"rows.{case['format']}"), rm.Spec.from_dict({"features": case["features"]})
    if case["format"] == "parquet":
        pq.write_table(pa.table(case["content"]), path)
    else:
        path.write_bytes(case["content"].encode())
    if "error" in case:
        with pytest.raises((InputError, rm.SpecError)) as caught:
            spec.fit(path)
        assert str(caught.value).removesuffix(f"; {NO_QUOTES}") == case["error"]
        return
    features = spec.fit(path)
    assert {name: list(keys) for name, keys in features.vocabularies.items()} == case["vocabularies"]
    tensors = features.signature.collate(*clean_chunks(path, features.signature)).tensors
    assert tensors.keys() == case["tensors"].keys()
    for name, tensor in tensors.items():
        np.testing.assert_equal(tensor.tolist(), np.array(case["tensors"][name], tensor.dtype).tolist())
