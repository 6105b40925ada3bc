"""Taking apart the calls of the file's functions, each of which serves several features at once."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawmodel.graph.embeddings import TablePlace, embed, pool_together
from rawmodel.graph.functions import Functions
from rawmodel.graph.lookups import look_up
from rawmodel.graph.numbers import lower_numbers
from rawmodel.nn.tracing import DOMAIN, NUMBERS, POOL
from rawserve.artifact.rewriting.edits import hand_over, inputs_of, typed_like
from rawserve.artifact.rewriting.host import function_kind

Groups = Sequence[Sequence[int]]
"""The positions of a call's features, for each of the calls that take its place."""


def array_of(value: ir.Value | None) -> NDArray[Any] | None:
    """None unless it is a constant."""
    is_constant = value is not None and not value.is_graph_input()
    tensor = ir.convenience.get_const_tensor(value) if value is not None and is_constant else None
    return None if tensor is None else tensor.numpy()


def split_calls(functions: Functions, is_own: Callable[[Sequence[ir.Value]], bool]) -> None:
    """Gives the features whose inputs `is_own` calls of their own. `Lookup` keeps its features apart as it is."""
    for node in list(functions.op.graph):
        if (kind := function_kind(node)) not in ("Embed", "Pool", "Numbers"):
            continue
        sides = list(map(is_own, _members(node)))
        if len(set(sides)) > 1:
            groups = [[at for at, side in enumerate(sides) if side == wanted] for wanted in (True, False)]
            if kind == "Numbers":
                _split_numbers(functions, node, groups)
            else:
                _call_again(functions, node, groups, inputs_of(node)[0], node.attributes["firsts"].as_ints())


def table_parts(graph: ir.Graph) -> dict[ir.Value, set[int]]:
    """For each table that only our functions read, where the parts that they read start."""
    tables = {inputs_of(node)[0] for node in graph if function_kind(node) in ("Embed", "Pool")}
    return {
        table: {first for node in table.consumers() for first in node.attributes["firsts"].as_ints()}
        for table in tables
        if table.is_initializer() and all(function_kind(node) and at == 0 for node, at in table.uses())
    }


def drop_table_parts(functions: Functions, before: dict[ir.Value, set[int]]) -> None:
    """Cuts out of each fused table the parts that nothing reads any more. `before` is an earlier `table_parts`."""
    for table, firsts in table_parts(functions.op.graph).items():
        if firsts >= before.get(table, firsts) or (array := array_of(table)) is None:
            continue
        parts = {first: array[first:end] for first, end in pairwise([*sorted(before[table]), None]) if first in firsts}
        moved = dict(zip(parts, np.cumsum([0, *map(len, parts.values())]).tolist(), strict=False))
        smaller = functions.op.initializer(str(table.name), np.concatenate([*parts.values(), np.zeros_like(array[:1])]))
        for node in table.consumers():
            own = [moved[first] for first in node.attributes["firsts"].as_ints()]
            _call_again(functions, node, [range(len(own))], smaller, own)


def prune_lookups(functions: Functions) -> None:
    """Drops from each `Lookup` the features whose indices nothing reads, and the keys that only those had."""
    for node in [each for each in functions.op.graph if function_kind(each) == "Lookup"]:
        used: dict[int, list[tuple[ir.Value, ir.Value]]] = {}
        for number, *pair in zip(node.attributes["vocabularies"].as_ints(), inputs_of(node), node.outputs, strict=True):
            if pair[1].uses() or pair[1].is_graph_output():
                used.setdefault(number, []).append((pair[0], pair[1]))
        olds = [output for pairs in used.values() for _, output in pairs]
        if 0 < len(olds) < len(node.outputs):
            news = look_up(functions, [(_pairs(node, at), [value for value, _ in own]) for at, own in used.items()])
            for old, new in zip(olds, news, strict=True):
                hand_over(old, typed_like(old, new))
            functions.op.graph.remove(node, safe=True)


