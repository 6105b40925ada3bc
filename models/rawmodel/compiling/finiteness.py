"""Whether a value of a graph can be NaN or infinite, for a row that the reader has accepted."""

import numpy as np
import onnx_ir as ir

from rawmodel.compiling.calls import array_of
from rawmodel.compiling.dependencies import sources
from rawserve.artifact.graph_view import SHAPE_ONLY
from rawserve.artifact.rewriting.host import function_kind

_KEEP_FINITE = {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Range", "Reshape", "Slice", "Split"}
_KEEP_FINITE |= {"Squeeze", "Transpose", "Unsqueeze", "Where", "Abs", "Add", "Clip", "Max", "Min", "Mul", "Neg", "Sub"}
_KEEP_FINITE |= {"Cos", "Erf", "Gelu", "LeakyRelu", "Relu", "Sigmoid", "Sin", "Tanh"}
_KEEP_FINITE |= {"BatchNormalization", "Gemm", "LayerNormalization", "MatMul", "ReduceSum"}


def is_always_finite(value: ir.Value) -> bool:
    """False where it is not sure, as after a division, or for a number that may be missing."""
    seen, pending = {value}, [value]
    while pending:
        if (needed := _finite_if(pending.pop())) is None:
            return False
        pending += set(needed) - seen
        seen.update(needed)
    return True


def _finite_if(value: ir.Value) -> list[ir.Value] | None:
    """The values whose being finite makes it so. None if that is not enough."""
    if value.dtype is not None and not value.dtype.is_floating_point():
        return []
    if (array := array_of(value)) is not None:
        return [] if np.isfinite([array.min(initial=0), array.max(initial=0)]).all() else None
    if (node := value.producer()) is None:
        return None
    if node.op_type in SHAPE_ONLY:
        return []
    if kind := function_kind(node):
        return sources(value)[:1] if kind in ("Embed", "Pool") else []
    is_scale = node.op_type == "Pow" and (base := array_of(node.inputs[0])) is not None and (base > 0).all()
    return sources(value) if is_scale or node.op_type in _KEEP_FINITE else None
