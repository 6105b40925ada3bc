"""The nodes that fail a run on input which the model might answer in silence, as from the last row of a table."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.compiling.standalone.operators import Lists, Operators
from rawmodel.features.calendar import FIRST_SECOND, LAST_SECOND
from rawmodel.graph.inputs import element_type
from rawserve.signature.elements import ElementName
from rawserve.signature.features import NO_TIME, Bounds, Feature


class Guards:
    """For one feature. Each check returns what it was given, which the graph must go on from."""

    def __init__(self, op: Operators, feature: Feature) -> None:
        self._op, self._feature = op, feature

    def present(self, values: ir.Value, gaps: ir.Value) -> ir.Value:
        return self._refusing(values, gaps, "is missing")

    def in_seconds(self, times: ir.Value) -> ir.Value:
        """The service would read milliseconds as such, and the graph would take them for a far future."""
        op = self._op
        is_early = op("And", op("Less", times, FIRST_SECOND), op("Not", op("Equal", times, NO_TIME)))
        return self._refusing(times, op("Or", is_early, op("Greater", times, LAST_SECOND)), "is not in seconds")

    def well_formed(self, lists: Lists) -> Lists:
        op = self._op
        ends, total = op("Gather", lists.offsets, [0, -1]), op("Slice", op("Shape", lists.values), [0], [1])
        is_short = op("Not", op("Equal", ends, op("Concat", [0], total, axis=0)))
        faults = op("Concat", is_short, op("Less", op.lengths(lists), 0), axis=0)
        cause = "has offsets that do not rise from 0 to the number of its values"
        return lists._replace(offsets=self._refusing(lists.offsets, faults, cause))

    def no_longer(self, lists: Lists, most: int) -> Lists:
        are_long = self._op("Greater", self._op.lengths(lists), most)
        return lists._replace(offsets=self._refusing(lists.offsets, are_long, f"has more than {most} values"))

    def in_domain(self, values: ir.Value, gaps: ir.Value | None = None) -> ir.Value:
        """Among the feature's choices, and within its bounds."""
        op, feature = self._op, self._feature
        faults = [op("Not", self._is_choice(values, feature.choices))] if feature.choices else []
        if feature.bounds:
            faults.append(op("Reshape", self._outside(values, feature.bounds), op("Shape", values)))
        if (is_bad := op.any_of(faults)) is None:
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
        is_bad = op.any_of(faults)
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
        return self._op.is_among(self._op("Cast", values, to=element_type(dtype)), keys, dtype)

    def _refusing(self, values: ir.Value, is_bad: ir.Value, cause: str) -> ir.Value:
        return self._op.refusing(values, is_bad, f"feature {self._feature.name} {cause}")
