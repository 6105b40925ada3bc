"""A request's tensors as a column for each feature.

A list travels as `name__values` and `name__offsets`, and any other feature, text included, under its own name.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from rawserve._core import Array, Columns, sent_tensor_rows
from rawserve.protocols.infer_request import InputTensor
from rawserve.protocols.tensors import DATATYPES, read_elements
from rawserve.serving.jobs import WantedRows
from rawserve.signature.errors import InputError
from rawserve.signature.features import Feature, Vector
from rawserve.signature.limits import over_limit
from rawserve.signature.lists import OFFSETS, VALUES, Text, is_sent_as_list, list_name
from rawserve.signature.reader import Reader
from rawserve.signature.refusals import no_known_feature, unknown_feature

SentTensors = list[tuple[InputTensor, bytes | memoryview | None]]
"""Each tensor with its bytes, if it is binary."""


class TensorSlot(NamedTuple):
    """A tensor that the model takes. `suffix` is empty but for a list's two, and `item` is the shape past axis 0."""

    feature: Feature
    suffix: str
    dtype: str
    item: tuple[int, ...]


def slots(features: Iterable[Feature]) -> dict[str, TensorSlot]:
    found = {}
    for feature in features:
        if isinstance(feature, Text):
            found[feature.name] = TensorSlot(feature, "", feature.dtype, ())
        else:
            for tensor, (dtype, shape) in feature.tensor_shapes.items():
                suffix = tensor.removeprefix(feature.tensor)
                found[feature.name + suffix] = TensorSlot(
                    feature, suffix, dtype if suffix == OFFSETS else feature.dtype, shape[1:]
                )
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


class TensorReader:
    """Checks the names and shapes of a request's tensors, and leaves their values to the core."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.slots = slots(reader.signature.features)

    def read(self, tensors: SentTensors) -> Columns:
        return self._reader.read_columns(self._by_feature(tensors))

    def sent_rows(self, tensors: SentTensors, wanted: WantedRows) -> list[bytes] | None:
        """An FP16's 0.1 is another number as a float32, so floats that change their type are spelt in full."""
        sent = ((self.slots.get(tensor.name), tensor.datatype) for tensor, _ in tensors)
        converted = {
            slot.feature.name
            for slot, datatype in sent
            if slot and slot.dtype.startswith("float") and datatype != DATATYPES[slot.dtype]
        }
        return sent_tensor_rows(
            {name: (array, name in converted) for name, array in self._by_feature(tensors).items()}, wanted
        )

    def _by_feature(self, tensors: SentTensors) -> dict[str, Array]:
        """No tensor is read until every shape is within the limits."""
        arrays: dict[str, Array] = {}
        for tensor, raw in self._check_shapes(tensors):
            slot = self.slots[tensor.name]
            try:
                array = read_elements(tensor, raw, exact=not slot.dtype.startswith("float"))
            except InputError as error:
                raise error.within(f"inputs.{tensor.name}") from None
            for size in reversed(slot.item):
                array = Array.groups(array, size)
            arrays[tensor.name] = array
        columns = {}
        for name, array in arrays.items():
            slot = self.slots[name]
            stem = slot.feature.name
            if slot.suffix and (lacking := {stem + VALUES, stem + OFFSETS}.difference(arrays)):
                raise InputError(f"needs {lacking.pop()} beside it", f"inputs.{name}")
            if slot.suffix != OFFSETS:
                columns[stem] = _as_lists(array, arrays[stem + OFFSETS], stem) if slot.suffix else array
        return columns

    def _check_shapes(self, tensors: SentTensors) -> SentTensors:
        kept, values, limits = {}, 0, self._reader.limits
        for tensor, raw in tensors:
            slot = self.slots.get(tensor.name)
            if slot is None:
                self._refuse_unless_ignored(tensor.name)
                continue
            place, shape = f"inputs.{tensor.name}", tensor.shape
            if tensor.name in kept:
                raise InputError("is sent twice", place)
            if not shape or (tuple(shape[1:]) != slot.item and {tuple(shape[1:]), slot.item} != {(), (1,)}):
                raise InputError(f"has shape {shape}; send {[-1, *slot.item]}, where -1 is any size", place)
            if slot.suffix != VALUES and (rows := shape[0] - (slot.suffix == OFFSETS)) > limits.max_request_rows:
                raise over_limit(f"has {rows} rows", limits.max_request_rows, "max_request_rows", place)
            if slot.suffix != OFFSETS and (values := values + math.prod(shape)) > limits.max_request_values:
                found = f"brings the request to {values} values"
                raise over_limit(found, limits.max_request_values, "max_request_values", place)
            kept[tensor.name] = (tensor, raw)
        if tensors and not kept:
            raise no_known_feature(list(self._reader.signature.positions)).within("inputs")
        return list(kept.values())

    def _refuse_unless_ignored(self, name: str) -> None:
        signature = self._reader.signature
        stem = list_name(name)
        if stem in signature.positions:
            feature = signature.features[signature.positions[stem]]
            kind = "a list" if is_sent_as_list(feature) else "not a list"
            raise InputError(f"{stem} is {kind}; send it as {' and '.join(slots([feature]))}", f"inputs.{name}")
        is_allowed = self._reader.ignore_unknown or not signature.ignored.isdisjoint((name, stem))
        if not is_allowed and name not in signature.positions:
            raise unknown_feature(name, list(signature.positions)).within("inputs")


def _as_lists(values: Array, offsets: Array, name: str) -> Array:
    try:
        return Array.lists(values, offsets, name=name + VALUES)
    except InputError as error:
        raise error.within(f"inputs.{name}{OFFSETS}") from None
