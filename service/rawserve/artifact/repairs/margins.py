"""An `SVC` of two classes without probabilities, to each of which ONNX Runtime gives the other's margin."""

from collections.abc import Iterable

from rawserve.artifact.errors import ModelError
from rawserve.artifact.graph_view import GraphNode, ModelView
from rawserve.artifact.manifest import METADATA_KEY
from rawserve.artifact.protobuf import metadata
from rawserve.artifact.repairs.editor import Editor

_SAME_VALUES = ("Cast", "Identity", "ZipMap")


def gives_margins(node: GraphNode) -> bool:
    return node.operator == "SVMClassifier" and "prob_a" not in node.attributes.spans


def order_margins(op: Editor) -> None:
    """Gives the last class the `decision_function`."""
    if not _may_repair(model := op.model):
        return
    if _machines(model, (node.inputs[0] for node in model.graph.nodes if node.operator == "Slice")):
        raise ModelError(
            "skl2onnx took the margins of an SVC for probabilities, as it does in a OneVsRestClassifier, so its labels "
            'are wrong; convert it with options={id(classifier): {"raw_scores": True}}'
        )
    for node in _machines(model, model.graph.outputs):
        op.replace(node, op("Neg", op.copy(node, outputs=[node.outputs[0], op.new_name()])))


def has_ordered_margins(model: ModelView) -> bool:
    """Whether every machine's margins are in the classes' order. With `raw_scores`, skl2onnx multiplies them by -1."""
    nodes = list(model.graph.all_nodes())
    ordered = _machines(model, (node.inputs[0] for node in nodes if node.operator in ("Neg", "Mul")))
    if _may_repair(model):
        ordered |= _machines(model, model.graph.outputs)
    return all(node in ordered for node in nodes if gives_margins(node))


def _may_repair(model: ModelView) -> bool:
    """A file that was wrapped without the repair must keep the answers of its probe."""
    return model.is_from_scikit_learn and metadata(model.stored, METADATA_KEY) is None


def _machines(model: ModelView, tensors: Iterable[str]) -> set[GraphNode]:
    """Those of two classes whose margins are, as they came, among these tensors."""
    sources = (_source(model, name) for name in tensors)
    return {node for node in sources if node and gives_margins(node) and len([*node.attributes.each("rho")]) == 1}


def _source(model: ModelView, name: str) -> GraphNode | None:
    """The node whose last output this tensor is."""
    while (node := model.producers.get(name)) and node.operator in _SAME_VALUES:
        name = node.inputs[0]
    return node if node and node.outputs[-1] == name else None
