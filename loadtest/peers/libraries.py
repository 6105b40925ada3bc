"""How a team would score raw rows with a model's own library: its preprocessing by hand, on one thread, unchecked.

Each class is pickled with its model, and so a process imports only the library that it needs. As a script, it scores a
Parquet file: `python -m loadtest.peers.libraries PICKLE ROWS OUT`.
"""

import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Rows = list[dict[str, Any]]
Library = Callable[[Rows], list[float]]


@dataclass
class PyTorch:
    """A model that has a `rawmodel.Encoder`, whose features collate the rows."""

    model: Any
    features: Any

    def __call__(self, rows: Rows) -> Any:
        return self.model(self.features.collate(rows))["score"].tolist()


@dataclass
class PyTorchBags:
    """A model that takes a matrix of numbers, and then each list's indices and offsets."""

    model: Any
    numbers: list[str]
    vocabularies: Mapping[str, Mapping[int, int]]

    def tensors(self, rows: Rows) -> tuple[Any, ...]:
        import torch

        arrays = [np.array(list(map(itemgetter(*self.numbers), rows)), np.float32)]
        for name, indices in self.vocabularies.items():
            lists = [row[name] for row in rows]
            arrays.append(np.array([indices.get(key, 0) for key in chain.from_iterable(lists)], np.int64))
            arrays.append(np.array([0, *accumulate(map(len, lists))]))
        return tuple(map(torch.from_numpy, arrays))

    def __call__(self, rows: Rows) -> Any:
        return self.model(*self.tensors(rows)).tolist()


@dataclass
class LightGbm:
    """On a matrix of codes, which is several times as quick as on a data frame."""

    booster: Any
    codes: Mapping[str, Mapping[Any, int]]
    numbers: list[str]

    def matrix(self, rows: Rows) -> Any:
        coded = [[codes.get(row[name], np.nan) for row in rows] for name, codes in self.codes.items()]
        return np.array([*coded, *([row[name] for row in rows] for name in self.numbers)], np.float32).T

    def __call__(self, rows: Rows) -> Any:
        return self.booster.predict(self.matrix(rows), num_threads=1).tolist()


@dataclass
class CatBoost:
    """On lists, which is quicker than on a data frame."""

    model: Any
    names: list[str]

    def __call__(self, rows: Rows) -> Any:
        return self.model.predict_proba(list(map(itemgetter(*self.names), rows)), thread_count=1)[:, 1].tolist()


@dataclass
class ScikitLearn:
    pipeline: Any

    def __call__(self, rows: Rows) -> Any:
        return self.pipeline.predict_proba(pd.DataFrame(rows))[:, 1].tolist()


def unpickled(path: str) -> Library:
    library: Library = pickle.loads(Path(path).read_bytes())
    return library


if __name__ == "__main__":
    import pyarrow.parquet as pq

    pickled, data, out = sys.argv[1:]
    pd.DataFrame({"score": unpickled(pickled)(pq.read_table(data).to_pylist())}).to_parquet(out)
