"""Makes a tree's split on a set of categories one comparison, where converters write one for each category.

A table holds each category's side of every such split. Its row is appended to the trees' columns.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from rawserve.artifact.rewriting.builder import ML_DOMAIN, ML_OPSET, Builder
from rawserve.artifact.rewriting.edits import inputs_of

_MOST_SPLITS, _MOST_TABLE_BYTES = 8192, 2**26
"""Each split adds a column to every row. Past these limits, those that save the least are left as they are."""
_LEAST_SAVING = 0.5
"""What a column costs, in comparisons."""
_MASKED = frozenset(range(1, 33))
"""ONNX Runtime itself tests these categories of a split in one step."""

Nodes = dict[str, list[Any]]
"""An ensemble's attributes that have an entry for each node, without their prefix."""


class _Split(NamedTuple):
    """`chain` has the positions of its comparisons, which share their true branch.

    `saving` is the comparisons that a table spares the average row, if all leaves are reached equally often.
    """

    saving: float
    column: int
    chain: list[int]


def tabulate_category_splits(graph: ir.Graph) -> None:
    op = Builder(graph)
    for ensemble in list(graph):
        if ensemble.op_type in ("TreeEnsembleClassifier", "TreeEnsembleRegressor"):
            columns = inputs_of(ensemble)[0]
            is_matrix = columns.shape is not None and len(columns.shape) == 2 and isinstance(columns.shape[1], int)
            has_tensors = any(name.startswith("nodes_") and name.endswith("_as_tensor") for name in ensemble.attributes)
            if is_matrix and columns.dtype == ir.DataType.FLOAT and not has_tensors:
                _rewrite(op, ensemble, columns)


def _rewrite(op: Builder, ensemble: ir.Node, columns: Any) -> None:
    stored = {name: each for name, each in ensemble.attributes.items() if name.startswith("nodes_") and each.value}
    nodes: Nodes = {name.removeprefix("nodes_"): list(each.value) for name, each in stored.items()}
    by_column = _within_limits(nodes, sorted((x for x in _splits(nodes) if x.saving >= _LEAST_SAVING), reverse=True))
    if not by_column:
        return
    parts, width, dropped = [columns], columns.shape[1], set[int]()
    for column, splits in by_column.items():
        parts.append(_sides(op, op("Gather", columns, column, axis=1), nodes, splits))
        for split in splits:
            first, *rest = split.chain
            nodes["modes"][first], nodes["featureids"][first], nodes["values"][first] = "BRANCH_LEQ", width, 0.5
            nodes["falsenodeids"][first] = nodes["falsenodeids"][split.chain[-1]]
            dropped.update(rest)
            width += 1
    ensemble.replace_input_with(0, op("Concat", *parts, axis=1))
    for name, attribute in stored.items():
        kept = [value for at, value in enumerate(nodes[name.removeprefix("nodes_")]) if at not in dropped]
        ensemble.attributes[name] = ir.Attr(name, attribute.type, kept)


def _splits(nodes: Nodes) -> Iterator[_Split]:
    trees, modes, columns = nodes["treeids"], nodes["modes"], nodes["featureids"]
    positions = {key: at for at, key in enumerate(zip(trees, nodes["nodeids"], strict=True))}
    branches = {
        at: (positions[tree, nodes["truenodeids"][at]], positions[tree, nodes["falsenodeids"][at]])
        for at, tree in enumerate(trees)
        if modes[at] != "LEAF"
    }
    parents = Counter(child for pair in branches.values() for child in pair)
    pending, chains = [at for at in branches if at not in parents], dict[int, list[int]]()
    while pending:
        if (at := pending.pop()) in chains or at not in branches:
            continue
        chains[at], (true, false) = [at], branches[at]
        while modes[at] == modes[false] == "BRANCH_EQ" and (columns[false], parents[false]) == (columns[at], 1):
            if branches[false][0] != true:
                break
            chains[at].append(false)
            false = branches[false][1]
        pending += true, false
    leaves, totals = dict[int, int](), Counter(tree for tree, mode in zip(trees, modes, strict=True) if mode == "LEAF")
    for at, chain in reversed(chains.items()):  # Children come after their parents.
        leaves[at] = leaves.get(branches[at][0], 1) + leaves.get(branches[chain[-1]][1], 1)
        spared = sum(nodes["values"][each] not in _MASKED for each in chain[1:])
        yield _Split(spared * leaves[at] / totals[trees[at]], columns[at], chain)


def _within_limits(nodes: Nodes, splits: list[_Split]) -> dict[int, list[_Split]]:
    """The first of the splits, by their column."""
    by_column, categories = defaultdict[int, list[_Split]](list), defaultdict[int, set[float]](set)
    for split in splits[:_MOST_SPLITS]:
        categories[split.column].update(nodes["values"][at] for at in split.chain)
        if sum(len(own) * len(categories[column]) for column, own in by_column.items()) > _MOST_TABLE_BYTES:
            break
        by_column[split.column].append(split)
    return by_column


def _sides(op: Builder, values: ir.Value, nodes: Nodes, splits: list[_Split]) -> ir.Value:
    """[B, splits]: 0 where a value takes a split's true branch, and else 1. Index 0 is any other value, and 1 NaN."""
    thresholds, tracks_nan = nodes["values"], nodes.get("missing_value_tracks_true")
    categories = sorted({thresholds[at] for split in splits for at in split.chain if not math.isnan(thresholds[at])})
    indices = {category: index for index, category in enumerate(categories, 2)}
    table = np.ones((len(indices) + 2, len(splits)), np.uint8)
    for number, split in enumerate(splits):
        table[[indices[thresholds[at]] for at in split.chain if thresholds[at] in indices], number] = 0
        table[1, number] = not (tracks_nan and any(tracks_nan[at] for at in split.chain))
    keys: Any = {"keys_floats": [math.nan, *indices], "values_int64s": [1, *indices.values()], "default_int64": 0}
    op.graph.opset_imports[ML_DOMAIN] = max(ML_OPSET, op.graph.opset_imports[ML_DOMAIN])
    (found,) = ir.node("LabelEncoder", [values], keys, domain=ML_DOMAIN, graph=op.graph).outputs
    return op("Cast", op("Gather", op.initializer("category_sides", table), found), to=ir.DataType.FLOAT)
