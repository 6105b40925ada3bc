"""Marks the scalers in front of scikit-learn's trees, which cannot be repaired.

A `Scaler` multiplies by a float32 reciprocal where scikit-learn divides, so the last bit differs. That matters since a
threshold is a training value or the middle of two, and so often a value that is sent. The file holds neither the
divisor nor the float64 mean, nor whether training was in float32.
"""

from rawserve.artifact.repairs.editor import Editor
from rawserve.artifact.repairs.guards import INEXACT_PREFIX


def mark_inexact_scalers(op: Editor) -> None:
    if not op.model.is_from_scikit_learn:
        return
    before_trees: set[str] = set()
    for node in reversed(op.model.graph.nodes):
        if node.operator.startswith("TreeEnsemble") or not before_trees.isdisjoint(node.outputs):
            before_trees.update(node.inputs)
            if node.operator == "Scaler" and any(scale != 1 for scale in node.attributes.each("scale")):
                op.rename(node, INEXACT_PREFIX + node.name)
