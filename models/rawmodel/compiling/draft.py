"""A model file that a pass is changing: its graph, and the manifest that must stay true of it."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from rawmodel.compiling.calls import prune_lookups
from rawmodel.features.signature import spellings
from rawmodel.graph.functions import Functions
from rawmodel.graph.fusion import skip_splits
from rawmodel.graph.lookups import add_unknown_counts
from rawserve.artifact.checksum import CHECKSUM_KEY
from rawserve.artifact.manifest import COMPILED_FORMAT, METADATA_KEY, PRIVATE_PREFIX, UNKNOWN_COUNTS, Manifest
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import inputs_of, remove_unused
from rawserve.signature.lists import ListFeature


class Draft:
    """A pass edits `graph` and calls `update`, and `finish` tidies up after it.

    While it is open, the graph does not count unknown values. `counted` has the indices to count, by feature.
    """

    def __init__(self, source: Path | ir.Model, manifest: Manifest) -> None:
        self.model = ir.load(source) if isinstance(source, Path) else source
        self.graph, self.manifest = self.model.graph, manifest
        self.functions = Functions(self.model)
        self.counted: dict[str, ir.Value] = {}
        for key in (METADATA_KEY, CHECKSUM_KEY):
            self.model.metadata_props.pop(key, None)
        self._map_external_data()
        self._forget_size_names()
        for output in [each for each in self.graph.outputs if each.name == UNKNOWN_COUNTS]:
            self.graph.outputs.remove(output)
            count = output.producer()
            assert count is not None
            self.counted = dict(zip(manifest.counted, inputs_of(count)[:-1], strict=True))
            self.graph.remove(count, safe=True)

    def update(self, **fields: Any) -> None:
        self.manifest = msgspec.structs.replace(self.manifest, **fields)

    def input(self, name: str) -> ir.Value:
        return next(value for value in self.graph.inputs if value.name == name)

    def inputs_of(self, feature: str) -> list[ir.Value]:
        """One, or a list's values and offsets."""
        (found,) = (each for each in self.manifest.features if each.name == feature)
        return list(map(self.input, found.tensor_shapes))

    def count_entries(self, feature: str) -> ir.Value:
        """How many rows, or bags, a feature's inputs hold."""
        op, inputs = Builder(self.graph), self.inputs_of(feature)
        length = op("Gather", op("Shape", inputs[-1]), 0)
        return op("Sub", length, 1) if len(inputs) > 1 else length

    def compact_features(self) -> set[str]:
        """Those whose inputs may hold fewer entries than the batch has rows."""
        return {name for spread in self.manifest.all_spreads if spread.compact for name in spread.features}

    def free_name(self, name: str) -> str:
        taken = ir.convenience.create_value_mapping(self.graph)
        return next(each for each in spellings(name) if each not in taken)

    def add_optional_input(self, name: str, default: list[int]) -> ir.Value:
        value = Builder(self.graph).initializer(self.free_name(PRIVATE_PREFIX + name), np.array(default, np.int64))
        value.shape = ir.Shape([None])
        self.graph.inputs.append(value)
        return value

    def drop_spreads(self, features: Collection[str]) -> None:
        """These lists lose their own spreads. One that has no list left becomes its default, for good."""
        spreads = []
        for spread in self.manifest.spreads:
            if left := tuple(name for name in spread.features if name not in features):
                spreads.append(msgspec.structs.replace(spread, features=left))
            else:
                self._fix(spread.tensor)
        self.update(spreads=tuple(spreads))

    def remove_unused(self) -> None:
        self.graph.sort()
        remove_unused(self.graph, but_for=set(self.counted.values()))

    def finish(self) -> Manifest:
        self.graph.sort()
        skip_splits(self.graph)
        self._count_unknown_values()
        self.remove_unused()
        prune_lookups(self.functions)
        self.graph.sort()
        passes.RemoveUnusedNodesPass()(self.model)
        passes.RemoveUnusedFunctionsPass()(self.model)  # type: ignore[no-untyped-call]
        passes.NameFixPass()(self.model)
        self._forget_size_names()
        called = {function.name for function in self.model.functions.values()}
        kernels = tuple(name for name in (*self.manifest.kernels, *self.functions.kernels) if name in called)
        self.update(format=COMPILED_FORMAT, kernels=kernels, data=None, probe=None)
        return self.manifest

    def _count_unknown_values(self) -> None:
        """A context's scalars are counted as lists are: each value for as many rows as it stands for."""
        manifest, shared = self.manifest, self.manifest.spread_lists
        is_list = {each.name: isinstance(each, ListFeature) or each.name in shared for each in manifest.features}
        scalars, lists = ([name for name in self.counted if is_list[name] == wanted] for wanted in (False, True))
        if not shared.isdisjoint(lists):
            repeats = self.input(manifest.repeats) if manifest.repeats else self.add_optional_input("repeats", [1])
        else:
            repeats = self._fix(manifest.repeats) if manifest.repeats else self.functions.op.constant([1])
        if self.counted:
            of_scalars, of_lists = ([self.counted[name] for name in names] for names in (scalars, lists))
            add_unknown_counts(self.functions, of_scalars, of_lists, repeats, {})
        self.update(counted=(*scalars, *lists), repeats=repeats.name if repeats.is_graph_input() else None)

    def _fix(self, optional_input: str) -> ir.Value:
        self.graph.inputs.remove(value := self.input(optional_input))
        assert value.const_value is not None
        value.shape = ir.Shape(value.const_value.shape.numpy())
        return value

    def _forget_size_names(self) -> None:
        """ONNX Runtime takes two sizes of one name to be equal, and a batch no longer has one number of rows."""
        for value in self._values():
            if value.shape is not None:
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])

    def _values(self) -> Iterator[ir.Value]:
        for graph in self.model.graphs():
            yield from graph.inputs
            yield from (value for node in graph for value in node.outputs)

    def _map_external_data(self) -> None:
        """The new file must hold these itself, and not point into the old one's data file."""
        for value in self.graph.initializers.values():
            if isinstance(tensor := value.const_value, ir.ExternalTensor):
                value.const_value = ir.tensor(tensor.numpy(), name=value.name)
        for node in self.graph:
            for name, attribute in list(node.attributes.items()):
                if isinstance(tensor := attribute.value, ir.ExternalTensor):
                    node.attributes[name] = ir.AttrTensor(name, ir.tensor(tensor.numpy()))
