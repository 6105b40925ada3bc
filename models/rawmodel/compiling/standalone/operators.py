"""Steps on vectors of strings or ids, and on lists of them, as nodes that stock ONNX Runtime runs."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from rawserve.artifact.rewriting.builder import ML_DOMAIN, ML_OPSET, Builder, stored_pairs
from rawserve.artifact.rewriting.edits import typed_like
from rawserve.signature.hashing import Hashing

_MICROSOFT, _END, _INT64 = "com.microsoft", 2**62, ir.DataType.INT64
UNICODE_LOCALE, ASCII_LOCALE = "C.UTF-8", "C"
"""The default, `en_US.UTF-8`, is not on a slim image."""
JOINING_OPSET = 20


class Lists(NamedTuple):
    values: ir.Value
    offsets: ir.Value


class Operators(Builder):
    """A builder with steps of several nodes."""

    def is_among(self, values: ir.Value, keys: Collection[Any], dtype: Any = object) -> ir.Value:
        unique = np.array(list(dict.fromkeys(keys)), dtype)
        found = self.encode_labels(values, *stored_pairs(unique, np.ones(len(unique), np.int64)))
        return self("Equal", found, 1)

    def any_of(self, masks: Sequence[ir.Value]) -> ir.Value | None:
        return reduce(partial(self, "Or"), masks) if masks else None

    def translated(self, strings: ir.Value, table: Mapping[str, str], default: str = "") -> ir.Value:
        self.graph.opset_imports[ML_DOMAIN] = max(ML_OPSET, self.graph.opset_imports.get(ML_DOMAIN, 0))
        pairs = {"keys_strings": list(table), "values_strings": list(table.values()), "default_string": default}
        return self._append(ir.node("LabelEncoder", [strings], pairs, domain=ML_DOMAIN))

    def lowered(self, strings: ir.Value, locale: str = UNICODE_LOCALE) -> ir.Value:
        lower = self("StringNormalizer", self._with_spare(strings, "a"), case_change_action="LOWER", locale=locale)
        return self("Slice", lower, [0], [-1], [0])

    def matches(self, strings: ir.Value, pattern: str, example: str) -> ir.Value:
        """Each string's matches, padded with empty strings to the most that one has. `example` has a match."""
        attributes = {"tokenexp": pattern, "mark": 0, "mincharnum": 1, "pad_value": ""}
        found = self._microsoft("Tokenizer", self._with_spare(strings, example), attributes)
        return self("Slice", found, [0], [-1], [0])

    def first_match(self, strings: ir.Value, pattern: str, example: str) -> ir.Value:
        return self("Gather", self.matches(strings, pattern, example), 0, axis=1)

    def has_match(self, strings: ir.Value, pattern: str, example: str) -> ir.Value:
        return self("Not", self.is_among(self.first_match(strings, pattern, example), [""]))

    def joined(self, pieces: ir.Value) -> ir.Value:
        """Each row of a matrix of strings as one string. It needs `JOINING_OPSET`."""
        column, goes_on = ir.val("column", _INT64, []), ir.val("goes_on", ir.DataType.BOOL, [])
        so_far = ir.val("so_far", ir.DataType.STRING, [None])
        body = ir.Graph([column, goes_on, so_far], [], nodes=[], name="join")
        inner = Builder(body)
        longer = inner("StringConcat", so_far, inner("Gather", pieces, column, axis=1))
        body.outputs.extend([typed_like(goes_on, inner("Identity", goes_on)), typed_like(so_far, longer)])
        rows, width = (self("Gather", self("Shape", pieces), [axis]) for axis in (0, 1))
        inputs = [self("Squeeze", width), self.constant(np.array(True)), self("Expand", self.strings([""]), rows)]
        return self._append(ir.node("Loop", inputs, {"body": body}))

    def tokens(self, strings: ir.Value, pattern: str) -> Lists:
        padded = self.matches(strings, pattern, "a")
        rows, width = (self("Gather", self("Shape", padded), axis) for axis in (0, 1))
        values, offsets = self("Reshape", padded, [-1]), self("Mul", self("Range", 0, self("Add", rows, 1), 1), width)
        return self.without(Lists(values, offsets), self.is_among(values, [""]))

    def without(self, lists: Lists, dropped: ir.Value) -> Lists:
        kept = self("Not", dropped)
        return Lists(self("Compress", lists.values, kept, axis=0), self("Gather", self._running(kept), lists.offsets))

    def lengths(self, lists: Lists) -> ir.Value:
        return self("Sub", self("Slice", lists.offsets, [1], [_END]), self("Slice", lists.offsets, [0], [-1]))

    def cut(self, lists: Lists, most: int, keeps_last: bool) -> Lists:
        lengths = self.lengths(lists)
        kept = self("Where", self("Less", lengths, most), lengths, most)
        starts = self("Slice", lists.offsets, [0], [-1])
        starts = self("Add", starts, self("Sub", lengths, kept)) if keeps_last else starts
        steps = self("Range", 0, self("ReduceMax", kept, keepdims=0), 1)
        places = self("Add", self("Unsqueeze", starts, [1]), steps)
        is_filled = self("Reshape", self("Less", steps, self("Unsqueeze", kept, [1])), [-1])
        return Lists(self("Gather", lists.values, self("Compress", places, is_filled)), self._running(kept))

    def buckets(self, values: ir.Value, are_ids: bool, hashing: Hashing) -> ir.Value:
        if are_ids:
            values = self("Cast", values, to=ir.DataType.UINT64) if hashing.unsigned else values
            values = self("Cast", values, to=ir.DataType.STRING)
        hashes = self._microsoft("MurmurHash3", values, {"positive": int(hashing.unsigned), "seed": 0})
        return self("Mod", self("Cast", hashes, to=_INT64), hashing.buckets)

    def refusing(self, values: ir.Value, is_bad: ir.Value, reason: str) -> ir.Value:
        """The values, unless any is bad. ONNX has no assertion, so a node fails whose name the error then quotes."""
        count = self("ReduceSum", self("Cast", self("Reshape", is_bad, [-1]), to=_INT64), keepdims=0)
        return self._append(ir.node("Reshape", [values, self("Add", self("Shape", values), count)], name=reason))

    def _running(self, counts: ir.Value) -> ir.Value:
        """Their running sum, from 0."""
        return self("CumSum", self("Concat", [0], self("Cast", counts, to=_INT64), axis=0), 0)

    def _with_spare(self, strings: ir.Value, spare: str) -> ir.Value:
        """The string operators fail, or give another shape, where they have no string or no match."""
        return self("Concat", strings, self.strings([spare]), axis=0)

    def _microsoft(self, operator: str, value: ir.Value, attributes: Mapping[str, Any]) -> ir.Value:
        self.graph.opset_imports[_MICROSOFT] = 1
        return self._append(ir.node(operator, [value], attributes, domain=_MICROSOFT))
