"""The nodes that go in front of a model's graph, and do for each feature what the core's reader does."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.compiling.standalone import patterns
from rawmodel.compiling.standalone.guards import Guards
from rawmodel.compiling.standalone.inputs import number_markers
from rawmodel.compiling.standalone.operators import ASCII_LOCALE, Lists, Operators
from rawmodel.compiling.standalone.spellings import decomposed, is_keras_text, spelt_as_keys
from rawmodel.graph.inputs import feature_inputs
from rawserve.signature.features import Category, Datetime, Id, Number, Scalar
from rawserve.signature.lists import ListFeature, Text


class FeatureNodes:
    """For one `feature`, which a program feeds as `fed`. `keys` are the strings that the model knows for it."""

    def __init__(self, op: Operators, feature: Any, fed: Any, keys: Collection[str]) -> None:
        self._op, self._feature, self._fed, self._keys = op, feature, fed, keys
        self._guards = Guards(op, feature)

    def add(self) -> tuple[list[ir.Value], list[ir.Value]]:
        """Returns the new inputs, and what takes the place of each of the feature's old ones."""
        inputs = feature_inputs(self._fed)
        if isinstance(self._feature, Text):
            return inputs, [*self._list(self._tokens(*inputs))]
        if isinstance(self._feature, ListFeature):
            return inputs, [*self._list(self._items(self._guards.well_formed(Lists(*inputs))))]
        step = self._scalar if isinstance(self._feature, Scalar) else self._guards.in_domain
        return inputs, [step(inputs[0])]

    def _scalar(self, values: ir.Value) -> ir.Value:
        op, feature = self._op, self._feature
        values, gaps = self._category(values) if isinstance(feature, Category) else (values, self._number_gaps(values))
        if isinstance(feature, Datetime):
            values = self._guards.in_seconds(values)
        if feature.required and gaps is not None:
            values, gaps = self._guards.present(values, gaps), None
        values = self._hashed(self._guards.in_domain(values, gaps))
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
        gaps.append(op.is_among(sent, [self._fed.missing]))
        return spelt_as_keys(op, feature, self._keys, plain), op.any_of(gaps)

    def _number_gaps(self, values: ir.Value) -> ir.Value | None:
        op, feature = self._op, self._feature
        markers = list(number_markers(feature).values())
        if isinstance(feature, Id) and (feature.dtype == "int64" or not feature.required):
            markers.append(self._fed.missing)
        if isinstance(feature, Datetime) and feature.required:
            markers.append(feature.stand_in)
        gaps = [op("Equal", values, np.array(marker, feature.dtype)) for marker in markers]
        gaps += [op("IsNaN", values)] if isinstance(feature, Number) and feature.required else []
        return op.any_of(gaps)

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
            lists = self._guards.no_longer(lists, feature.max_length)
        elif feature.max_length:
            lists = op.cut(lists, feature.max_length, feature.overflow == "keep_last")
        values = spelt_as_keys(op, feature, self._keys, lists.values)
        return lists._replace(values=self._hashed(self._guards.in_domain(values)))

    def _trimmed(self, strings: ir.Value) -> ir.Value:
        return self._op.first_match(strings, patterns.trimmed(), "a") if self._feature.tidy else strings

    def _marked(self, strings: ir.Value) -> ir.Value:
        markers = self._feature.missing_values
        return self._op.is_among(strings, [*markers, *(map(decomposed, markers) if self._feature.tidy else ())])

    def _hashed(self, values: ir.Value) -> ir.Value:
        hashing = self._feature.hashing
        return self._op.buckets(values, self._feature.dtype != "string", hashing) if hashing else values
