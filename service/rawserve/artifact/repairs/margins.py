"""Repairs the margins of converted SVMs and `SGDClassifier`s, and the labels and votes that are chosen by them.

ONNX Runtime gives each of an SVM's two classes the other's margin, and skl2onnx confuses margins with probabilities.
"""

import re
from collections.abc import Iterable

from rawserve.artifact.graph_view import GraphNode, ModelView
from rawserve.artifact.manifest import METADATA_KEY
from rawserve.artifact.protobuf import metadata
from rawserve.artifact.repairs.editor import Editor

_SAME_VALUES = ("Cast", "Identity", "ZipMap")
_SGD_WEIGHTS = re.compile(r"coef\d*")
_SGD_CURVES = ("Add", "Clip", "Div", "Sigmoid")
_MARGINS_BY_CLASS = "ovr_output"
"""How skl2onnx names what it makes of the margins of each pair of classes."""


def gives_margins(node: GraphNode) -> bool:
    return node.operator == "SVMClassifier" and "prob_a" not in node.attributes.spans


def repair_margins(op: Editor) -> None:
    """Gives the last class the `decision_function`, and an ensemble the labels of its `predict`."""
    if not (model := op.model).is_from_scikit_learn:
        return
    nodes, reversed_machines = model.graph.nodes, _reversed_machines(model)
    sources = (_source(model, node.inputs[0]) for node in nodes if _is_raw_scores(node))
    negated = [node for node in sources if node and _gives_probabilities(node)]
    for node in negated:
        op.change(node, prob_a=None, prob_b=None)
    for node in (node for node in nodes if node in reversed_machines):
        op.replace(node, op("Neg", op.copy(node, outputs=[node.outputs[0], op.new_name()])))
    has_new_scores = bool(negated or reversed_machines)
    for node in nodes:
        if node.operator == "ArgMax" and (voter := _voter(model, node)) and voter not in reversed_machines:
            op.replace(node, _vote(op, voter, node))
            has_new_scores |= any(
                node.outputs[0] in each.inputs for each in nodes if each.operator == "Equal"
            )  # AdaBoost
        elif node.operator in ("ArgMax", "Sign"):
            _decide_by_margins(op, node)
    if has_new_scores:
        op.drop_probe_answers()


def _voter(model: ModelView, choice: GraphNode) -> GraphNode | None:
    """The SVM whose `predict` this `ArgMax` stands for, which goes by neither probability nor largest margin."""
    if (node := _source(model, name := choice.inputs[0])) and node.operator == "SVMClassifier":
        return node
    if not node or not node.outputs[-1].startswith(_MARGINS_BY_CLASS):
        return None
    wanted, machines = {name}, []
    for node in reversed(model.graph.nodes):
        if not wanted.isdisjoint(node.outputs):
            if node.operator == "SVMClassifier":
                machines.append(node)
            else:
                wanted.update(node.inputs)
    # A `OneVsOneClassifier` has a machine for each pair, and does go by the largest.
    return machines[0] if len(machines) == 1 and len([*machines[0].attributes.each("rho")]) > 1 else None


def _vote(op: Editor, machine: GraphNode, choice: GraphNode) -> str:
    """The position of the machine's label among its classes, in the shape that `choice` gives."""
    positions = range(len([*machine.attributes.each("vectors_per_class")]))
    outputs = [op.new_name(), op.new_name()]
    op.copy(machine, outputs=outputs, is_second=True, classlabels_strings=None, classlabels_ints=positions)
    return op("Reshape", outputs[0], op.constant([-1, 1] if choice.attributes.one("keepdims", 1) else [-1]))


def _decide_by_margins(op: Editor, decision: GraphNode) -> None:
    """Has a `OneVsRestClassifier` choose its labels by the margins, if its graph has something else.

    scikit-learn takes the largest margin, or for two classes or several labels each positive one. skl2onnx takes the
    largest probability, or each score above 0.5, and every machine has its own curve from margin to probability.
    """
    model, is_multi_label = op.model, decision.operator == "Sign"
    scores = _inputs(model, decision.inputs[0], "Sub")[:1] if is_multi_label else decision.inputs
    joined = scores[0] if scores else ""
    columns = _inputs(model, joined, "Concat")
    # Two classes have one machine, and the columns are `1 - score` and `score`, or with `raw_scores` its negative.
    if is_binary := len(columns) == 2 and _inputs(model, columns[0], "Sub", "Mul")[1:] == columns[1:]:
        columns = _inputs(model, joined := columns[1], "Concat")
    picked = (each for name in columns for each in _inputs(model, name, "Slice", "ArrayFeatureExtractor")[:1])
    sources = [node for name in picked if (node := _source(model, name))]
    if not columns:
        return
    if all(_gives_linear_margins(node) if (node := _source(model, name)) else False for name in columns):
        # With `raw_scores`, each `LinearSVC` has given both of its columns.
        op.change(model.producers[joined], [_last_column(op, name) for name in columns])
        op.drop_probe_answers()
        if not is_multi_label:
            return
        columns = [joined]
    elif len(sources) < len(columns):
        return
    elif all(map(_gives_probabilities, sources)):
        pairs = [op("Neg", op.copy(node, is_second=True, prob_a=None, prob_b=None)) for node in sources]
        columns = [_last_column(op, pair) for pair in pairs]
    elif all(linear := [_sgd_margin(model, node) for node in sources]):
        columns = linear
    elif not all(map(gives_margins, sources)) and not (
        (is_binary or is_multi_label) and all(_is_raw_scores(x) or _gives_linear_margins(x) for x in sources)
    ):
        return
    op.change(decision, [margins := op("Concat", *([op("Neg", *columns)] if is_binary else []), *columns, axis=1)])
    # An SVC has no probabilities to divide by their sum, so the scores are those that `raw_scores` gives.
    if sources and all(map(gives_margins, sources)) and not is_multi_label:
        for node in model.graph.nodes:
            if node.operator in ("Div", "LpNormalization") and node.inputs[0] == scores[0]:
                op.replace(node, margins)


def _last_column(op: Editor, pair: str) -> str:
    return op("Gather", pair, op.constant([1]), axis=1)


def _sgd_margin(model: ModelView, joining: GraphNode) -> str:
    """If this node joins an `SGDClassifier`'s two scores, its margin before any curve. Otherwise an empty name."""
    name = joining.inputs[-1] if joining.operator == "Concat" else ""
    while operands := _inputs(model, name, *_SGD_CURVES):
        if any(map(_SGD_WEIGHTS.fullmatch, _inputs(model, operands[0], "MatMul")[1:])):
            return name
        name = operands[0]
    return ""


def has_ordered_margins(model: ModelView) -> bool:
    """Whether every machine's margins are in the classes' order. With `raw_scores`, skl2onnx multiplies them by -1."""
    nodes = list(model.graph.all_nodes())
    ordered = _machines(model, (node.inputs[0] for node in nodes if node.operator in ("Neg", "Mul")))
    if model.is_from_scikit_learn:
        ordered |= _reversed_machines(model)
    return all(node in ordered for node in nodes if gives_margins(node))


def _reversed_machines(model: ModelView) -> set[GraphNode]:
    """Those whose margins are an output, a column of a `OneVsRestClassifier`, or choose a vote.

    A file that was wrapped with such an output keeps its signs: its labels are right, and its clients read them so.
    """
    used = _machines(model, (node.inputs[0] for node in model.graph.nodes if node.operator in ("ArgMax", "Slice")))
    outputs = _machines(model, model.graph.outputs)
    return used | outputs if metadata(model.stored, METADATA_KEY) is None else used - outputs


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
