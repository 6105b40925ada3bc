"""A request's tensors as a column of raw values for each feature, which the row reader then checks.

A list travels as `name__values` and `name__offsets`, and any other feature, text included, under its own name.
"""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from rawserve.api.tensors import DATATYPES, InputTensor, read_elements
from rawserve.signature.batch import Row
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Feature, Vector
from rawserve.signature.limits import over_limit
from rawserve.signature.lists import OFFSETS, VALUES, ListFeature, Text
from rawserve.signature.rows import RowReader


class Slot(NamedTuple):
    """A tensor that the model takes. `suffix` is empty but for a list's two, and `item` is the shape past axis 0."""

    feature: Feature
    suffix: str
    dtype: str
    item: tuple[int, ...]


def slots(features: Iterable[Feature]) -> dict[str, Slot]:
    found = {}
    for feature in features:
        if isinstance(feature, Text):
            found[feature.name] = Slot(feature, "", feature.dtype, ())
        else:
            for tensor, (dtype, shape) in feature.tensor_shapes.items():
                suffix = tensor.removeprefix(feature.tensor)
                found[feature.name + suffix] = Slot(feature, suffix, dtype, shape[1:])
    return found


def example_tensors(features: Iterable[Feature], row: dict[str, Any]) -> list[dict[str, Any]]:
    """One raw row as the `inputs` of a request."""
    tensors = []
    for name, slot in slots(features).items():
        value = row.get(slot.feature.name)
        if value is None or ((slot.suffix or isinstance(slot.feature, Vector)) and not isinstance(value, list)):
            continue
        data = [0, len(value)] if slot.suffix == OFFSETS else value if slot.suffix else [value]
        shape = [len(data), *slot.item]
        tensors.append({"name": name, "shape": shape, "datatype": DATATYPES[slot.dtype], "data": data})
    return tensors


def read_tensors(reader: RowReader, tensors: list[tuple[InputTensor, memoryview | None]]) -> list[Row]:
    """Each tensor comes with its bytes, if it is binary. No tensor is read until every shape is within the limits."""
    known = slots(reader.signature.features)
    items: dict[str, list[Any]] = {}
    for tensor, raw in _check_shapes(reader, known, tensors):
        slot = known[tensor.name]
        try:
            values = read_elements(tensor, raw, exact=not slot.dtype.startswith("float"))
        except InputError as error:
            raise error.within(f"inputs.{tensor.name}") from None
        items[tensor.name] = _nest(values, slot.item)
    columns = {}
    for name, column in items.items():
        slot = known[name]
        stem = slot.feature.name
        if slot.suffix and (lacking := {stem + VALUES, stem + OFFSETS}.difference(items)):
            raise InputError(f"needs {lacking.pop()} beside it", f"inputs.{name}")
        if slot.suffix != OFFSETS:
            columns[stem] = _split(column, items[stem + OFFSETS], stem) if slot.suffix else column
    return reader.read_columns(columns)


def _check_shapes(
    reader: RowReader, known: dict[str, Slot], tensors: list[tuple[InputTensor, memoryview | None]]
) -> list[tuple[InputTensor, memoryview | None]]:
    kept, values = {}, 0
    for tensor, raw in tensors:
        slot = known.get(tensor.name)
        if slot is None:
            _refuse_unless_ignored(reader, tensor.name)
            continue
        place, shape = f"inputs.{tensor.name}", tensor.shape
        if tensor.name in kept:
            raise InputError("is sent twice", place)
        if not shape or (tuple(shape[1:]) != slot.item and {tuple(shape[1:]), slot.item} != {(), (1,)}):
            raise InputError(f"has shape {shape}; send {[-1, *slot.item]}, where -1 is any size", place)
        if slot.suffix != VALUES:
            reader.check_row_count(shape[0] - (slot.suffix == OFFSETS), place)
        if slot.suffix != OFFSETS and (values := values + math.prod(shape)) > reader.limits.max_request_values:
            found = f"brings the request to {values} values"
            raise over_limit(found, reader.limits.max_request_values, "max_request_values", place)
        kept[tensor.name] = (tensor, raw)
    if tensors and not kept:
        raise reader.no_known_feature().within("inputs")
    return list(kept.values())


def _refuse_unless_ignored(reader: RowReader, name: str) -> None:
    signature = reader.signature
    stem = name.removesuffix(VALUES).removesuffix(OFFSETS)
    if stem in signature.positions:
        feature = signature.features[signature.positions[stem]]
        kind = "a list" if isinstance(feature, ListFeature) and not isinstance(feature, Text) else "not a list"
        raise InputError(f"{stem} is {kind}; send it as {' and '.join(slots([feature]))}", f"inputs.{name}")
    try:
        reader.check_names([name])
    except InputError as error:
        raise error.within("inputs") from None


def _nest(values: list[Any], item: tuple[int, ...]) -> list[Any]:
    for size in reversed(item):
        values = [values[start : start + size] for start in range(0, len(values), size)]
    return values


def _split(values: list[Any], offsets: list[Any], name: str) -> list[Any]:
    place, last = f"inputs.{name}{OFFSETS}", 0
    if not offsets:
        raise InputError("is empty; send one more offset than there are rows, so [0] for no rows", place)
    for index, offset in enumerate(offsets):
        if type(offset) is not int:
            raise InputError(f"{show(offset)} is not an integer; send offsets as INT64", f"{place}[{index}]")
        if index == 0 and offset != 0:
            raise InputError(f"is {show(offset)}; offsets start at 0", f"{place}[0]")
        if offset < last:
            raise InputError(f"is {show(offset)}, after {show(last)}; offsets never fall", f"{place}[{index}]")
        last = offset
    if last != len(values):
        cause = f"is {show(last)}; the last offset is the length of {name}{VALUES}, {len(values)}"
        raise InputError(cause, f"{place}[{len(offsets) - 1}]")
    return [values[start:stop] for start, stop in pairwise(offsets)]
