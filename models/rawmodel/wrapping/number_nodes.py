"""The nodes that do a wrap spec's arithmetic: a time's part, a clip, a logarithm, scaling and bins."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.features.calendar import Calendar
from rawmodel.wrapping.kinds import Datetime, Numeric, OneNumber
from rawserve.artifact.rewriting.builder import Builder
from rawserve.signature.elements import ElementName
from rawserve.signature.features import NO_TIME


def number_nodes(op: Builder, kind: Numeric, values: ir.Value, feature: Any) -> tuple[ir.Value, ElementName]:
    """What `kind.encode` gives for the feature's values, and its type."""
    dtype: ElementName = "float64" if isinstance(kind, Datetime) else feature.dtype
    number = partial(np.array, dtype=dtype)
    if isinstance(kind, Datetime):
        values = _time_part(op, kind, values, feature.required)
    elif isinstance(kind, OneNumber) and kind.default is not None:
        values = op("Where", op("IsNaN", values), number(kind.default), values)
    # What Clip makes of NaN depends on the provider.
    for comparison, limit in zip(("Less", "Greater"), kind.limits, strict=True):
        if math.isfinite(limit):
            values = op("Where", op(comparison, values, number(limit)), number(limit), values)
    if kind.log1p:
        values = op("Log", op("Add", values, number(1)))
    if kind.is_scaled:
        values = op("Div", op("Sub", values, number(kind.shift)), number(kind.scale))
    return (_bins(op, kind, values) if isinstance(kind, OneNumber) and kind.edges else values), dtype


def _bins(op: Builder, kind: OneNumber, values: ir.Value) -> ir.Value:
    comparison = "Greater" if kind.closed == "right" else "GreaterOrEqual"
    passed = op("Cast", op(comparison, op("Unsqueeze", values, [1]), kind.thresholds), to=ir.DataType.DOUBLE)
    rows = op("Add", op("ReduceSum", passed, [1], keepdims=0), np.array(kind.first, float))
    return op("Where", op("IsNaN", values), np.array(kind.unknown, float), rows) if kind.default is None else rows


def _time_part(op: Builder, kind: Datetime, seconds: ir.Value, is_required: bool) -> ir.Value:
    """A missing time's part is worked out from 1970, since its stand-in would overflow, and is then replaced."""
    gaps = op("Equal", seconds, NO_TIME)
    local = op.shifted(seconds if is_required else op("Where", gaps, 0, seconds), kind.offset_seconds)
    part = op("Cast", getattr(Calendar(_Integers(op, local), divmod), kind.part)().value, to=ir.DataType.DOUBLE)
    return part if is_required else op("Where", gaps, np.array(kind.gap, float), part)


@dataclass(frozen=True)
class _Integers:
    """An int64 tensor of the graph, on which Python's operators add nodes."""

    op: Builder
    value: ir.Value

    def __add__(self, other: "_Integers | int") -> "_Integers":
        return self._with("Add", other)

    def __sub__(self, other: "_Integers | int") -> "_Integers":
        return self._with("Sub", other)

    def __mul__(self, other: int) -> "_Integers":
        return self._with("Mul", other)

    def __divmod__(self, divisor: int) -> tuple["_Integers", "_Integers"]:
        """`Mod` follows Python's signs and `Div` does not, so it gets an exact multiple."""
        rest = self._with("Mod", divisor)
        return (self - rest)._with("Div", divisor), rest

    def _with(self, operator: str, other: "_Integers | int") -> "_Integers":
        return _Integers(self.op, self.op(operator, self.value, other if isinstance(other, int) else other.value))
