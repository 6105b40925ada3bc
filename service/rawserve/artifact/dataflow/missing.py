"""What becomes of a NaN in each operator that works value by value, and which of them fill it."""

import math

import numpy as np

from rawserve.artifact.dataflow.flows import FALSE, GARBAGE, NAN, SAFE, TRUE, Flow
from rawserve.artifact.errors import ModelError
from rawserve.artifact.graph_view import GraphNode

PASSING_NAN = {"Abs", "Add", "BatchNormalization", "Ceil", "Clip", "Cos", "Div", "Exp", "FeatureVectorizer", "Floor"}
PASSING_NAN |= {"Imputer", "Log", "Max", "Mean", "Min", "Mul", "Neg", "Pad", "Pow", "Reciprocal", "Round", "Scaler"}
PASSING_NAN |= {"Sin", "Sqrt", "Sub", "Sum", "Where"}
_NO_MASK = {TRUE: SAFE, FALSE: SAFE}


def operand_states(node: GraphNode, operands: list[Flow | None]) -> list[Flow]:
    """The operands that hold cells, each with the states that it would give the result alone."""
    flows, changes = [flow for flow in operands if flow], _changes(node)
    if node.operator == "Where" and (mask := operands[0]):
        unchosen = mask.cells_that_are(FALSE), mask.cells_that_are(TRUE)
        branches = zip(operands[1:], unchosen, strict=True)
        flows = [mask, *(flow.with_state(SAFE, cells) for flow, cells in branches if flow)]
    elif node.operator in ("And", "Or"):
        deciding = FALSE if node.operator == "And" else TRUE
        decided = np.concatenate([flow.cells_that_are(deciding) for flow in flows])
        return [flow.turned(changes).with_state(deciding, decided) for flow in flows]
    return [flow.turned(changes) for flow in flows]


def _changes(node: GraphNode) -> dict[int, int]:
    operator = node.operator
    if operator == "Not":
        return {TRUE: FALSE, FALSE: TRUE}
    if operator == "IsNaN":
        return {NAN: TRUE}
    if operator == "IsInf" or (operator == "Equal" and node.inputs[0] == node.inputs[1]):
        return _NO_MASK | {NAN: FALSE}
    if operator == "Imputer" and math.isnan(node.attributes.one("replaced_value_float", 0)):
        return _NO_MASK | {NAN: SAFE}
    if operator == "LabelEncoder" and any(map(math.isnan, node.attributes.each("keys_floats"))):
        return _NO_MASK | {NAN: SAFE}
    return _NO_MASK | {NAN: NAN if operator in PASSING_NAN else GARBAGE}


def lacks_indicators(node: GraphNode, columns: Flow | None) -> bool:
    """Whether it is a linear model with weights for more columns than it gets, as after `add_indicator=True`.

    skl2onnx leaves out an imputer's indicators. One target is then right unless a value is missing. With more, each
    would get some of another's weights, so this raises `ModelError`.
    """
    if node.operator not in ("LinearClassifier", "LinearRegressor") or not (columns and columns.is_laid_out):
        return False
    weights, targets = (sum(1 for _ in node.attributes.each(name)) for name in ("coefficients", "intercepts"))
    if not 0 < targets * columns.cells.size < weights:
        return False
    if targets > 1:
        raise ModelError(
            f"its {node.operator} has weights for {weights // targets} columns and gets {columns.cells.size}, since "
            "skl2onnx drops an imputer's add_indicator; train without it, and send the indicators as columns"
        )
    return True


def routes_nan(node: GraphNode, is_from_scikit_learn: bool) -> bool:
    """Whether it is a tree ensemble that knows which way each split sends NaN.

    skl2onnx drops that. XGBoost's splits may all send it right, and they lack the hit rates that skl2onnx writes.
    """
    if not node.operator.startswith("TreeEnsemble"):
        return False
    if any(node.attributes.each("nodes_missing_value_tracks_true")):
        return True
    is_dropped = is_from_scikit_learn and "nodes_hitrates" in node.attributes.spans
    return "nodes_missing_value_tracks_true" in node.attributes.spans and not is_dropped
