"""The calls of `Lookup`, and the arithmetic between them and the tables, as descriptions of vectors of indices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir
from numpy.typing import NDArray

from rawserve.artifact.rewriting.edits import hand_over, inputs_of, single_number
from rawserve.artifact.rewriting.host import Host

LARGEST_INDEX = 2**38
NO_BAND = -1
"""A vocabulary's band is its position from 1 on. Band 0 is for the keys that none has, and this one is empty."""


class Indices(NamedTuple):
    """How a vector of indices comes about.

    An id of `source` that the vocabulary of this `band` knows gets its index plus `shift`. Any other gets `fallback`,
    plus its entry in `computed` if there is one. With no band, the host has worked out all of them.
    """

    source: ir.Value
    band: int = NO_BAND
    shift: int = 0
    fallback: int = 0
    computed: ir.Value | None = None

    def plus(self, amount: int) -> "Indices":
        return self._replace(shift=self.shift + amount, fallback=self.fallback + amount)


class Lookups:
    """`vocabularies` are those of ids, as keys and indices. `waiting` has the results that the device must find."""

    def __init__(self, host: Host) -> None:
        self.vocabularies: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self.waiting: dict[ir.Value, Indices] = {}
        self.found_on_host: set[ir.Value] = set()
        self._host = host

    def take(self, node: ir.Node) -> None:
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
            self.vocabularies.append((keys.numpy(), indices.numpy()))
            self.waiting.update({output: Indices(ids, len(self.vocabularies)) for ids, output in pairs})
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
            self.found_on_host.add(host.add(new, ir.DataType.INT64, None))
            hand_over(old, new)

    def trace(self, value: ir.Value) -> Indices | None:
        """None if the device must work these indices out with the graph's own nodes."""
        if value in self._host.values:
            return Indices(value, computed=value)
        if value in self.waiting or (node := value.producer()) is None or node.domain:
            return self.waiting.get(value)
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
        return self._number(other) == 0 and self.waiting.get(found) == Indices(indices.source, indices.band)

    def _number(self, value: ir.Value) -> int | None:
        number = single_number(value) if value in self._host.constants else None
        return number if number is not None and abs(number) < LARGEST_INDEX else None
