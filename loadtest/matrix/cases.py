"""What the matrix needs to know of one model, and seeded columns for its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from loadtest.peers.libraries import Library, Rows

ROWS = 10_000
"""The most that a request may hold by default."""


@dataclass(frozen=True)
class Case:
    """`write` makes the model file with the call that `writer` names. `library` scores the same model without us."""

    rows: Rows
    library: Library
    writer: str
    write: Callable[[Path], object]

    def requests(self) -> dict[int, list[Rows]]:
        """By their size: one row, 100, and all of the rows."""
        return {
            size: [self.rows[at : at + size] for at in range(0, min(len(self.rows), 2000 * size), size)]
            for size in (1, 100, len(self.rows))
        }


def as_rows(columns: Mapping[str, Sequence[Any]]) -> Rows:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def random_ids(count: int, random: np.random.Generator) -> list[int]:
    ids: list[int] = random.integers(-(2**63), 2**63 - 1, count).tolist()
    return ids


def draw(keys: Sequence[Any], count: int, random: np.random.Generator) -> list[Any]:
    """The first keys are the most popular."""
    return [keys[rank] for rank in (len(keys) ** random.random(count)).astype(int) - 1]


def draw_lists(keys: Sequence[Any], lengths: Any, random: np.random.Generator) -> list[list[Any]]:
    values, ends = draw(keys, lengths.sum(), random), lengths.cumsum()
    return [values[start:end] for start, end in zip(ends - lengths, ends, strict=True)]
