"""Repairs the margins of a converted SVM of two classes, alone or as a machine of a `OneVsRestClassifier`.

ONNX Runtime gives each class the other's margin, and skl2onnx confuses margins with probabilities.
"""

from collections.abc import Iterable

from rawserve.artifact.errors import ModelError
from rawserve.artifact.graph_view import GraphNode, ModelView
from rawserve.artifact.manifest import METADATA_KEY
from rawserve.artifact.protobuf import metadata
from rawserve.artifact.repairs.editor import Editor

_SAME_VALUES = ("Cast", "Identity", "ZipMap")


def gives_margins(node: GraphNode) -> bool:
    return node.operator == "SVMClassifier" and "prob_a" not in node.attributes.spans


def repair_margins(op: Editor) -> None:
    """Gives the last class the `decision_function`, and a `OneVsRestClassifier` the labels of its `predict`."""
    if not (model := op.model).is_from_scikit_learn:
        return
    if _machines(model, (node.inputs[0] for node in model.graph.nodes if node.operator == "Slice")):
        raise ModelError(
            "skl2onnx took the margins of an SVC for probabilities, as it does in a OneVsRestClassifier, so its labels "
            'are wrong; convert it with options={id(classifier): {"raw_scores": True}}'
        )
    sources = (_source(model, node.inputs[0]) for node in model.graph.nodes if _is_raw_scores(node))
    negated = [node for node in sources if node and _gives_probabilities(node)]
    if not _may_repair(model):
        if negated:
            raise ModelError("skl2onnx negated an SVC's probabilities for raw_scores; wrap the converted file again")
        return
    for node in negated:
        op.change(node, prob_a=None, prob_b=None)
    for node in _reversed_machines(model):
        op.replace(node, op("Neg", op.copy(node, outputs=[node.outputs[0], op.new_name()])))
    for node in model.graph.nodes:
        if node.operator in ("ArgMax", "Sign") and (margins := _deciding_margins(op, node)):
            op.change(node, [margins])


def _deciding_margins(op: Editor, decision: GraphNode) -> str | None:
    """What a `OneVsRestClassifier` of SVMs should choose its labels by, if its graph has something else.

    scikit-learn takes the largest margin, or for two classes or several labels each positive one. skl2onnx takes the
    largest probability, or each score above 0.5, and every machine has its own curve from margin to probability.
    """
    model, is_multi_label = op.model, decision.operator == "Sign"
    scores = _inputs(model, decision.inputs[0], "Sub")[:1] if is_multi_label else decision.inputs
    columns = _inputs(model, scores[0], "Concat") if scores else []
    # Two classes have one machine, and the columns are `1 - score` and `score`, or with `raw_scores` its negative.
    if is_binary := len(columns) == 2 and _inputs(model, columns[0], "Sub", "Mul")[1:] == columns[1:]:
        columns = _inputs(model, columns[1], "Concat")
    if any(_gives_linear_margins(node) for name in columns if (node := _source(model, name))):
        raise ModelError(
            "skl2onnx gave each LinearSVC of a OneVsRestClassifier two columns, so its labels are wrong; "
            "convert it without raw_scores"
        )
    picked = (each for name in columns for each in _inputs(model, name, "Slice", "ArrayFeatureExtractor")[:1])
    sources = [node for name in picked if (node := _source(model, name))]
    if not columns or len(sources) < len(columns):
        return None
    if all(map(_gives_probabilities, sources)):
        pairs = [op("Neg", op.copy(node, is_second=True, prob_a=None, prob_b=None)) for node in sources]
        columns = [op("Gather", pair, op.constant([1]), axis=1) for pair in pairs]
    elif not (is_binary or is_multi_label) or not all(_is_raw_scores(x) or _gives_linear_margins(x) for x in sources):
        return None
    return op("Concat", *([op("Neg", *columns)] if is_binary else []), *columns, axis=1)


def has_ordered_margins(model: ModelView) -> bool:
    """Whether every machine's margins are in the classes' order. With `raw_scores`, skl2onnx multiplies them by -1."""
    nodes = list(model.graph.all_nodes())
    ordered = _machines(model, (node.inputs[0] for node in nodes if node.operator in ("Neg", "Mul")))
    if _may_repair(model):
        ordered |= _reversed_machines(model)
    return all(node in ordered for node in nodes if gives_margins(node))


def _may_repair(model: ModelView) -> bool:
    """A file that was wrapped without the repair must keep the answers of its probe."""
    return model.is_from_scikit_learn and metadata(model.stored, METADATA_KEY) is None


def _reversed_machines(model: ModelView) -> set[GraphNode]:
    """Those whose margins are an output, or choose a vote of a `VotingClassifier`."""
    votes = (node.inputs[0] for node in model.graph.nodes if node.operator == "ArgMax")
    return _machines(model, (*model.graph.outputs, *votes))


def _machines(model: ModelView, tensors: Iterable[str]) -> set[GraphNode]:
    """Those of two classes whose margins are, as they came, among these tensors."""
    sources = (_source(model, name) for name in tensors)
    return {node for node in sources if node and gives_margins(node) and len([*node.attributes.each("rho")]) == 1}


def _source(model: ModelView, name: str) -> GraphNode | None:
    """The node whose last output this tensor is."""
    while (node := model.producers.get(name)) and node.operator in _SAME_VALUES:
        name = node.inputs[0]
    return node if node and node.outputs[-1] == name else None


def _inputs(model: ModelView, name: str, *operators: str) -> list[str]:
    """Those of the node that makes this tensor, if it has one of these operators."""
    return node.inputs if (node := _source(model, name)) and node.operator in operators else []


def _gives_probabilities(node: GraphNode) -> bool:
    """Whether it is a machine of two classes that has them."""
    return node.operator == "SVMClassifier" and len([*node.attributes.each("prob_a")]) == 1


def _is_raw_scores(node: GraphNode) -> bool:
    """Whether it is skl2onnx's product of a machine's scores and -1."""
    return node.operator == "Mul" and "MulRawScores" in node.name


def _gives_linear_margins(node: GraphNode) -> bool:
    return node.operator == "LinearClassifier" and node.attributes.one("post_transform", "NONE") == "NONE"
