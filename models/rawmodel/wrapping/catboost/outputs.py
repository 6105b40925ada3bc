"""The nodes that make of raw scores what CatBoost's `predict` and `predict_proba` give for the model's loss."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from rawserve.artifact.rewriting.builder import ML_DOMAIN, ML_OPSET, Builder

_CLASS_LOSSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_LABEL_LOSSES = ("MultiLogloss", "MultiCrossEntropy")
_LOG_LOSSES = ("Poisson", "Tweedie")
_FLOAT, _DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE


def loss_of(metadata: Mapping[str, str]) -> str:
    of_sum = json.loads(metadata.get("loss_function", "{}"))  # A sum of models has no parameters of its own.
    return str((of_sum or json.loads(metadata.get("params", "{}")).get("loss_function", {})).get("type", ""))


def add_outputs(op: Builder, raw: ir.Value, dimensions: int, metadata: Mapping[str, str], estimator: str) -> None:
    """`raw` is [rows, dimensions]. `estimator` is classifier, regressor or ranker, or empty for a file."""
    loss, threshold = loss_of(metadata), float(metadata.get("binclass_probability_threshold", 0.5))
    described = json.loads(metadata.get("class_params") or metadata.get("multiclass_params") or "{}")
    has_link = "params" in metadata and estimator != "ranker"  # A ranker, and a sum of models, predict raw scores.
    if loss in _LABEL_LOSSES:
        _add(op, "label", _is_above(op, raw, threshold), ir.DataType.INT64, dimensions)
        _add(op, "probabilities", op("Sigmoid", raw), _DOUBLE, dimensions)
    elif loss in _CLASS_LOSSES or described.get("class_to_label") or estimator == "classifier":
        if dimensions == 1:
            chosen = _is_above(op, op("Reshape", raw, [-1]), threshold)
            _add_classes(op, chosen, op("Sigmoid", op("Concat", op("Neg", raw), raw, axis=1)), *_classes(described, 2))
        else:
            probabilities = op("Sigmoid", raw) if loss == "MultiClassOneVsAll" else op("Softmax", raw)
            _add_classes(op, op("ArgMax", raw, axis=1, keepdims=0), probabilities, *_classes(described, dimensions))
    elif loss == "RMSEWithUncertainty" and has_link:
        mean, log_deviation = op.split_evenly(raw, 2, axis=1)
        variance = op("Exp", op("Add", log_deviation, log_deviation))
        _add(op, "prediction", op("Concat", mean, variance, axis=1), _DOUBLE, 2)
    elif dimensions == 1:
        values = op("Exp", raw) if loss in _LOG_LOSSES and has_link else raw
        _add(op, "prediction", op("Reshape", values, [-1]), _DOUBLE)
    else:
        _add(op, "prediction", raw, _DOUBLE, dimensions)


def _is_above(op: Builder, raw: ir.Value, threshold: float) -> ir.Value:
    """1 where a raw score's probability is above the threshold, and 0 elsewhere."""
    border = math.log(threshold / (1 - threshold)) if 0 < threshold < 1 else math.copysign(math.inf, threshold - 0.5)
    return op("Cast", op("Greater", raw, np.array(border)), to=ir.DataType.INT64)


def _classes(described: Mapping[str, Any], scored: int) -> tuple[list[Any], list[int]]:
    """All the classes, and the position of each that has a score. A declared class with no training row has none."""
    positions = [int(each) for each in described.get("class_to_label") or range(scored)]
    names = described.get("class_names") or list(range(described.get("classes_count") or max(positions) + 1))
    return names, positions


def _add_classes(
    op: Builder, chosen: ir.Value, probabilities: ir.Value, classes: list[Any], positions: list[int]
) -> None:
    scored = [classes[at] for at in positions]
    if isinstance(classes[0], str):
        _add(op, "label", op("Gather", op.strings(scored), chosen), ir.DataType.STRING)
    else:
        labels = np.array(scored)
        _add(op, "label", op("Gather", labels, chosen), ir.DataType.from_numpy(labels.dtype))
    if positions != list(range(len(classes))):
        probabilities = op("MatMul", probabilities, np.eye(len(classes))[positions])
    keys = [each if isinstance(each, str) else json.dumps(each) for each in classes]
    are_whole = all(type(each) is int for each in classes)
    names = {"classlabels_int64s": classes} if are_whole else {"classlabels_strings": keys}
    op.graph.opset_imports[ML_DOMAIN] = ML_OPSET
    mapped = ir.node("ZipMap", [op("Cast", probabilities, to=_FLOAT)], names, domain=ML_DOMAIN, graph=op.graph)
    # onnx-ir has no type for a map, and ONNX Runtime infers it.
    mapped.outputs[0].name = "probabilities"
    op.graph.outputs.extend(mapped.outputs)


def _add(op: Builder, name: str, value: ir.Value, dtype: ir.DataType, *row_shape: int) -> None:
    value.name, value.type, value.shape = name, ir.TensorType(dtype), ir.Shape([None, *row_shape])
    op.graph.outputs.append(value)
