"""Reading a large file in each format: fitting features to it, and scoring it as `rawmodel predict` does."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from loadtest import workload
from loadtest.matrix.local import collated
from loadtest.matrix.timing import figure, seconds_of
from rawmodel.readers.dialect import Dialect
from rawmodel.scoring.scorer import Scorer
from rawmodel.scoring.writers import choose_writer
from rawserve.artifact.model import Model

ROWS = 100_000


def measure(model: Model) -> Iterator[dict[str, str]]:
    """`model` is the click model, whose loading is not counted."""
    rows, out = workload.make_rows(ROWS), model.path.with_name("scores.parquet")
    pq.write_table(table := pa.Table.from_pylist(rows), parquet := out.with_name("clicks.parquet"))
    pd.DataFrame(rows).to_csv(csv := out.with_name("clicks.csv"), index=False)
    (lines := out.with_name("clicks.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
    del rows
    batches = collated(model, table)
    readers: dict[str, tuple[Path, Callable[[Path], Any]]] = {
        "Parquet": (parquet, pd.read_parquet),
        "CSV": (csv, lambda path: pd.read_csv(path, converters=dict.fromkeys(workload.LISTS, str))),
        "JSON Lines": (lines, lambda path: pd.read_json(path, lines=True)),
    }

    def score(path: Path) -> None:
        choose_writer(out)(out, [], model.manifest.outputs, Scorer(model, [path], Dialect()))

    for name, (path, read) in readers.items():
        timed = {
            "`Spec.fit`": lambda path: workload.spec().fit(path),
            "`rawmodel predict`": score,
            "pandas, only reading": read,
            "The graph alone": lambda _: list(map(model.run, batches)),
        }
        seconds = {title: figure(min(seconds_of(each, path) for _ in range(2))) for title, each in timed.items()}
        yield {"Format": name, "MB": figure(path.stat().st_size / 1e6), **seconds}
