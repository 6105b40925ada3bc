"""The soak's model: a file for any version number, and its right answers worked out in plain Python."""

import hashlib
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx.external_data_helper
import onnx.numpy_helper
import onnx.parser

from rawserve.artifact.checksum import append_checksum
from rawserve.artifact.manifest import METADATA_KEY, DataFile, Manifest, Output, Probe, encode_manifest
from rawserve.signature.batch import AnyFeature
from rawserve.signature.features import Category, Id, Number
from rawserve.signature.lists import IdList

Row = dict[str, Any]

# Four megabytes of table, so that a session which is never freed shows. An id past it fails inside the graph,
# since `Abs` hides from the service that it is an index.
SLOTS = 500_000
COUNTRIES = {"DE": 1, "NA": 2, "中国": 3}
BONUS_STAND_IN = 7
DATA_NAME = "model.table.data"
PROBE_ROW: Row = {"user": 3, "item": SLOTS - 1, "country": "DE", "price": 4, "tags": [1, 2]}
FEATURES: tuple[AnyFeature, ...] = (
    Id(name="user", tensor="user"),
    Id(name="item", tensor="item"),
    Category(name="country", tensor="country"),
    Number(name="price", tensor="price"),
    IdList(name="tags", tensor="tags"),
)

GRAPH = """<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 4]>
g (int64[B] user, int64[B] item, string[B] country, float[B] price, int64[N] tags__values, int64[M] tags__offsets%s)
  => (int64[B] total, int64[B] same_user, float[B] root)
  <int64 axis = {0}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] end = {1000000000}> {
  same_user = Identity(user)
  root = Sqrt(price)
  place = ai.onnx.ml.LabelEncoder<keys_strings = ["DE", "NA", "中国"], values_int64s = [1, 2, 3], default_int64 = 0>(
    country)
  slot = Abs(item)
  slots = Abs(tags__values)
  weight = Gather(table, slot)
  weights = Gather(table, slots)
  padded = Concat<axis = 0>(zero, weights)
  running = CumSum(padded, axis)
  at = Gather(running, tags__offsets)
  stops = Slice(at, one, end)
  starts = Slice(at, zero, last)
  pooled = Sub(stops, starts)
  own = Add(weight, place)
  plain = Add(own, pooled)
  total = %s
}"""


def has_bonus(version: int) -> bool:
    """These versions have another signature: one more feature, which no request sends, and the opposite order."""
    return version % 2 == 0


def _weight(version: int, slot: Any) -> Any:
    return (slot * (2 * version + 1) * 7919 + version) % 1_000_003


def answer(version: int, row: Row) -> dict[str, Any]:
    total = sum(_weight(version, slot) for slot in [row["item"], *(row.get("tags") or [])])
    total += COUNTRIES.get(row.get("country", ""), 0) + BONUS_STAND_IN * has_bonus(version)
    return {"total": total, "same_user": row["user"], "root": math.sqrt(row["price"])}


def table_bytes(version: int, wrong_probe: bool = False) -> bytes:
    return bytes((_weight(version, np.arange(SLOTS, dtype="<i8")) + wrong_probe).tobytes())


def model_bytes(version: int, wrong_probe: bool = False, has_data_file: bool = False) -> bytes:
    """With a checksum, as an export has. With `has_data_file`, it needs `table_bytes` beside it as `DATA_NAME`."""
    features = FEATURES
    blanks = ("", "Identity(plain)")
    if has_bonus(version):
        features = (Id(name="bonus", tensor="bonus", missing=BONUS_STAND_IN), *reversed(features))
        blanks = (", int64[B] bonus", "Add(plain, bonus)")
    outputs = (
        Output(name="total", tensor="total", dtype="int64"),
        Output(name="same_user", tensor="same_user", dtype="int64"),
        Output(name="root", tensor="root", dtype="float32"),
    )
    probe = Probe(rows=[PROBE_ROW], outputs={name: [value] for name, value in answer(version, PROBE_ROW).items()})
    model = onnx.parser.parse_model(GRAPH % blanks)
    weights, data = table_bytes(version, wrong_probe), None
    table = onnx.numpy_helper.from_array(np.frombuffer(weights, "<i8"), "table")
    if has_data_file:
        data = DataFile(name=DATA_NAME, size=len(weights), sha256=hashlib.sha256(weights).hexdigest())
        onnx.external_data_helper.set_external_data(table, DATA_NAME, 0, len(weights))
        table.ClearField("raw_data")
    model.graph.initializer.append(table)
    manifest = Manifest(features=features, outputs=outputs, probe=probe, data=data)
    model.metadata_props.add(key=METADATA_KEY, value=encode_manifest(manifest))
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
        append_checksum(file)
        return file.read_bytes()
