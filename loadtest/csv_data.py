"""A click log as a CSV file, with the mix of columns that real ones have, and a spec for it."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

SPEC = {
    "features": {
        "user": {"kind": "id", "min_count": 2},
        "item": {"kind": "id"},
        "country": {"kind": "category", "tidy": True},
        "site": {"kind": "category", "tidy": True, "lower": True},
        "price": {"kind": "number"},
        "age": {"kind": "number", "codes": True},
        "clicked": {"kind": "id_list"},
        "genres": {"kind": "category_list", "separator": "|", "tidy": True},
        "query": {"kind": "text"},
    }
}
MISSING_SHARE = 0.03


def generate(path: Path, rows: int) -> None:
    """Popularity is log-uniform. `time` and `click` are not features, and `clicked` holds JSON lists."""
    random = np.random.default_rng(0)

    def draw(keys: Any, count: int = rows) -> Any:
        return pa.array(keys).take((len(keys) ** random.random(count)).astype(int) - 1)

    def joined(keys: list[str], longest: int, separator: str) -> Any:
        offsets = np.concatenate([[0], random.integers(0, longest + 1, rows).cumsum()])
        return pc.binary_join(pa.ListArray.from_arrays(offsets, draw(keys, int(offsets[-1]))), separator)

    def with_gaps(column: Any) -> Any:
        return pc.if_else(random.random(rows) < MISSING_SHARE, None, column)

    items = random.integers(1, 10**9, 50_000)
    words = [f"{('Word', 'term', 'café', 'size-')[at % 4]}{at}" for at in range(20_000)]
    columns = {
        "time": pa.array(1_700_000_000 + np.arange(rows), pa.timestamp("s")),
        "user": with_gaps(draw(random.integers(-(2**63), 2**63 - 1, 200_000))),
        "item": draw(items),
        "country": with_gaps(draw([first + second for first in "BCDEFG" for second in "EHIKLMORSTUZ"])),
        "site": draw([f"Shop-{at}.example" for at in range(5_000)]),
        "price": with_gaps(random.lognormal(2, size=rows).round(2)),
        "age": with_gaps(random.integers(18, 90, rows)),
        "clicked": pc.binary_join_element_wise("[", joined(list(map(str, items)), 10, ", "), "]", ""),
        "genres": joined([f"Genre {at}" for at in range(30)], 4, "|"),
        "query": joined(words, 6, " "),
        "click": random.integers(0, 2, rows),
    }
    partial = path.with_suffix(".partial")
    pyarrow.csv.write_csv(pa.table(columns), partial)
    partial.replace(path)