def _pairs(lookup: ir.Node, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
    keys: Any = lookup.attributes[f"keys_{number}"].as_tensor()
    is_text = keys.dtype == ir.DataType.STRING
    array = np.array([key.decode() for key in keys.string_data()], object) if is_text else keys.numpy()
    return array, lookup.attributes[f"indices_{number}"].as_tensor().numpy()


def _members(node: ir.Node) -> list[list[ir.Value]]:
    """Each feature's inputs."""
    inputs = inputs_of(node)
    if function_kind(node) == "Pool":
        each = (len(inputs) - 2) // len(node.outputs)
        return [inputs[at : at + each] for at in range(2, len(inputs), each)]
    has_bins = function_kind(node) == "Numbers" and node.attributes["bins"].as_int()
    return [[value] for value in inputs[3 if has_bins else 1 :]]


def _call_again(functions: Functions, node: ir.Node, groups: Groups, table: Any, firsts: Sequence[int]) -> None:
    """For an `Embed` or a `Pool`. Of several groups, the last keeps the spread."""
    op, members, is_pool = functions.op, _members(node), function_kind(node) == "Pool"
    zeros: Any = "gathered" if table.const_value.numpy()[-1].any() else "stored"
    poolings = node.attributes["poolings"].as_string().split(",") if is_pool else []
    readers, pieces = [], []
    for at, inputs in enumerate(members):
        attributes: dict[str, Any] = {"pooling": poolings[at], "width": table.shape[1]} if is_pool else {}
        reader = ir.node(POOL if is_pool else "Gather", [table, *inputs], attributes, domain=DOMAIN * is_pool)
        op.graph.append(reader)
        reader.outputs[0].type, reader.outputs[0].shape = table.type, ir.Shape([None, table.shape[1]])
        readers.append(reader)
        pieces.append(ir.node("Identity", reader.outputs, graph=op.graph))
    for group in groups:
        own, places = [readers[at] for at in group], [TablePlace(table, firsts[at], zeros) for at in group]
        if is_pool:
            spread = inputs_of(node)[1]
            pool_together(functions, own, places, spread if group is groups[-1] and spread.is_graph_input() else None)
        else:
            embed(functions, own, places)
    results = [inputs_of(piece)[0] for piece in pieces]
    op.graph.remove(pieces, safe=True)
    _replace_call(node, results if is_pool or len(results) == 1 else [op("Concat", *results, axis=1)])


def _split_numbers(functions: Functions, node: ir.Node, groups: Groups) -> None:
    op, members, bins = functions.op, _members(node), node.attributes["bins"].as_int()
    constants = [array for value in inputs_of(node)[: -len(members)] if (array := array_of(value)) is not None]
    if len(constants) < len(node.inputs) - len(members):
        return
    width = 2 + (constants[2].shape[1] if bins else 0)
    pieces: dict[Any, Any] = {}
    for group in groups:
        # Each constant holds as many entries for one feature as for another, in the features' order.
        shares = [each.reshape(len(members), -1)[list(group)].reshape(-1, *each.shape[1:]) for each in constants]
        inputs = [*map(op.constant, shares), *(members[at][0] for at in group)]
        (result,) = ir.node(NUMBERS, inputs, {"bins": bins}, domain=DOMAIN, graph=op.graph).outputs
        result.type, result.shape = ir.TensorType(ir.DataType.FLOAT), ir.Shape([None, len(group) * width])
        whole = ir.node("Identity", [result], graph=op.graph)
        lower_numbers(functions)
        pieces |= dict(zip(group, op.split_evenly(inputs_of(whole)[0], len(group), axis=1), strict=True))
    _replace_call(node, [op("Concat", *(pieces[at] for at in sorted(pieces)), axis=1)])


def _replace_call(node: ir.Node, results: Sequence[ir.Value]) -> None:
    assert node.graph is not None
    for old, new in zip(node.outputs, results, strict=True):
        hand_over(old, new)
    node.graph.remove(node, safe=True)
