"""One lookup on the GPU for all the ids of a batch, whatever their vocabularies.

A vocabulary's keys are XORed with its own salt, so that all fit in one `LabelEncoder`. An id can still meet a salted
key of another vocabulary. So a stored index is moved into a band that belongs to its vocabulary, and each id comes
with a tag that moves only that band back. A result which stays far from 0 is unknown, and gives way to a fallback.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawserve.artifact.errors import ModelError
from rawserve.artifact.packing import CheckIndices, CountUnknown, Keys, Step
from rawserve.artifact.rewriting.builder import hand_over, inputs_of
from rawserve.artifact.rewriting.host import Host, fixed_size
from rawserve.artifact.rewriting.joining import cut

_INT64 = ir.DataType.INT64
_LARGEST_INDEX, _NEAR, _BAND = 2**38, 2**40, 2**42
_NO_BAND = -1
"""Band 0 is for the keys that no vocabulary has, and this one is empty."""
_SALTINGS = 8


class Indices(NamedTuple):
    """How a vector of indices comes about.

    An id of `source` that the vocabulary of this `band` knows gets its index plus `shift`. Any other gets `fallback`,
    plus its entry in `computed` if there is one. With no band, the host has worked out all of them.
    """

    source: ir.Value
    band: int = _NO_BAND
    shift: int = 0
    fallback: int = 0
    computed: ir.Value | None = None

    def plus(self, amount: int) -> "Indices":
        return self._replace(shift=self.shift + amount, fallback=self.fallback + amount)


class Remap:
    """Takes over the calls of `Lookup`, collects the indices that the device needs, and then makes the nodes."""

    def __init__(self, host: Host) -> None:
        self.inputs: list[str] = []
        self._host = host
        self._vocabularies: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self._looked_up: dict[ir.Value, Indices] = {}
        self._found_on_host: set[ir.Value] = set()
        self._segments: list[Indices] = []
        self._pieces: dict[ir.Value, int] = {}
        self._checks: list[Step] = []
        self._known, self._edges = host.new_name("known"), host.new_name("edges")

    def take_lookup(self, node: ir.Node) -> None:
        """The host looks up the strings, since CUDA has none, and the ids wait until their indices are asked for."""
        host, inputs = self._host, inputs_of(node)
        if not all(value in host.values and value.shape is not None and len(value.shape) == 1 for value in inputs):
            return
        by_vocabulary: dict[int, list[tuple[ir.Value, ir.Value]]] = {}
        for number, *pair in zip(node.attributes["vocabularies"].as_ints(), inputs, node.outputs, strict=True):
            by_vocabulary.setdefault(number, []).append((pair[0], pair[1]))
        strings = []
        for number, pairs in by_vocabulary.items():
            keys, indices = (node.attributes[f"{name}_{number}"].as_tensor() for name in ("keys", "indices"))
            if keys.dtype == ir.DataType.STRING:
                strings.append((keys, indices, pairs))
                continue
            self._vocabularies.append((keys.numpy(), indices.numpy()))
            self._looked_up.update({output: Indices(ids, len(self._vocabularies)) for ids, output in pairs})
        if strings:
            self._look_up_on_host(node, strings)

    def _look_up_on_host(self, node: ir.Node, vocabularies: Sequence[Any]) -> None:
        host, pairs = self._host, [pair for *_, own in vocabularies for pair in own]
        attributes: dict[str, Any] = {"vocabularies": [at for at, each in enumerate(vocabularies) for _ in each[2]]}
        for at, (keys, indices, _) in enumerate(vocabularies):
            attributes |= {f"keys_{at}": keys, f"indices_{at}": indices}
        inputs = [strings for strings, _ in pairs]
        call = ir.node(node.op_type, inputs, attributes, domain=node.domain, num_outputs=len(pairs))
        host.op.graph.insert_before(node, call)
        host.kernels.add(node.op_type)
        for (_, old), new in zip(pairs, call.outputs, strict=True):
            self._found_on_host.add(host.add(new, _INT64, None))
            hand_over(old, new)

    def trace(self, value: ir.Value) -> Indices | None:
        """None if the device must work these indices out with the graph's own nodes."""
        if value in self._host.values:
            return Indices(value, computed=value)
        if value in self._looked_up or (node := value.producer()) is None or node.domain:
            return self._looked_up.get(value)
        inputs = inputs_of(node)
        if node.op_type == "Add" and (amount := self._number(inputs[1])) is not None:
            return (inner := self.trace(inputs[0])) and inner.plus(amount)
        if node.op_type == "Where" and (inner := self.trace(inputs[2])) and self._is_unknown(inputs[0], inner):
            if (fallback := self._number(inputs[1])) is not None:
                return inner._replace(fallback=fallback, computed=None)
            if inputs[1] in self._host.values:
                return inner._replace(fallback=0, computed=inputs[1])
        return None

    def _is_unknown(self, condition: ir.Value, indices: Indices) -> bool:
        """Whether it is true for just those of these ids that their vocabulary lacks."""
        if (node := condition.producer()) is None or node.op_type != "Equal":
            return False
        found, other = inputs_of(node)
        return self._number(other) == 0 and self._looked_up.get(found) == Indices(indices.source, indices.band)

    def _number(self, value: ir.Value) -> int | None:
        is_one = value in self._host.constants and fixed_size(value) == 1
        tensor = ir.convenience.get_const_tensor(value) if is_one else None
        return number if tensor is not None and abs(number := tensor.numpy().item()) < _LARGEST_INDEX else None

    def in_table(self, parts: Sequence[Indices], firsts: Sequence[int], table: ir.Value) -> ir.Value:
        """The parts one after another on the device, each moved to where its embeddings start in the table."""
        size = table.shape[0] if table.shape is not None else None
        for part, first in zip(parts, firsts, strict=True):
            if part.computed is not None and part.computed not in self._found_on_host and isinstance(size, int):
                name = self._host.name_for_step(part.computed)
                self._checks.append(CheckIndices(name, -part.fallback, size - first - part.fallback))
        return self._piece([part.plus(first) for part, first in zip(parts, firsts, strict=True)])

    def _piece(self, parts: Sequence[Indices]) -> ir.Value:
        """It stands in for a result of the nodes that `finish` makes."""
        piece = self._host.new_input("indices", _INT64, None)
        self._pieces[piece] = len(parts)
        self._segments += parts
        return piece

    def serve_other_readers(self) -> None:
        """Gives their indices to the nodes that still read a `Lookup`, such as those of a learnt pooling."""
        for value, indices in self._looked_up.items():
            if value.uses() or value.is_graph_output():
                hand_over(value, self._host.op("Identity", self._piece([indices])))

    def can_count(self, node: ir.Node) -> bool:
        return all(value in self._looked_up or value in self._host.values for value in inputs_of(node)[:-1])

    def count(self, name: str, counted: Sequence[ir.Value], scalars: int, repeats: str | None) -> Step:
        features = [
            self._segment_of(self._looked_up[value]) if value in self._looked_up else self._host.name_for_step(value)
            for value in counted
        ]
        return CountUnknown(name, features, scalars, repeats, self._known, self._edges)

    def _segment_of(self, wanted: Indices) -> int:
        for at, each in enumerate(self._segments):
            if each.source is wanted.source and each.band == wanted.band:
                return at
        self._piece([wanted])
        return len(self._segments) - 1

    def finish(self) -> list[Step]:
        """Makes the nodes, and returns the steps that feed them."""
        if not self._segments:
            return []
        host, op, segments = self._host, self._host.op, self._segments
        matrix = host.new_input("keys", _INT64, 3, None)
        keys, tags, fallbacks = op.split_evenly(op("Reshape", matrix, [-1]), 3, axis=0)
        salts, indices = {_NO_BAND: 0}, fallbacks
        if self._vocabularies:
            salted, banded, chosen = merge(self._vocabularies)
            salts |= dict(enumerate(chosen, 1))
            found = op("Sub", op.encode_labels(keys, ir.tensor(salted), ir.tensor(banded)), tags)
            known = op("Less", op("Abs", found), _NEAR)
            known.name, known.type = self._known, ir.TensorType(ir.DataType.BOOL)
            op.graph.outputs.append(known)
            indices = op("Where", known, found, fallbacks)
        pieces, cuts = cut(op.graph, indices, list(self._pieces.values()), host.new_name)
        ir.convenience.replace_all_uses_with(list(self._pieces), pieces)
        constants = [(salts[each.band], each.band * _BAND - each.shift, each.fallback) for each in segments]
        sources = [host.name_for_step(each.source) for each in segments]
        computed = [(at, host.name_for_step(each.computed)) for at, each in enumerate(segments) if each.computed]
        self.inputs.append(name := str(matrix.name))
        columns = np.ascontiguousarray(np.array(constants, np.int64).T)
        return [*self._checks, Keys(name, self._edges, sources, columns, computed, cuts)]


def merge(
    vocabularies: Sequence[tuple[NDArray[Any], NDArray[Any]]],
) -> tuple[NDArray[np.int64], NDArray[np.int64], list[int]]:
    """All the salted keys, their indices in bands from 1 on, and the salts. A key whose index is 0 is unknown."""
    if any(indices.min() <= -_LARGEST_INDEX or indices.max() >= _LARGEST_INDEX for _, indices in vocabularies):
        raise ModelError("a vocabulary has an index of 2^38 or more")
    banded = [np.where(indices, indices + band * _BAND, 0) for band, (_, indices) in enumerate(vocabularies, 1)]
    for seed in range(_SALTINGS):
        salts = np.random.default_rng(seed).integers(-(2**63), 2**63, len(vocabularies)).tolist()
        salted = np.concatenate([keys ^ salt for (keys, _), salt in zip(vocabularies, salts, strict=True)])
        in_order = salted[order := salted.argsort()]
        if (in_order[1:] != in_order[:-1]).all():
            return in_order, np.concatenate(banded)[order], salts
    raise ModelError("a vocabulary holds a key twice")
