"""Reading a table that is stored in fewer bits than float32, in standard nodes.

An int8 embedding ends with one more number, its exponent. Its values are the others, times `SCALE_BASE` to that power.
So its scale comes from memory in the same read.
"""

import numpy as np
import onnx_ir as ir

from rawserve.artifact.rewriting.builder import Builder

SCALE_BASE = 1.125


def to_floats(op: Builder, gathered: ir.Value, stored: ir.DataType | None, width: int) -> ir.Value:
    """Embeddings of this width, along the last axis, from what was gathered from a float16 or int8 table."""
    numbers = op("Cast", gathered, to=ir.DataType.FLOAT)
    if stored != ir.DataType.INT8:
        return numbers
    split = ir.node("Split", [numbers, op.constant([width, 1])], {"axis": -1}, num_outputs=2, graph=op.graph)
    values, exponents = split.outputs
    return op("Mul", values, op("Pow", np.array(SCALE_BASE, np.float32), exponents))
