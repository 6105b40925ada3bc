"""One lookup on the GPU for all the ids of a batch, whatever their vocabularies.

A vocabulary's keys are XORed with its own salt, so that all fit in one `LabelEncoder`. An id can still meet a salted
key of another vocabulary. So a stored index is moved into a band that belongs to its vocabulary, and each id comes
with a tag that moves only that band back. A result which stays far from 0 is unknown, and gives way to a fallback.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawserve.artifact.errors import ModelError
from rawserve.artifact.packing import CheckIndices, CountUnknown, Keys, Step
from rawserve.artifact.rewriting.edits import hand_over, inputs_of
from rawserve.artifact.rewriting.host import Host
from rawserve.artifact.rewriting.joining import split_tree
from rawserve.artifact.rewriting.lookups import LARGEST_INDEX, NO_BAND, Indices, Lookups

_INT64 = ir.DataType.INT64
_NEAR, _BAND = 4 * LARGEST_INDEX, 16 * LARGEST_INDEX
_SALTINGS = 8


class Remap:
    """Collects the indices that the device needs, and then makes the nodes."""

    def __init__(self, host: Host) -> None:
        self.inputs: list[str] = []
        self._host = host
        self.lookups = Lookups(host)
        self._segments: list[Indices] = []
        self._pieces: dict[ir.Value, int] = {}
        self._checks: list[Step] = []
        self._known, self._edges = host.new_name("known"), host.new_name("edges")

    def in_table(self, parts: Sequence[Indices], firsts: Sequence[int], table: ir.Value) -> ir.Value:
        """The parts one after another on the device, each moved to where its embeddings start in the table."""
        size = table.shape[0] if table.shape is not None else None
        for part, first in zip(parts, firsts, strict=True):
            if part.computed is not None and part.computed not in self.lookups.found_on_host and isinstance(size, int):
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
        for value, indices in self.lookups.waiting.items():
            if value.uses() or value.is_graph_output():
                hand_over(value, self._host.op("Identity", self._piece([indices])))

    def can_count(self, node: ir.Node) -> bool:
        return all(value in self.lookups.waiting or value in self._host.values for value in inputs_of(node)[:-1])

    def count(self, name: str, counted: Sequence[ir.Value], scalars: int, repeats: str | None) -> Step:
        features = [
            self._segment_of(self.lookups.waiting[value])
            if value in self.lookups.waiting
            else self._host.name_for_step(value)
            for value in counted
        ]
        indices = [self._host.new_name("counted") for _ in counted]
        return CountUnknown(name, indices, features, scalars, repeats, self._known, self._edges)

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
        salts, indices = {NO_BAND: 0}, fallbacks
        if self.lookups.vocabularies:
            salted, banded, chosen = merge(self.lookups.vocabularies)
            salts |= dict(enumerate(chosen, 1))
            found = op("Sub", op.encode_labels(keys, ir.tensor(salted), ir.tensor(banded)), tags)
            known = op("Less", op("Abs", found), _NEAR)
            known.name, known.type = self._known, ir.TensorType(ir.DataType.BOOL)
            op.graph.outputs.append(known)
            indices = op("Where", known, found, fallbacks)
        pieces, cuts = split_tree(op.graph, indices, list(self._pieces.values()), host.new_name)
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
    if any(indices.min() <= -LARGEST_INDEX or indices.max() >= LARGEST_INDEX for _, indices in vocabularies):
        raise ModelError("a vocabulary has an index of 2^38 or more")
    banded = [np.where(indices, indices + band * _BAND, 0) for band, (_, indices) in enumerate(vocabularies, 1)]
    for seed in range(_SALTINGS):
        salts = np.random.default_rng(seed).integers(-(2**63), 2**63, len(vocabularies)).tolist()
        salted = np.concatenate([keys ^ salt for (keys, _), salt in zip(vocabularies, salts, strict=True)])
        in_order = salted[order := salted.argsort()]
        if (in_order[1:] != in_order[:-1]).all():
            return in_order, np.concatenate(banded)[order], salts
    raise ModelError("a vocabulary holds a key twice")
