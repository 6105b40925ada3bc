"""Placeholder nodes, which the layers emit under `export` and `graph.lowering` then replaces."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmodel.features.batch import Batch, Ragged
from rawmodel.features.vocabulary import Vocabulary

DOMAIN = "rawmodel"
REMAP, POOL, SPREAD, NUMBERS, DECODE = "Remap", "Pool", "Spread", "Numbers", "Decode"
INPUT, ENCODE, COLUMNS = "Input", "Encode", "Columns"


class Pairs(Protocol):
    """Gives keys and their indices. Called after the trace, because a module's tensors hold no data during it."""

    def __call__(self) -> tuple[NDArray[Any], NDArray[Any]]: ...


class DecodedTable(NamedTuple):
    """What a decode reads: the vocabulary of a table of `size` embeddings."""

    vocabulary: Vocabulary
    size: int


class Trace:
    """Emits the placeholders of one export, and remembers what their attributes point at."""

    def __init__(self) -> None:
        self.remaps: list[Pairs] = []
        self.decodes: list[DecodedTable] = []
        self.encodes: list[Sequence[Any]] = []
        self.batch: Batch | None = None
        self.inputs: Mapping[str, Tensor | Ragged] = {}
        self.spreads: Mapping[str, Tensor] = {}

    def source(self, name: str, value: Tensor | Ragged) -> str:
        """The feature's name if `value` is the graph's input for it, and none if the model made the value itself."""
        return name if self.inputs.get(name) is value else ""

    def remap(self, values: Tensor, pairs: Pairs, counted_as: str = "") -> Tensor:
        self.remaps.append(pairs)
        attributes: dict[str, Any] = {"index": len(self.remaps) - 1, "counted_as": counted_as}
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{REMAP}", [values], attributes, dtype=torch.int64, shape=values.shape, version=1
        )

    def input(self, name: str, dtype: torch.dtype, rows: Tensor) -> Tensor:
        """A feature of one value a row, which the exporter was not given. `rows` is an input that it was."""
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{INPUT}", [rows], {"feature": name}, dtype=dtype, shape=rows.shape[:1], version=1
        )

    def encode(self, layers: Sequence[Any]) -> Tensor:
        """What these plain layers make of the graph's inputs, side by side."""
        assert self.batch is not None
        self.encodes.append(layers)
        shape = [self.batch.rows, sum(layer.width for layer in layers)]
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{ENCODE}", [], {"index": len(self.encodes) - 1}, dtype=torch.float32, shape=shape, version=1
        )

    def columns(self, matrix: Tensor, sizes: Sequence[int]) -> Tensor:
        """Cuts the matrix into runs of so many columns, and joins the second, the fourth and so on."""
        shape = [matrix.shape[0], sum(sizes[1::2])]
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{COLUMNS}", [matrix], {"sizes": sizes}, dtype=matrix.dtype, shape=shape, version=1
        )

    def decode(self, indices: Tensor, table: DecodedTable) -> Tensor:
        self.decodes.append(table)
        attributes: dict[str, Any] = {"index": len(self.decodes) - 1}
        dtype = torch.uint64 if table.vocabulary.unsigned else torch.int64
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{DECODE}", [indices], attributes, dtype=dtype, shape=indices.shape, version=1
        )

    def pool(self, table: Tensor, offsets: Tensor, *lookups: Tensor, pooling: str, source: str) -> Tensor:
        """`lookups` are the values' indices and then any weights. With none, `table` holds the bags' own values."""
        attributes: dict[str, Any] = {"pooling": pooling, "width": int(table.shape[1]), "feature": source}
        shape = [offsets.shape[0] - 1, table.shape[1]]
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{POOL}", [table, offsets, *lookups], attributes, dtype=table.dtype, shape=shape, version=1
        )

    def numbers(self, features: Sequence[Tensor], moments: Tensor, *bins: Tensor) -> Tensor:
        """`bins` are the edges and the table, if the features have them."""
        count, dim = (int(bins[0].shape[1]), int(bins[1].shape[1])) if bins else (0, 0)
        shape = [features[0].shape[0], len(features) * (2 + dim)]
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{NUMBERS}",
            [moments, *bins, *features],
            {"bins": count},
            dtype=torch.float32,
            shape=shape,
            version=1,
        )

    def spread(self, pooled: Tensor, source: str) -> Tensor:
        """A learnt pooling's result for each row. A stand-in input gives the rows, so the bags keep their own size."""
        if source not in self.spreads:
            return pooled
        inputs = [pooled, self.spreads[source]]
        shape = [self.spreads[source].shape[0], pooled.shape[1]]
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{SPREAD}", inputs, {"feature": source}, dtype=pooled.dtype, shape=shape, version=1
        )


def placeholders(graph: Iterable[Any], operator: str) -> list[Any]:
    return [node for node in graph if (node.domain, node.op_type) == (DOMAIN, operator)]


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
