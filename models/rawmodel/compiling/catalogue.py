"""The pass for `--catalogue`: what depends on the item alone is worked out now, and stored in the file."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawmodel.compiling.calls import drop_table_parts, prune_lookups, table_parts
from rawmodel.compiling.draft import Draft
from rawmodel.compiling.items import Items
from rawmodel.compiling.separation import ListParts, Separation
from rawmodel.compiling.trials import Facts, PartRunner
from rawmodel.errors import ExportError
from rawmodel.graph.embeddings import TablePlace, embed
from rawmodel.graph.lookups import look_up
from rawserve._core import Columns
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import CATALOGUE_KEY, Catalogue, Manifest
from rawserve.artifact.parameters import rankable
from rawserve.artifact.rewriting.builder import Builder
from rawserve.signature.cutting import BatchLimits, Piece, cut
from rawserve.signature.features import Tensors

_MOST_GROWTH, _MOST_SHARE_BYTES = 4, 1.25 * 2**30
"""A linear layer's share is stored in place of its inputs unless it is so many times as wide, or so large."""


class CataloguePass:
    name = "catalogue"

    def __init__(self, items: Items) -> None:
        self._items = items

    def apply(self, draft: Draft, samples: Sequence[Columns]) -> list[str]:
        items, graph = self._items, draft.graph
        names, parts_before = list(items.signature.positions), table_parts(graph)
        separation = Separation(draft, names, samples, self._pays)
        dtype = ir.DataType.STRING if items.key.dtype == "string" else ir.DataType.INT64
        key = ir.val(draft.free_name("__key"), dtype, [None])
        (indices,) = look_up(draft.functions, [((items.keys, np.arange(1, len(items) + 1)), [key])])
        indices.type, indices.shape = ir.TensorType(ir.DataType.INT64), ir.Shape([None])
        store = _Store(draft, separation.facts, indices)
        separation.connect(store, draft.count_entries(names[0]), Builder(graph).length(key))
        others = draft.manifest.signature().collate(samples[0]).tensors
        stored_bytes = store.fill(items, others)

        old_inputs = [value for name in names for value in draft.inputs_of(name)]
        draft.counted = {name: value for name, value in draft.counted.items() if name not in names}
        draft.counted[items.key.name] = indices
        graph.inputs.append(key)
        _remove_features(draft, old_inputs)
        drop_table_parts(draft.functions, parts_before)
        key.name = draft.free_name(items.key.tensor)
        self._describe(draft, msgspec.structs.replace(items.key, tensor=key.name), store.most_values)
        left = [each.name for each in draft.manifest.features if each.name != items.key.name]
        return [
            f"{len(items):,} items take {stored_bytes / len(items):,.0f} bytes each, for {', '.join(names)}",
            f"columns that it did not use: {', '.join(items.unused) or 'none'}",
            f"requests send {items.key.name} ({items.key.kind}), and still send: {', '.join(left) or 'nothing else'}",
            _can_retrieve(draft.manifest),
        ]

    def _pays(self, inputs: int, outputs: int) -> bool:
        return outputs <= _MOST_GROWTH * inputs and 4 * outputs * len(self._items) <= _MOST_SHARE_BYTES

    def _describe(self, draft: Draft, key: Any, most_values: int) -> None:
        manifest, names = draft.manifest, self._items.signature.positions
        draft.model.metadata_props[CATALOGUE_KEY] = msgspec.json.encode(self._items.spelt).decode()
        draft.update(
            features=(key, *(each for each in manifest.features if each.name not in names)),
            counted=(),
            catalogue=Catalogue(key=key.name, items=len(self._items), features=tuple(names), most_values=most_values),
            ignored=tuple(name for name in manifest.ignored if name != key.name),
            validation_unknown_rates={at: x for at, x in manifest.validation_unknown_rates.items() if at not in names},
            training_missing_rates={at: x for at, x in manifest.training_missing_rates.items() if at not in names},
        )


def _can_retrieve(manifest: Manifest) -> str:
    if others := manifest.per_item_features():
        return f"it cannot retrieve, since neither the context nor the catalogue has {', '.join(others)}"
    return "it can retrieve" if rankable(manifest.outputs) else "it cannot retrieve, since no output is a score"


def _remove_features(draft: Draft, inputs: Sequence[ir.Value]) -> None:
    """The counted values must be read by something, or pruning would take them too."""
    readers = {name: ir.node("Identity", [value], graph=draft.graph) for name, value in draft.counted.items()}
    draft.counted = {name: node.outputs[0] for name, node in readers.items()}
    draft.remove_unused()
    prune_lookups(draft.functions)
    draft.remove_unused()
    draft.counted = {name: value for name, node in readers.items() if (value := node.inputs[0])}
    for value in inputs:
        draft.graph.inputs.remove(value)


