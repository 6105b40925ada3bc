"""A feature's tensors as the inputs of a graph."""

import numpy as np
import onnx_ir as ir

from rawserve.signature.elements import ElementName
from rawserve.signature.features import Feature


def feature_inputs(feature: Feature) -> list[ir.Value]:
    shapes = feature.tensor_shapes
    return [ir.val(name, element_type(dtype), [None, *shape[1:]]) for name, (dtype, shape) in shapes.items()]


def element_type(dtype: ElementName) -> ir.DataType:
    return ir.DataType.STRING if dtype == "string" else ir.DataType.from_numpy(np.dtype(dtype))
