"""Replaces the operators that ONNX Runtime gets wrong for int64 values from 2^31 on, wherever raw ids reach them."""

from collections.abc import Iterable
from functools import reduce

import onnx_ir as ir

from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import inputs_of, replace

_PASS_ON_NO_VALUES = {"Shape", "Size", "ArgMax", "ArgMin", "NonZero", "LabelEncoder"}
_PASS_ON_THE_FIRST = {"Gather", "GatherElements", "GatherND", "Reshape", "Expand", "Slice"}


def compare_ids_exactly(op: Builder, ids: Iterable[ir.Value]) -> None:
    """The graph is sorted, and stays so. Comparisons, `ArgMax` and `ArgMin` are right at any size."""
    large = set(ids)
    for node in list(op.graph):
        sources = inputs_of(node)[: 1 if node.op_type in _PASS_ON_THE_FIRST else None]
        if node.domain or node.op_type in _PASS_ON_NO_VALUES or large.isdisjoint(sources):
            continue
        results = [value for value in node.outputs if value.dtype == ir.DataType.INT64]
        if results and (exact := _by_comparisons(op, node)) is not None:
            replace(node, exact)
            op.graph.sort()
            results = [exact]
        large.update(results)


def _by_comparisons(op: Builder, node: ir.Node) -> ir.Value | None:
    def least(one: ir.Value, other: ir.Value) -> ir.Value:
        return op("Where", op("Less", one, other), one, other)

    def most(one: ir.Value, other: ir.Value) -> ir.Value:
        return op("Where", op("Less", one, other), other, one)

    value = inputs_of(node)[0]
    match node.op_type:
        case "Min" | "Max" if len(node.inputs) > 1:
            return reduce(least if node.op_type == "Min" else most, inputs_of(node))
        case "Clip" if len(inputs_of(node)) > 1:
            for limit, bound in zip((most, least), node.inputs[1:], strict=False):
                value = value if bound is None else limit(value, bound)
            return value
        case "Sign":
            return least(most(value, op.constant(-1)), op.constant(1))
        case "ReduceMin" | "ReduceMax" if axes := _reduced_axes(node):
            for axis in axes:
                places = op(node.op_type.replace("Reduce", "Arg"), value, axis=axis)
                value = op("GatherElements", value, places, axis=axis)
            return value if node.attributes.get_int("keepdims", 1) else op("Squeeze", value, axes)
    return None


def _reduced_axes(node: ir.Node) -> list[int]:
    value, *given = inputs_of(node)
    constant = ir.convenience.get_const_tensor(given[0]) if given else None
    assert value.shape is not None
    assert constant is not None or not given
    axes: list[int] = [] if constant is None else constant.numpy().ravel().tolist()
    reduces_nothing = node.attributes.get_int("noop_with_empty_axes", 0)
    return axes if axes or reduces_nothing else list(range(len(value.shape)))
