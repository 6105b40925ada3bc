"""Placeholder nodes, which the layers emit under `export` and `graph.lowering` then replaces."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmodel.features.batch import Ragged
from rawmodel.features.vocabulary import Vocabulary

DOMAIN = "rawmodel"
REMAP, POOL, DECODE = "Remap", "Pool", "Decode"


class Pairs(Protocol):
    """Gives keys and their rows. Called after the trace, because a module's tensors hold no data during it."""

    def __call__(self) -> tuple[NDArray[Any], NDArray[Any]]: ...


class Keys(NamedTuple):
    """What a decode reads: the vocabulary of a table with this many rows. It stands in `Trace.remaps` too."""

    vocabulary: Vocabulary
    rows: int

    def __call__(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return self.vocabulary.keys, np.arange(1, len(self.vocabulary) + 1)


class Trace:
    def __init__(self) -> None:
        self.remaps: list[Pairs] = []
        self.inputs: Mapping[str, Tensor | Ragged] = {}

    def counted_as(self, name: str, value: Tensor | Ragged) -> str:
        """The feature whose unknown count a remap of `value` gives: none, if the model made the value itself."""
        return name if self.inputs.get(name) is value else ""

    def remap(self, values: Tensor, pairs: Pairs, counted_as: str = "") -> Tensor:
        self.remaps.append(pairs)
        attributes: dict[str, Any] = {"index": len(self.remaps) - 1, "counted_as": counted_as}
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{REMAP}", [values], attributes, dtype=torch.int64, shape=values.shape, version=1
        )

    def decode(self, rows: Tensor, keys: Keys) -> Tensor:
        self.remaps.append(keys)
        dtype = torch.uint64 if keys.vocabulary.unsigned else torch.int64
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{DECODE}", [rows], {"index": len(self.remaps) - 1}, dtype=dtype, shape=rows.shape, version=1
        )

    def pool(self, table: Tensor, rows: Tensor | None, offsets: Tensor, pooling: str) -> Tensor:
        """With no `rows`, `table` holds the bags' own values."""
        inputs = [table, offsets] if rows is None else [table, offsets, rows]
        attributes: dict[str, Any] = {"pooling": pooling, "width": int(table.shape[1])}
        shape = [offsets.shape[0] - 1, table.shape[1]]
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{POOL}", inputs, attributes, dtype=table.dtype, shape=shape, version=1
        )


_active: ContextVar[Trace | None] = ContextVar("trace", default=None)


def active_trace() -> Trace | None:
    # `torch.compile` cannot read a context variable, and is never what `export` traces with.
    return None if torch.compiler.is_dynamo_compiling() else _active.get()


@contextmanager
def recording(trace: Trace) -> Iterator[None]:
    token = _active.set(trace)
    try:
        yield
    finally:
        _active.reset(token)
