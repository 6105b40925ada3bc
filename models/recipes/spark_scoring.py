"""Scores a Parquet folder on Spark, through `mapInArrow`. Each of Spark's Python workers loads the model once.

spark-submit models/recipes/spark_scoring.py model.onnx rows/ scores/ --keep user_id

The scores' folder must be new. It gets the columns that `--keep` names, and one for each of the model's outputs, with
a classifier's scores as a struct of its classes. Every executor needs rawserve, pyarrow and pandas, and Spark sends it
the model file. A feature that the folder lacks is an error, unless `--missing` names it.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import SparkFiles
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

import rawserve

# Spark has no unsigned integers, and no 16-bit floats.
WIDER = {"uint8": "int16", "uint16": "int32", "uint32": "int64", "float16": "float32"}


def score_batches(
    name: str, cache: Any, columns: Sequence[str], keep: Sequence[str], outputs: Any, batches: Iterator[Any]
) -> Iterator[Any]:
    """One task. A worker keeps the value of a broadcast, `cache`, from one task to the next."""
    if name not in cache.value:
        cache.value[name] = rawserve.load(SparkFiles.get(name), device="cpu", threads=1)  # A worker has one core.
        print(f"Loaded {name}", file=sys.stderr, flush=True)
    for unnamed in batches:
        batch = unnamed.rename_columns(columns)
        predictions = cache.value[name].predict(batch, ignore_unknown=True)
        if len(outputs) == 1:
            predictions = [{outputs.names[0]: each} for each in predictions]
        scores = pa.RecordBatch.from_pylist(predictions, outputs)
        yield pa.record_batch([*batch.select(keep).columns, *scores.columns], [*keep, *outputs.names])


def output_type(output: Any) -> Any:
    kind = pa.decimal128(20) if output.dtype == "uint64" else pa.type_for_alias(WIDER.get(output.dtype, output.dtype))
    if output.classes:
        return pa.struct([(name, kind) for name in output.class_names])
    for _ in output.shape:
        kind = pa.list_(kind)
    return kind


def score(rows: DataFrame, path: Path, keep: Sequence[str] = (), missing: Sequence[str] = ()) -> DataFrame:
    manifest = rawserve.load(path, device="cpu", threads=1).manifest
    outputs = pa.schema([(output.name, output_type(output)) for output in manifest.outputs])
    features = [feature.name for feature in manifest.features if feature.name not in missing]
    if lacking := [name for name in (*features, *keep) if name not in rows.columns]:
        raise rawserve.InputError(f"the rows have no column {', '.join(lacking)}; --missing scores without a feature")
    if clashing := set(keep) & set(outputs.names):
        raise rawserve.InputError(f"{min(clashing)} is an output of the model, so rename the column to keep it")
    spark = rows.sparkSession.sparkContext
    for file in [path, *([path.with_name(manifest.data.name)] if manifest.data else [])]:
        spark.addFile(str(file))
    schema = StructType([*(rows.schema[name] for name in keep), *from_arrow_schema(outputs)])
    # `mapInArrow` takes a dot in a name for a struct's field, so the columns go by their positions.
    columns = list(dict.fromkeys([*features, *keep]))
    rows = rows.select([rows[f"`{name.replace('`', '``')}`"].alias(f"_{at}") for at, name in enumerate(columns)])
    return rows.mapInArrow(partial(score_batches, path.name, spark.broadcast({}), columns, keep, outputs), schema)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("rows")
    parser.add_argument("scores")
    parser.add_argument("--keep", action="append", default=[], help="a column to copy, such as an id")
    parser.add_argument("--missing", action="append", default=[], help="a feature to leave out of every row")
    arguments = parser.parse_args()
    with SparkSession.builder.appName("rawserve").getOrCreate() as spark:
        rows = spark.read.parquet(arguments.rows)
        score(rows, arguments.model.resolve(), arguments.keep, arguments.missing).write.parquet(arguments.scores)


if __name__ == "__main__":
    main()
