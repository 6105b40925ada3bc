"""The function `Numbers`, which standardises and bins several number features as `nn.layers.NumberLayer` does."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.graph.functions import Functions
from rawmodel.nn.layers import CLIP_DEVIATIONS
from rawmodel.nn.tracing import NUMBERS, placeholders
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import replace

_FLOAT, _DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE


def lower_numbers(functions: Functions) -> None:
    for node in placeholders(functions.op.graph, NUMBERS):
        bins = node.attributes["bins"].as_int()
        body = partial(_body, bins=bins, width=node.outputs[0].shape[1])
        replace(node, *functions.call("Numbers", node.inputs, {"bins": bins}, body))


def _body(op: Builder, inputs: Sequence[ir.Value], bins: int, width: int) -> list[ir.Value]:
    """It works on [feature, row, 1], since the CPU is slow to repeat a constant along a short last axis."""

    def single(number: float) -> Any:
        return np.array(number, np.float32)

    features = inputs[3 if bins else 1 :]
    numbers = op("Reshape", op("Concat", *features, axis=0), [len(features), -1, 1])
    moments = op("Reshape", op("Cast", inputs[0], to=_DOUBLE), [len(features), 1, 2])
    (centres, scales), wide = op.split_evenly(moments, 2, axis=2), op("Cast", numbers, to=_DOUBLE)
    logarithms = op("Mul", op("Sign", wide), op("Log", op("Add", op("Abs", wide), np.array(1.0))))
    standard = op("Cast", op("Div", op("Sub", logarithms, centres), scales), to=_FLOAT)
    clipped, missing = op("Clip", standard, single(-CLIP_DEVIATIONS), single(CLIP_DEVIATIONS)), op("IsNaN", numbers)
    parts = [op("Where", missing, single(0), clipped), op("Cast", missing, to=_FLOAT)]
    if bins:
        above = op("Cast", op("Greater", numbers, op("Unsqueeze", inputs[1], [1])), to=_FLOAT)
        indices = op("Cast", op("ReduceSum", above, [2], keepdims=0), to=ir.DataType.INT64)
        parts.append(op("Gather", inputs[2], op("Add", indices, (bins + 1) * np.arange(len(features))[:, None])))
    return [op("Reshape", op("Transpose", op("Concat", *parts, axis=2), perm=(1, 0, 2)), [-1, width])]
