"""The nodes that go in front of the user's graph, from the features' tensors to its own inputs."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.features.buckets import unsigned_shift
from rawmodel.graph.functions import Functions
from rawmodel.graph.inputs import element_type, feature_inputs
from rawmodel.graph.lookups import KeyPairs, add_unknown_counts, look_up, same_pairs
from rawmodel.wrapping.kinds import Keyed, ListKind, Number, Numeric, OneKey
from rawmodel.wrapping.layout import Feed, Layout
from rawmodel.wrapping.manifest_features import NO_BUCKET
from rawmodel.wrapping.number_nodes import number_nodes
from rawmodel.wrapping.spec import Part
from rawmodel.wrapping.table_reads import TableReads
from rawmodel.wrapping.tables import lower_reads
from rawserve.signature.elements import ElementName

_END = 2**62


class PreprocessingNodes:
    """Adds the nodes to `model` as it is made. `counted` and `kernels` are then for the manifest."""

    def __init__(self, model: ir.Model, layout: Layout, features: Sequence[Any], reads: TableReads) -> None:
        self._functions, self._layout = Functions(model), layout
        self._op, self._unread = self._functions.op, reads.unread
        old_inputs, fed = {value.name: value for value in model.graph.inputs}, {}
        model.graph.inputs.clear()
        self._features: dict[str, Any] = {}
        self._inputs: dict[str, list[ir.Value]] = {}
        for feature in features:
            self._features |= dict.fromkeys(names := layout.spec.sharing(feature.name), feature)
            self._inputs |= dict.fromkeys(names, self._declare(feature))
        self._indices = self._look_up()
        for feed in layout.feeds:
            old, new = old_inputs[feed.input.name], self._feed(feed)
            if new.shape is None:
                new.type, new.shape = old.type, old.shape
            ir.convenience.replace_all_uses_with(old, new)
            fed[old] = new
        self.counted = self._count()
        if reads.embeddings or reads.bags:
            rows = partial(self._values, dtype="int64")
            lower_reads(self._functions, reads, rows, lambda name: self._inputs[name][1], fed)
        self.kernels = tuple(self._functions.kernels)

    def _declare(self, feature: Any) -> list[ir.Value]:
        self._op.graph.inputs.extend(values := feature_inputs(feature))
        return values

    def _sent(self, name: str) -> ir.Value:
        """A feature's values, one after another."""
        values = self._inputs[name][0]
        is_column = isinstance(self._layout.kinds[name], OneKey | Number) and self._features[name].column
        return self._op("Reshape", values, [-1]) if is_column else values

    def _look_up(self) -> dict[str, ir.Value]:
        """An index is a key's row, moved up by one where a key has row 0, since 0 is for unknown values."""
        vocabularies: list[tuple[KeyPairs, list[str]]] = []
        for name, kind in self._layout.kinds.items():
            if isinstance(kind, Keyed) and (known := kind.known):
                pairs = known.keys, np.fromiter(known.rows.values(), np.int64) + kind.first + _lift(kind)
                names = next((names for other, names in vocabularies if same_pairs(pairs, other)), None)
                if names is None:
                    vocabularies.append((pairs, names := []))
                names.append(name)
        if not vocabularies:
            return {}
        found = look_up(self._functions, [(pairs, list(map(self._sent, names))) for pairs, names in vocabularies])
        for indices in found:  # These cannot be inferred through a kernel.
            indices.type, indices.shape = ir.TensorType(ir.DataType.INT64), ir.Shape([None])
        return dict(zip((name for _, names in vocabularies for name in names), found, strict=True))

    def _count(self) -> tuple[str, ...]:
        """A value that meets several vocabularies counts as unknown by the first."""
        indices: dict[str, ir.Value] = {}
        for name in filter(self._indices.__contains__, self._layout.kinds):
            indices.setdefault(self._features[name].name, self._indices[name])
        names = list(indices)
        scalars = [name for name in names if not isinstance(self._layout.kinds[name], ListKind)]
        lists = [name for name in names if name not in scalars]
        if names:
            of_scalars, of_lists = ([indices[name] for name in each] for each in (scalars, lists))
            add_unknown_counts(self._functions, of_scalars, of_lists, self._op.constant([1]), {})
        return (*scalars, *lists)

    def _feed(self, feed: Feed) -> ir.Value:
        if feed.form != "packed":
            return self._part(feed, feed.parts[0])
        width, read = self._layout.width, [part for part in feed.parts if (feed.input.name, part) not in self._unread]
        # A column that nothing reads repeats one that is there anyway, which spares its cast and, on a GPU, its lookup.
        filler = next((part for part in read if width(part) == 1), None)
        parts = [part if part in read else filler or part for part in feed.parts]
        columns = [self._op("Reshape", self._part(feed, part), [-1, width(part)]) for part in parts]
        return self._op("Concat", *columns, axis=1) if len(columns) > 1 else columns[0]

    def _part(self, feed: Feed, part: Part) -> ir.Value:
        op, name, dtype = self._op, part.feature, feed.input.dtype
        if part.role == "offsets":
            is_closed = feed.input.name in self._layout.closed
            return self._cast(self._inputs[name][1] if is_closed else self._bounds(name)[0], "int64", dtype)
        if part.role == "length":
            return self._cast(self._lengths(name), "int64", dtype)
        if part.role == "mask":
            mask = self._places(name)[1]
            return self._cast(op("Not", mask) if part.is_inverted else mask, "bool", dtype)
        kind, values = self._layout.kinds[name], self._values(name, dtype)
        if feed.form == "flat" or not isinstance(kind, ListKind):
            return values
        padding = np.full((1, *kind.item_shape), kind.padding, dtype)
        places, mask = self._places(name)
        return op("Gather", op("Concat", values, padding, axis=0), op("Where", mask, places, -1))

    def _values(self, name: str, dtype: ElementName) -> ir.Value:
        """One after another, as the graph gets them."""
        kind = self._layout.kinds[name]
        if isinstance(kind, Keyed) and kind.has_rows:
            return self._rows(name, kind, dtype)
        values, feature = self._sent(name), self._features[name]
        if isinstance(kind, Numeric):
            return self._cast(*number_nodes(self._op, kind, values, feature), dtype)
        return self._cast(values, feature.dtype, dtype)

    def _rows(self, name: str, kind: Keyed, dtype: ElementName) -> ir.Value:
        op, (indices, shift, gaps) = self._op, self._indexed(name, kind)
        rows = op.shifted(indices, shift)
        if gaps is None:
            return self._cast(rows, "int64", dtype)
        if math.isnan(kind.unknown):
            return op("Where", gaps, np.array(math.nan, dtype), self._cast(rows, "int64", dtype))
        return self._cast(op("Where", gaps, int(kind.unknown), rows), "int64", dtype)

    def _indexed(self, name: str, kind: Keyed) -> tuple[ir.Value, int, ir.Value | None]:
        """Indices, what makes rows of them, and which are for the unknown row if that does not give it to them."""
        op, feature = self._op, self._features[name]
        if kind.known:
            indices, shift = self._indices[name], -_lift(kind)
            return indices, shift, None if kind.unknown == shift else op("Equal", indices, 0)
        sent, can_be_missing = self._sent(name), isinstance(kind, OneKey) and kind.default is None
        if kind.hash:
            return (
                sent,
                kind.first,
                op("Equal", sent, NO_BUCKET) if can_be_missing and math.isnan(kind.unknown) else None,
            )
        assert kind.buckets
        buckets = op("Mod", sent, kind.buckets)
        if kind.unsigned:
            shifts = op("Where", op("Less", sent, 0), unsigned_shift(kind.buckets), 0)
            buckets = op("Mod", op("Add", buckets, shifts), kind.buckets)
        has_own_row = can_be_missing and not feature.required and kind.encode([feature.missing])[0] != kind.unknown
        return buckets, kind.first, op("Equal", sent, feature.missing) if has_own_row else None

    def _bounds(self, name: str) -> tuple[ir.Value, ir.Value]:
        offsets = self._inputs[name][1]
        return self._op("Slice", offsets, [0], [-1]), self._op("Slice", offsets, [1], [_END])

    def _lengths(self, name: str) -> ir.Value:
        return self._op("Sub", *reversed(self._bounds(name)))

    def _places(self, name: str) -> tuple[ir.Value, ir.Value]:
        """For each slot of a padded list [B, L]: its place among the values, and whether it holds one."""
        op, kind, (least, free) = self._op, self._layout.kinds[name], self._layout.paddings[name]
        assert isinstance(kind, ListKind)
        size = (
            op("ReduceMax", op("Concat", *map(self._lengths, free), [least], axis=0), keepdims=0)
            if free
            else op.constant(least)
        )
        starts, stops = (op("Unsqueeze", each, [1]) for each in self._bounds(name))
        if kind.side == "right":
            places = op("Add", starts, op("Range", 0, size, 1))
            return places, op("Less", places, stops)
        places = op("Add", stops, op("Range", op("Neg", size), 0, 1))
        return places, op("GreaterOrEqual", places, starts)

    def _cast(self, value: ir.Value, old: ElementName, new: ElementName) -> ir.Value:
        return value if old == new else self._op("Cast", value, to=element_type(new))


def _lift(kind: Keyed) -> int:
    """1 if a key has row 0, which `Lookup` keeps for unknown values, and otherwise 0."""
    assert kind.known
    return int(kind.first == 0 and kind.known.key_at(0) is not None)
