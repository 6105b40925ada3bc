"""The functions `Lookup`, which remaps raw values, and `Count`, which counts those that a vocabulary lacked."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawmodel.graph.embeddings import TablePlace
from rawmodel.graph.functions import Functions
from rawmodel.nn.tracing import REMAP, Pairs, placeholders
from rawserve.artifact.manifest import UNKNOWN_COUNTS
from rawserve.artifact.rewriting.builder import Builder, stored_pairs
from rawserve.artifact.rewriting.edits import replace

# Counting lists together compares every value with each list's shift for unknown values.
_MOST_COUNTED_TOGETHER = 8
_PAST_ANY_INDEX = 2**40
_HASHED_KEYS = 64

KeyPairs = tuple[NDArray[Any], NDArray[Any]]
"""A vocabulary's keys, and their indices."""


class _Vocabulary(NamedTuple):
    """Keys and their indices, and the placeholders that use them."""

    pairs: KeyPairs
    nodes: list[Any]

    @property
    def inputs(self) -> list[ir.Value]:
        return list(dict.fromkeys(node.inputs[0] for node in self.nodes))


def lower_remaps(functions: Functions, remaps: Sequence[Pairs]) -> dict[str, ir.Value]:
    """One `Lookup` takes all of the graph's inputs, and stores shared keys once. Returns counted features' indices."""
    calls: dict[ir.Value | str, list[_Vocabulary]] = {}
    alike: dict[Hashable, list[_Vocabulary]] = {}
    for node in placeholders(functions.op.graph, REMAP):
        values, pairs = node.inputs[0], remaps[node.attributes["index"].as_int()]()
        # A computed value may depend on another remap, so it has a call of its own. A number's codes never do.
        is_input = values.is_graph_input() and len(values.shape) == 1
        call = "inputs" if is_input else "codes" if node.attributes.get_int("codes", 0) else values
        candidates = alike.setdefault((call, *(tuple(each[:_HASHED_KEYS].tolist()) for each in pairs)), [])
        vocabulary = next((each for each in candidates if same_pairs(pairs, each.pairs)), None)
        if vocabulary is None:
            candidates.append(vocabulary := _Vocabulary(pairs, []))
            calls.setdefault(call, []).append(vocabulary)
        vocabulary.nodes.append(node)
    counted: dict[str, ir.Value] = {}
    for vocabularies in calls.values():
        outputs = iter(look_up(functions, [(each.pairs, each.inputs) for each in vocabularies]))
        for vocabulary in vocabularies:
            indices = {value: next(outputs) for value in vocabulary.inputs}
            for node in vocabulary.nodes:
                if name := node.attributes["counted_as"].as_string():
                    counted.setdefault(name, indices[node.inputs[0]])
                replace(node, indices[node.inputs[0]])
    return counted


def same_pairs(pairs: Sequence[NDArray[Any]], others: Sequence[NDArray[Any]]) -> bool:
    return pairs[0].dtype == others[0].dtype and all(map(np.array_equal, pairs, others))


def look_up(functions: Functions, vocabularies: Sequence[tuple[KeyPairs, Sequence[ir.Value]]]) -> Sequence[ir.Value]:
    """The indices of each vocabulary's inputs, in order."""
    used = [position for position, (_, inputs) in enumerate(vocabularies) for _ in inputs]
    attributes: dict[str, Any] = {"vocabularies": used}
    for position, (pairs, _) in enumerate(vocabularies):
        attributes[f"keys_{position}"], attributes[f"indices_{position}"] = stored_pairs(*pairs)

    def body(op: Builder, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        outputs: list[ir.Value] = []
        for position, (_, values) in enumerate(vocabularies):
            own = inputs[len(outputs) : len(outputs) + len(values)]
            pairs = (
                ir.RefAttr("keys_tensor", f"keys_{position}", ir.AttributeType.TENSOR),
                ir.RefAttr("values_tensor", f"indices_{position}", ir.AttributeType.TENSOR),
            )
            if len(own) == 1:
                outputs.append(op.encode_labels(own[0], *pairs))
            else:
                outputs += op.split(op.encode_labels(op("Concat", *own, axis=0), *pairs), own)
        return outputs

    return functions.call("Lookup", [value for _, inputs in vocabularies for value in inputs], attributes, body)


def add_unknown_counts(
    functions: Functions,
    scalars: Sequence[ir.Value],
    lists: Sequence[ir.Value],
    repeats: ir.Value,
    places: Mapping[ir.Value, TablePlace],
) -> None:
    """Adds the output that counts the zeros among each feature's indices.

    A list's value counts as often as its entry in `repeats` says.
    """

    def body(op: Builder, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        parts = []
        if scalars:
            ones = op("Cast", op("Equal", op.stack(inputs[: len(scalars)]), 0), to=ir.DataType.INT64)
            parts.append(op("ReduceSum", ones, [-1], keepdims=0))
        if lists:
            parts += _count_in_lists(op, inputs[len(scalars) : -1], inputs[-1], _index_shifts(lists, places))
        return [op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]]

    (counts,) = functions.call("Count", [*scalars, *lists, repeats], {"scalars": len(scalars)}, body)
    counts.name, counts.type = UNKNOWN_COUNTS, ir.TensorType(ir.DataType.INT64)
    counts.shape = ir.Shape([len(scalars) + len(lists)])
    functions.op.graph.outputs.append(counts)


def _index_shifts(lists: Sequence[ir.Value], places: Mapping[ir.Value, TablePlace]) -> NDArray[np.int64]:
    """Shifts that keep the lists' indices apart. Those of a fused table cost nothing, since `Pool` adds them too."""
    own = [places[indices] for indices in lists if indices in places]
    if len({place.table for place in own}) == 1 and len({place.first for place in own}) == len(lists):
        return np.array([place.first for place in own], np.int64)
    return _PAST_ANY_INDEX * np.arange(len(lists))


def _count_in_lists(
    op: Builder, lists: Sequence[ir.Value], repeats: ir.Value, shifts: NDArray[np.int64]
) -> list[ir.Value]:
    """The lists are padded with one value, since CUDA's reductions mishandle empty tensors."""
    padding = op.constant([-1])
    if len(lists) <= _MOST_COUNTED_TOGETHER:
        shifted = [op.shifted(indices, shift) for indices, shift in zip(lists, shifts.tolist(), strict=True)]
        counts = op("Where", op("Equal", op("Concat", *shifted, padding, axis=0), shifts[:, None]), repeats, 0)
        return [op("ReduceSum", counts, [-1], keepdims=0)]
    counts = op("Where", op("Equal", op("Concat", *lists, padding, axis=0), 0), repeats, 0)
    return [
        op("ReduceSum", op("Concat", own, [0], axis=0), keepdims=1) for own in op.split(counts, [*lists, padding])[:-1]
    ]
