"""The flags of `rawmodel wrap`, which are a short way to write a spec. Inputs that they do not name pass through."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rawmodel.errors import SpecError, nearest
from rawmodel.wrapping import kinds
from rawmodel.wrapping.source import GraphInput
from rawmodel.wrapping.spec import Part, WrapSpec
from rawmodel.wrapping.vocabularies import key_rows, open_vocabulary
from rawserve.signature.lists import OFFSETS, VALUES


@dataclass(frozen=True)
class VocabularyFlags:
    """`--vocabulary` and the flags that go with it, from which `spec_for` makes a spec.

    Each is by the input's name. `keys` is ids or strings, and is otherwise inferred.
    """

    vocabularies: Mapping[str, Path]
    offsets: Mapping[str, str]
    keys: Mapping[str, str]
    first_rows: Mapping[str, int]
    unknown_rows: Mapping[str, int]
    padding_rows: Mapping[str, int]

    def spec_for(self, inputs: Mapping[str, GraphInput]) -> WrapSpec:
        named = [*self.vocabularies, *self.offsets.values()]
        for name in named:
            if name not in inputs:
                raise SpecError(f"it has no input {name!r}; {nearest(name, inputs)}")
            if named.count(name) > 1:
                raise SpecError(f"input {name!r} is named twice; each list needs an offsets input of its own")
        found: dict[str, kinds.AnyKind] = {}
        parts: dict[str, tuple[Part, ...]] = {
            offsets: (Part(name, "offsets"),) for name, offsets in self.offsets.items()
        }
        for name, graph_input in inputs.items():
            stem = name.removesuffix(VALUES).removesuffix(OFFSETS)
            if name in self.vocabularies:
                found[name] = self._remapped(graph_input)
            elif stem != name and {stem + VALUES, stem + OFFSETS} <= inputs.keys() - named:
                parts[name] = (Part(stem, "values" if name.endswith(VALUES) else "offsets"),)
                found.setdefault(stem, _passed_list(inputs[stem + VALUES]))
            elif name not in parts:
                found[name] = _passed(graph_input)
        return WrapSpec(found, parts, from_flags=True)

    def _remapped(self, graph_input: GraphInput) -> kinds.AnyKind:
        name, reader = graph_input.name, open_vocabulary(self.vocabularies[graph_input.name])
        strings = self.keys[name] == "strings" if name in self.keys else not reader.holds_ids()
        vocabulary = key_rows(reader, strings)
        if name in self.first_rows and not vocabulary.is_list:
            raise SpecError(f"--first-row is for a list of keys, and {reader.origin} gives each key's row itself")
        rows: dict[str, Any] = {"first_row": self.first_rows.get(name), "unknown_row": self.unknown_rows.get(name)}
        if name not in self.offsets and graph_input.row_shape in ((), (1,)):
            return (kinds.Category if strings else kinds.Id)(vocabulary=vocabulary, **rows)
        kind = kinds.CategoryList if strings else kinds.IdList
        return kind(vocabulary=vocabulary, padding_row=self.padding_rows.get(name), **rows)


def _passed(graph_input: GraphInput) -> kinds.AnyKind:
    if graph_input.row_shape not in ((), (1,)):
        return kinds.Vector(size=_fixed_shape(graph_input))
    return kinds.Category() if graph_input.dtype == "string" else kinds.Number() if graph_input.is_float else kinds.Id()


def _passed_list(graph_input: GraphInput) -> kinds.AnyKind:
    if graph_input.row_shape:
        return kinds.VectorList(size=_fixed_shape(graph_input))
    return (
        kinds.CategoryList()
        if graph_input.dtype == "string"
        else kinds.NumberList()
        if graph_input.is_float
        else kinds.IdList()
    )


def _fixed_shape(graph_input: GraphInput) -> tuple[int, ...]:
    shape = tuple(size for size in graph_input.row_shape if isinstance(size, int))
    if shape != graph_input.row_shape:
        raise SpecError(f"{graph_input} and no vocabulary; say in a --spec whether it is a list, a mask or a length")
    return shape