def _cut_in_order(chunk: Columns) -> Iterator[Piece]:
    """Lists are stored in order, and `cut` would sort rows that the graph pads."""
    limits, most_values = BatchLimits(), int(chunk.row_sizes()[0].max(initial=1))
    rows = max(min(limits.max_rows, limits.max_values // most_values), 1)
    for positions in np.split(np.arange(len(chunk)), range(rows, len(chunk), rows)):
        yield Piece(chunk.take(positions), positions)


class _Store:
    """Gives each row its item's values, from tables with an entry for each item. Entry 0 is for an unknown key.

    The graph gets stand-ins for these until `fill` has made the tables.
    """

    def __init__(self, draft: Draft, facts: Facts, picks: ir.Value) -> None:
        self.picks, self.most_values = picks, 0
        self._draft, self._facts, self._op = draft, facts, Builder(draft.graph)
        self._by_item: dict[ir.Value, ir.Value] = {}
        self._by_value: dict[ir.Value, ir.Value] = {}
        self._offsets: set[ir.Value] = set()

    def can_fetch(self, value: ir.Value) -> bool:
        return self._facts.row_shape(value) is not None

    def fetch(self, value: ir.Value) -> ir.Value:
        return self._by_item.setdefault(value, ir.Value())

    def all_entries(self, parts: ListParts) -> tuple[ir.Value, ir.Value | None]:
        self._offsets.add(parts.offsets)
        offsets = self._by_value.setdefault(parts.offsets, ir.Value())
        return offsets, parts.values and self._by_value.setdefault(parts.values, ir.Value())

    def fill(self, items: Items, others: Tensors) -> int:
        """Returns the tables' bytes. `others` are any inputs for the other features, which a `Lookup` may want."""
        tables: dict[ir.Value, NDArray[Any]] = {}
        pieces: dict[ir.Value, list[NDArray[Any]]] = {value: [] for value in self._by_value}
        runner, first = PartRunner(self._draft, [*self._by_item, *self._by_value]), 0
        for chunk in items.chunks():
            for columns, positions in _cut_in_order(chunk) if pieces else cut(chunk, BatchLimits()):
                try:
                    found = runner.run(others | items.signature.collate(columns).tensors)
                except ModelError as error:
                    raise ExportError(f"{items.place(first)}, or one of the {len(chunk):,} after it: {error}") from None
                self._put(tables, found, first + positions, len(items) + 1)
                for value, own in pieces.items():
                    own.append(np.diff(found[value]) if value in self._offsets else found[value])
            first += len(chunk)
        for value, table in tables.items():
            ir.convenience.replace_all_uses_with(self._by_item[value], self._read(value, table))
        for value, own in pieces.items():
            joined = np.concatenate(own)
            self.most_values += int(joined.max()) if value in self._offsets else 0
            tables[value] = np.concatenate([[0], joined.cumsum()]) if value in self._offsets else joined
            ir.convenience.replace_all_uses_with(self._by_value[value], self._stored(tables[value]))
        return sum(table.nbytes for table in tables.values())

    def _put(
        self, tables: dict[ir.Value, NDArray[Any]], found: dict[ir.Value, Any], at: NDArray[np.int64], size: int
    ) -> None:
        for value in self._by_item:
            array = np.moveaxis(found[value], self._facts.row_axis(value) or 0, 0)
            if value not in tables:
                tables[value] = np.empty((size, *array.shape[1:]), array.dtype)
            if array.shape[1:] != tables[value].shape[1:]:
                raise ExportError(f"the size of {value.name!r} grows with an item's lists; give them a `max_length`")
            tables[value][at] = array

    def _read(self, value: ir.Value, table: NDArray[Any]) -> ir.Value:
        op, axis = self._op, self._facts.row_axis(value) or 0
        if table.dtype == np.float32 and table.size:
            stored = self._stored(table.reshape(len(table), -1))
            reader = ir.node("Gather", [stored, self.picks], graph=op.graph)
            reader.outputs[0].type, reader.outputs[0].shape = stored.type, ir.Shape([None, table[0].size])
            (result,) = ir.node("Identity", reader.outputs, graph=op.graph).outputs
            embed(self._draft.functions, [reader], [TablePlace(stored)])
            result = result if table.ndim == 2 else op("Reshape", result, [-1, *table.shape[1:]])
        else:
            result = op("Gather", self._stored(table), self.picks)
        return op("Transpose", result, perm=(*range(1, axis + 1), 0, *range(axis + 1, table.ndim))) if axis else result

    def _stored(self, table: NDArray[Any]) -> ir.Value:
        if table.dtype == object:
            return self._op("Reshape", self._op.strings(table.ravel().tolist()), list(table.shape))
        return self._op.initializer(self._draft.free_name("catalogue"), table)
