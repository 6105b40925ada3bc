"""The Spark recipe, under `spark-submit` in local mode, on loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rawserve
from rawserve.artifact.manifest import Manifest, Output
from rawserve.signature.features import Id, Number
from tests.graphs import save_graph

pytestmark = pytest.mark.deploy

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "models/demo/demo.onnx"
CORES, FILES, ROWS = 2, 6, 600
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": 40,
    "spark.sql.files.minPartitionNum": FILES,
}


@pytest.fixture
def submit(tmp_path):
    pyspark = pytest.importorskip("pyspark", reason="needs the spark extra: pip install -e '.[spark]'")
    if not shutil.which("java"):
        pytest.skip("needs java on PATH")
    home = Path(pyspark.__file__).parent
    variables = {"SPARK_HOME": str(home), "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = [word for name, value in SETTINGS.items() for word in ("--conf", f"{name}={value}")]

    def run(model, table, *flags):
        pq.write_to_dataset(table, tmp_path / "rows", max_rows_per_file=ROWS // FILES, row_group_size=ROWS // FILES)
        command = [home / "bin/spark-submit", "--master", f"local[{CORES}]", *settings]
        command += [ROOT / "models/recipes/spark_scoring.py", model, "rows", "scores", *flags]
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return run


def test_folder_gets_the_scores_of_predict_and_each_worker_loads_once(submit, tmp_path):
    random = np.random.default_rng(0)
    rows = [
        {
            "row.id": 2**60 + at,
            "user_id": None if at % 7 == 0 else 2**62 + at,
            "country": ["DE", "FR", None][at % 3],
            "clicked": None if at % 11 == 0 else random.integers(0, 100, at % 5).tolist(),
            "price": None if at % 13 == 0 else random.uniform(1, 100),
            "label": at % 2,
        }
        for at in range(ROWS)
    ]
    done = submit(DEMO, pa.Table.from_pylist(rows), "--keep", "row.id", "--missing", "query")
    assert done.returncode == 0, done.stdout

    ids, scores = pq.read_table(tmp_path / "scores").sort_by([("row.id", "ascending")]).to_pydict().values()
    assert ids == [row["row.id"] for row in rows]
    assert scores == pytest.approx(rawserve.load(DEMO, device="cpu").predict(rows, ignore_unknown=True), abs=1e-6)
    assert len(list((tmp_path / "scores").glob("*.parquet"))) == FILES, "there were more tasks than workers"
    assert 1 <= done.stdout.count("Loaded demo.onnx") <= CORES


def test_each_output_is_a_column_and_unsigned_ids_stay_exact(submit, tmp_path):
    graph = """g (uint64[B] id, float[B,1] x) => (uint64[B] same, float[B,2] pair, float[B,2] classes) {
        same = Identity(id)
        minus = Neg(x)
        pair = Concat<axis=1>(x, minus)
        classes = Softmax(pair)
    }"""
    manifest = Manifest(
        features=(Id(name="id", tensor="id", dtype="uint64"), Number(name="x", tensor="x", column=True)),
        outputs=(
            Output(name="same", tensor="same", dtype="uint64"),
            Output(name="pair", tensor="pair", dtype="float32", shape=(2,)),
            Output(name="classes", tensor="classes", dtype="float32", shape=(2,), classes=("yes", "no")),
        ),
    )
    model = save_graph(tmp_path / "model.onnx", graph, manifest)
    table = pa.table({"id": pa.array([2**64 - 2, 2**64 - 1], pa.uint64()), "x": [0.5, -2]})
    done = submit(model, table)
    assert done.returncode == 0, done.stdout
    assert pq.read_table(tmp_path / "scores").to_pylist() == rawserve.load(model, device="cpu").predict(table)


def test_feature_that_the_folder_lacks_is_named_and_nothing_is_written(submit, tmp_path):
    done = submit(DEMO, pa.table({"user_id": [1], "Country": ["DE"], "clicked": [[1]], "query": ["a"], "price": [5]}))
    assert done.returncode != 0
    assert "the rows have no column country" in done.stdout
    assert not (tmp_path / "scores").exists()
