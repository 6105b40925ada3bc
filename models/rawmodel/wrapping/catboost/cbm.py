"""Reads CatBoost's `.cbm` file: a FlatBuffer of features and trees, and then one for each table of counts."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from flatbuffers.table import Table
from numpy.typing import NDArray

from rawmodel.errors import ExportError
from rawmodel.wrapping.catboost.model import (
    BranchingTree,
    CatBoostModel,
    Combination,
    Counts,
    Feature,
    Match,
    Statistic,
    StatisticKind,
    SymmetricTree,
    Threshold,
)

DAMAGE_ERRORS = (struct.error, LookupError, TypeError, ValueError)
_MAGIC, _VERSION, _COUNTS_PART = b"CBM1", "FlabuffersModel_v1", "static_provider_v1"
_EMPTY_SLOT, _LONG_SIZE, _NAN_AS_TRUE = 2**64 - 1, 2**32 - 1, 2

# The fields of each table that is read, in the order of CatBoost's schema.
_CORE = "version trees metadata parts"
_TREES = (
    "dimensions splits sizes starts categories numbers one_hots statistics leaves weights steps node_leaves "
    "texts estimated scale bias biases repacked embeddings"
)
_NUMBER, _FEATURE, _ONE_HOT = "has_nans index column borders name nan_treatment", "index column name", "index values"
_STATISTIC, _FORMULA = "formula borders", "source target numerator denominator shift scale"
_SOURCE, _COMBINATION = "combination kind target_classifier", "features thresholds matches"
_COUNTS = "source slots counts denominator classes"

_Source = tuple[Combination, StatisticKind, int]


class _Fields:
    """One FlatBuffers table, by the names of its fields."""

    def __init__(self, data: bytes, pointer: int, names: str) -> None:
        self._data, self._names = data, names.split()
        self._table = Table(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def _offset(self, name: str) -> int:
        return int(self._table.Offset(4 + 2 * self._names.index(name)))

    def number(self, name: str, code: str = "i", default: float = 0) -> Any:
        at = self._offset(name)
        return struct.unpack_from(f"<{code}", self._data, self._table.Pos + at)[0] if at else default

    def text(self, name: str) -> str:
        return self.array(name, "u1").tobytes().decode()

    def array(self, name: str, dtype: str) -> NDArray[Any]:
        if not (at := self._offset(name)):
            return np.empty(0, dtype)
        return np.frombuffer(self._data, dtype, self._table.VectorLen(at), self._table.Vector(at))

    def table(self, name: str, names: str) -> "_Fields":
        return _Fields(self._data, self._table.Pos + self._offset(name), names)

    def tables(self, name: str, names: str) -> list["_Fields"]:
        return [_Fields(self._data, pointer, names) for pointer in self._pointers(name)]

    def texts(self, name: str) -> list[str]:
        return [self._table.String(pointer).decode() for pointer in self._pointers(name)]

    def _pointers(self, name: str) -> Iterator[int]:
        return (self._table.Vector(self._offset(name)) + 4 * at for at in range(len(self.array(name, "<u4"))))


def is_cbm(path: Path) -> bool:
    """By its content, since CatBoost saves under any name."""
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def read_cbm(path: Path) -> CatBoostModel:
    """The format has no checksum, so a damaged file may raise one of `DAMAGE_ERRORS`, here or as its model is used."""
    data = path.read_bytes()
    start, size = _size_at(data, len(_MAGIC))
    core = _Fields(data, start, _CORE)
    if (version := core.text("version")) != _VERSION:
        raise ExportError(f"its format is {version!r}, and this rawmodel reads {_VERSION!r}")
    trees = core.table("trees", _TREES)
    _refuse_estimated(trees)
    counts = dict(_all_counts(data, start + size)) if _COUNTS_PART in core.texts("parts") else {}
    numbers = {each.number("index", default=-1): each for each in trees.tables("numbers", _NUMBER)}
    dimensions, biases = trees.number("dimensions"), trees.array("biases", "<f8")
    leaves = trees.array("leaves", "<f8").reshape(-1, dimensions)
    return CatBoostModel(
        numbers={index: _feature(each)._replace(nan_is_high=_is_nan_high(each)) for index, each in numbers.items()},
        categories={each.number("index", default=-1): _feature(each) for each in trees.tables("categories", _FEATURE)},
        thresholds=[Threshold(at, x) for at, each in numbers.items() for x in each.array("borders", "<f4").tolist()],
        matches=[
            Match(each.number("index", default=-1), category)
            for each in trees.tables("one_hots", _ONE_HOT)
            for category in each.array("values", "<i4").tolist()
        ],
        statistics=[_statistic(each, counts) for each in trees.tables("statistics", _STATISTIC)],
        trees=list(_branching(trees, leaves)) if len(trees.array("steps", "<u4")) else list(_symmetric(trees, leaves)),
        scale=trees.number("scale", "d", 1.0),
        bias=biases.reshape(dimensions) if len(biases) else np.full(dimensions, trees.number("bias", "d"), np.float64),
        metadata={each.text("key"): each.text("value") for each in core.tables("metadata", "key value")},
    )


def _size_at(data: bytes, at: int) -> tuple[int, int]:
    """The place after a size, and the size."""
    (size,) = struct.unpack_from("<I", data, at)
    return (at + 12, struct.unpack_from("<Q", data, at + 4)[0]) if size == _LONG_SIZE else (at + 4, size)


def _refuse_estimated(trees: _Fields) -> None:
    named = [
        f"the {kind} feature {_feature(each).name!r}"
        for kind in ("text", "embedding")
        for each in trees.tables(f"{kind}s", _FEATURE)
    ]
    if named or trees.tables("estimated", ""):
        raise ExportError(
            f"only CatBoost itself can work out {' and '.join(named) or 'its estimated features'}; "
            "train on numbers and categories alone"
        )


def _feature(fields: _Fields) -> Feature:
    """CatBoost, too, calls a feature that has no name by its column."""
    column = fields.number("column", default=-1)
    return Feature(fields.text("name") or str(column), column)


def _is_nan_high(number: _Fields) -> bool:
    return bool(number.number("has_nans", "?") and number.number("nan_treatment", "b") == _NAN_AS_TRUE)


def _source(holder: _Fields) -> _Source:
    source = holder.table("source", _SOURCE)
    parts = source.table("combination", _COMBINATION)
    conditions: list[Threshold | Match] = [Threshold(*each) for each in parts.array("thresholds", "<i4,<f4").tolist()]
    conditions += [Match(*each) for each in parts.array("matches", "<i4,<i4").tolist()]
    combination = Combination(tuple(parts.array("features", "<i4").tolist()), tuple(conditions))
    return combination, StatisticKind(source.number("kind", "b")), source.number("target_classifier")


def _statistic(fields: _Fields, counts: dict[_Source, Counts]) -> Statistic:
    formula = fields.table("formula", _FORMULA)
    combination, kind, _ = source = _source(formula)
    if source not in counts:
        raise ExportError(
            "it lacks the tables of its categorical features; train it with final_ctr_computation_mode='Default'"
        )
    return Statistic(
        combination,
        kind,
        counts[source],
        formula.number("target"),
        (formula.number("numerator", "f"), formula.number("denominator", "f", 1.0)),
        formula.number("shift", "f"),
        formula.number("scale", "f", 1.0),
        fields.array("borders", "<f4"),
    )


def _all_counts(data: bytes, at: int) -> Iterator[tuple[_Source, Counts]]:
    at, tables = _size_at(data, at)
    for _ in range(tables):
        start, size = _size_at(data, at)
        at, fields = start + size, _Fields(data, start, _COUNTS)
        _, kind, _ = source = _source(fields)
        slots, stored = fields.array("slots", "u1").view([("key", "<u8"), ("row", "<u4")]), fields.array("counts", "u1")
        slots = slots[slots["key"] != _EMPTY_SLOT]
        if kind in (StatisticKind.BINARIZED_TARGET_MEAN, StatisticKind.FLOAT_TARGET_MEAN):
            rows = np.stack([stored.view("<f4")[::2], stored.view("<i4")[1::2]], axis=1)
        else:
            is_by_class = kind in (StatisticKind.BORDERS, StatisticKind.BUCKETS)
            rows = stored.view("<i4").reshape(-1, fields.number("classes") if is_by_class else 1)
        yield source, Counts(slots["key"].copy(), rows[slots["row"]], fields.number("denominator"))


def _spans(trees: _Fields) -> Iterator[slice]:
    starts, sizes = trees.array("starts", "<i4").tolist(), trees.array("sizes", "<i4").tolist()
    return (slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


def _symmetric(trees: _Fields, leaves: NDArray[np.float64]) -> Iterator[SymmetricTree]:
    splits, first = trees.array("splits", "<i4"), 0
    for span in _spans(trees):
        count = 2 ** len(splits[span])
        yield SymmetricTree(splits[span], leaves[first : first + count].reshape(count, leaves.shape[1]))
        first += count


def _branching(trees: _Fields, leaves: NDArray[np.float64]) -> Iterator[BranchingTree]:
    """A node stores how far on each child is. A step of 0 ends at the node's own leaf, and the other may go on."""
    splits, places = trees.array("splits", "<i4"), trees.array("node_leaves", "<u4")
    all_steps = trees.array("steps", "<u4").view("<u2").reshape(-1, 2)
    for span in _spans(trees):
        steps = all_steps[span]
        children, depths = np.arange(len(steps))[:, None] + steps, [0] * len(steps)
        for node, pair in enumerate(children.tolist()):
            for child in set(pair) - {node}:
                depths[child] = depths[node] + 1
        own = leaves[np.where(steps.all(axis=1), 0, places[span] // leaves.shape[1])]
        yield BranchingTree(splits[span], children, own, max(depths))
