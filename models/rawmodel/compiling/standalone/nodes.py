"""The nodes that go in front of a model's graph, and do for each feature what the core's reader does."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.compiling.standalone import patterns
from rawmodel.compiling.standalone.inputs import number_markers
from rawmodel.compiling.standalone.operators import ASCII_LOCALE, Lists, Operators
from rawmodel.compiling.standalone.spellings import decomposed, is_keras_text, spelt_as_keys
from rawserve.signature.elements import ElementName
from rawserve.signature.features import Bounds, Category, Datetime, Id, Number, Scalar
from rawserve.signature.lists import ListFeature, Text


class FeatureNodes:
    """For one `feature`, which a program feeds as `fed`. `keys` are the strings that the model knows for it."""

    def __init__(self, op: Operators, feature: Any, fed: Any, keys: Collection[str]) -> None:
        self._op, self._feature, self._fed, self._keys = op, feature, fed, keys

    def add(self) -> tuple[list[ir.Value], list[ir.Value]]:
        """Returns the new inputs, and what takes the place of each of the feature's old ones."""
        inputs = [
            ir.val(name, _element(dtype), [None, *shape[1:]])
            for name, (dtype, shape) in self._fed.tensor_shapes.items()
        ]
        if isinstance(self._feature, Text):
            return inputs, [*self._list(self._tokens(*inputs))]
        if isinstance(self._feature, ListFeature):
            return inputs, [*self._list(self._items(Lists(*inputs)))]
        return inputs, [self._scalar(*inputs) if isinstance(self._feature, Scalar) else self._checked(*inputs)]

    def _scalar(self, values: ir.Value) -> ir.Value:
        op, feature = self._op, self._feature
        values, gaps = self._category(values) if isinstance(feature, Category) else (values, self._number_gaps(values))
        if feature.required and gaps is not None:
            values, gaps = self._refusing(values, gaps, "is missing"), None
        values = self._hashed(self._checked(values, gaps))
        if gaps is not None:
            stand_in = feature.hashing.missing if feature.hashing else feature.stand_in
            is_string = feature.tensor_dtype == "string"
            fill = op.strings([stand_in]) if is_string else np.array(stand_in, feature.tensor_dtype)
            values = op("Where", gaps, fill, values)
        return op("Unsqueeze", values, [1]) if feature.column else values

    def _category(self, sent: ir.Value) -> tuple[ir.Value, ir.Value | None]:
        """The clean strings, and which are missing."""
        op, feature, strings = self._op, self._feature, self._trimmed(sent)
        if feature.tidy:
            codes = op.first_match(strings, patterns.CODE, "0.0")
            digits = op.first_match(codes, patterns.CODE_DIGITS, "0")
            plain = op("Where", op.is_among(codes, [""]), strings, digits)
        else:
            plain = strings
        gaps = [self._marked(each) for each in dict.fromkeys([strings, plain]) if feature.missing_values]
        gaps += [op.is_among(sent, [self._fed.missing])] if not feature.required else []
        return spelt_as_keys(op, feature, self._keys, plain), self._any(gaps)

    def _number_gaps(self, values: ir.Value) -> ir.Value | None:
        op, feature = self._op, self._feature
        markers = list(number_markers(feature).values())
        if isinstance(feature, Id) and not feature.required:
            markers.append(self._fed.missing)
        if isinstance(feature, Datetime) and feature.required:
            markers.append(feature.stand_in)
        gaps = [op("Equal", values, np.array(marker, feature.dtype)) for marker in markers]
        gaps += [op("IsNaN", values)] if isinstance(feature, Number) and feature.required else []
        return self._any(gaps)

    def _tokens(self, strings: ir.Value) -> Lists:
        op, strings = self._op, self._trimmed(strings)
        if self._feature.missing_values:
            strings = op("Where", self._marked(strings), op.strings([""]), strings)
        if not is_keras_text(self._feature):
            return op.tokens(strings, patterns.token(self._feature.tokeniser))
        words = op.tokens(op.lowered(strings, ASCII_LOCALE), patterns.KERAS_WORD)
        bare = op.joined(op.matches(words.values, patterns.KERAS_PIECE, "a"))
        return op.without(words._replace(values=bare), op.is_among(bare, [""]))

    def _items(self, lists: Lists) -> Lists:
        if self._feature.dtype != "string":
            return lists
        lists = lists._replace(values=self._trimmed(lists.values))
        return self._op.without(lists, self._marked(lists.values)) if self._feature.missing_values else lists

    def _list(self, lists: Lists) -> Lists:
        op, feature = self._op, self._feature
        if feature.max_length and feature.overflow == "refuse":
            are_long = op("Greater", op.lengths(lists), feature.max_length)
            offsets = self._refusing(lists.offsets, are_long, f"has more than {feature.max_length} values")
            lists = lists._replace(offsets=offsets)
        elif feature.max_length:
            lists = op.cut(lists, feature.max_length, feature.overflow == "keep_last")
        values = spelt_as_keys(op, feature, self._keys, lists.values)
        return lists._replace(values=self._hashed(self._checked(values)))

    def _trimmed(self, strings: ir.Value) -> ir.Value:
        return self._op.first_match(strings, patterns.trimmed(), "a") if self._feature.tidy else strings

    def _marked(self, strings: ir.Value) -> ir.Value:
        markers = self._feature.missing_values
        return self._op.is_among(strings, [*markers, *(map(decomposed, markers) if self._feature.tidy else ())])

    def _hashed(self, values: ir.Value) -> ir.Value:
        hashing = self._feature.hashing
        return self._op.buckets(values, self._feature.dtype != "string", hashing) if hashing else values

    def _checked(self, values: ir.Value, gaps: ir.Value | None = None) -> ir.Value:
        """Refuses what the service would. The model might answer it in silence, as from the last row of a table."""
        op, feature = self._op, self._feature
        faults = [op("Not", self._is_choice(values, feature.choices))] if feature.choices else []
        if feature.bounds:
            faults.append(op("Reshape", self._outside(values, feature.bounds), op("Shape", values)))
        if (is_bad := self._any(faults)) is None:
            return values
        is_bad = is_bad if gaps is None else op("And", is_bad, op("Not", gaps))
        return self._refusing(values, is_bad, "has a value that the model does not take")

    def _outside(self, values: ir.Value, bounds: tuple[Bounds, ...]) -> ir.Value:
        """[items, places]. A cast to an index cuts off a fraction, so a value may lie just under `high + 1`."""
        op, places = self._op, self._op("Reshape", values, [-1, len(bounds)])
        faults, is_float = [], self._feature.dtype.startswith("float")
        if self._feature.dtype != "string":
            numbers = op("Cast", places, to=ir.DataType.DOUBLE)
            low, high = np.array([each.interval[:2] for each in bounds], float).T
            faults += [op("Less", numbers, low), op("GreaterOrEqual", numbers, high + 1)]
        for at, each in enumerate(bounds):
            if each.choices:
                is_other = op("Not", self._is_choice(places, each.choices))
                faults.append(op("And", is_other, np.arange(len(bounds)) == at))
        is_bad = self._any(faults)
        assert is_bad is not None
        if not is_float:
            return is_bad
        is_nan, refuses_nan = op("IsNaN", numbers), np.array([not each.takes_nan for each in bounds])
        return op("Or", op("And", is_bad, op("Not", is_nan)), op("And", is_nan, refuses_nan))

    def _is_choice(self, values: ir.Value, choices: Collection[Any]) -> ir.Value:
        if self._feature.dtype == "string":
            return self._op.is_among(values, choices)
        dtype: ElementName = "float32" if self._feature.dtype.startswith("float") else "int64"
        keys = np.array(choices, dtype).tolist()
        return self._op.is_among(self._op("Cast", values, to=_element(dtype)), keys, dtype)

    def _refusing(self, values: ir.Value, is_bad: ir.Value, cause: str) -> ir.Value:
        return self._op.refusing(values, is_bad, f"feature {self._feature.name} {cause}")

    def _any(self, masks: list[ir.Value]) -> ir.Value | None:
        result = None
        for mask in masks:
            result = mask if result is None else self._op("Or", result, mask)
        return result


def _element(dtype: ElementName) -> ir.DataType:
    return ir.DataType.STRING if dtype == "string" else ir.DataType.from_numpy(np.dtype(dtype))
