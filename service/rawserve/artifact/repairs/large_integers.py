"""Comparisons in place of int64 `Max`, `Min`, `Clip` and the like, which ONNX Runtime gets wrong from 2^31 on."""

from functools import partial, reduce

from rawserve.artifact.graph_view import Graph, GraphNode
from rawserve.artifact.manifest import FUNCTION_DOMAIN
from rawserve.artifact.onnx_fields import DataType
from rawserve.artifact.repairs.editor import Editor
from rawserve.signature.lists import OFFSETS

_INEXACT = {"Clip", "Max", "Min", "Relu", "Sign", "ReduceMax", "ReduceMin"}
# The operators whose results have the type, and so perhaps the size, of all their inputs or of the first.
_FROM_ALL = {"Add", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Clip", "Concat", "Div", "Einsum", "MatMul", "Max", "Min"}
_FROM_ALL |= {"Mod", "Mul", "Sub", "Where"}
_FROM_FIRST = {"Abs", "ArrayFeatureExtractor", "BitwiseNot", "Compress", "ConcatFromSequence", "CumSum", "Expand"}
_FROM_FIRST |= {"Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Imputer", "Neg", "Pad", "Pow", "Relu"}
_FROM_FIRST |= {"ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Reshape", "ReverseSequence", "ScatterElements"}
_FROM_FIRST |= {"ScatterND", "SequenceAt", "Slice", "Split", "SplitToSequence", "Squeeze", "Tile", "TopK", "Transpose"}
_FROM_FIRST |= {"Sign", "Trilu", "Unique", "Unsqueeze"}
_NO_VALUES = {"Shape", "Size", "ArgMax", "ArgMin", "NonZero", "LabelEncoder", "Equal", "Greater", "GreaterOrEqual"}
_NO_VALUES |= {"Less", "LessOrEqual", "IsNaN"}


def compare_exactly(op: Editor) -> None:
    """Only where an input's values reach such a node. Sizes, offsets and a vocabulary's indices are small."""
    graph = op.model.graph
    sent = {name for name in graph.inputs if not name.endswith(OFFSETS)}
    _follow(op, graph, sent, {name for name in sent if graph.input_types.get(name) == DataType.INT64})


def _follow(op: Editor, graph: Graph, sent: set[str], large: set[str]) -> None:
    """Adds to `sent` the tensors that are made of inputs' values, and to `large` those of them that are int64."""
    for node in graph.nodes:
        if node.domain == FUNCTION_DOMAIN or node.operator in _NO_VALUES:
            continue
        if body := op.model.function_body(node):
            _follow_call(op, node, body, sent, large)
        for inner in node.subgraphs:
            sent.update(inner.inputs)
            large.update(name for name, number in inner.input_types.items() if number == DataType.INT64)
            _follow(op, inner, sent, large)
            for marked in (sent, large):
                pairs = zip(inner.outputs[::-1], node.outputs[::-1], strict=False)
                marked.update([outer for own, outer in pairs if own in marked])
        sources = node.inputs[: 1 if node.operator in _FROM_FIRST else None]
        if sent.isdisjoint(sources):
            continue
        sent.update(filter(None, node.outputs))
        if node.operator == "Cast":
            is_large = node.attributes.one("to") == DataType.INT64
        elif node.operator == "CastLike":
            is_large = node.inputs[1] in large
        else:
            is_large = (node.operator in _FROM_ALL or node.operator in _FROM_FIRST) and not large.isdisjoint(sources)
        if is_large:
            large.update(filter(None, node.outputs))
            if node.operator in _INEXACT and (exact := _by_comparisons(op, node, graph)):
                op.replace(node, exact)


def _follow_call(op: Editor, node: GraphNode, body: Graph, sent: set[str], large: set[str]) -> None:
    arguments = list(zip(body.inputs, node.inputs, strict=False))
    inner_sent, inner_large = ({own for own, outer in arguments if outer in marked} for marked in (sent, large))
    _follow(op, body, inner_sent, inner_large)
    large.update(outer for own, outer in zip(body.outputs, node.outputs, strict=False) if own in inner_large)


def _by_comparisons(op: Editor, node: GraphNode, graph: Graph) -> str | None:
    value, *others = node.inputs
    least, most = partial(_choose, op, "Less"), partial(_choose, op, "Greater")
    match node.operator:
        case "Min" | "Max":
            return reduce(least if node.operator == "Min" else most, node.inputs)
        case "Clip":
            for limit, bound in zip((most, least), others, strict=False):
                value = limit(value, bound) if bound else value
            return value
        case "Relu":
            return most(value, op.constant(0))
        case "Sign":
            return least(most(value, op.constant(-1)), op.constant(1))
    return _reduced(op, node, graph)


def _reduced(op: Editor, node: GraphNode, graph: Graph) -> str | None:
    """`ArgMax` is exact, and so is a reduction of one value, which gives the result its shape."""
    value, *given = node.inputs
    axes, operator = list(node.attributes.each("axes")), node.operator.replace("Reduce", "Arg")
    if any(given):
        if (stored := _constant(given[0], graph) or _constant(given[0], op.model.graph)) is None:
            return None
        axes = stored
    if not axes and node.attributes.one("noop_with_empty_axes"):
        return None
    if not axes:
        flat = op("Reshape", value, op.constant([-1]))
        return op("Expand", op("Gather", flat, op(operator, flat, keepdims=0)), op("Shape", op.copy(node)))
    for axis in axes:
        value = op("GatherElements", value, op(operator, value, axis=axis), axis=axis)
    return op.copy(node, [value, *given])


def _constant(name: str, graph: Graph) -> list[int] | None:
    """The values of a stored tensor, also where an exporter has only reshaped it."""
    node = next((node for node in graph.nodes if name in node.outputs), None)
    if node is None:
        return next((tensor.values() for tensor in graph.initializers if tensor.name == name), None)
    if node.operator == "Constant":
        tensor = node.attributes.tensor("value")
        return tensor.values() if tensor else [*node.attributes.each("value_ints"), *node.attributes.each("value_int")]
    return _constant(node.inputs[0], graph) if node.operator in ("Cast", "Identity", "Reshape", "Unsqueeze") else None


def _choose(op: Editor, comparison: str, one: str, other: str) -> str:
    return op("Where", op(comparison, one, other), one, other)
