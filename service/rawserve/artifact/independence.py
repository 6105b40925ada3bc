"""Whether a row's answer depends on that row alone, so that rows of different clients may share a batch."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawserve._core import Columns
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays
from rawserve.artifact.warm_up import example_rows
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader
from rawserve.signature.samples import KnownValues, Row, RowMaker, RowStyle

_USUAL_ROWS = [
    RowStyle(floats=(0, 0), integers=(0, 0), lengths=(1, 1)),
    RowStyle(floats=(0.1, 1), integers=(1, 1), lengths=(2, 2)),
    RowStyle(floats=(0.1, 1), integers=(0, 1), lengths=(0, 0)),
    RowStyle(floats=(-1, 1), integers=(0, 3), lengths=(3, 3)),
    RowStyle(floats=(0.03, 0.3), integers=(1, 9), lengths=(5, 5)),
    RowStyle(floats=(-3, 3), integers=(0, 99), lengths=(1, 1)),
]
_EXTREME_ROWS = [
    RowStyle(floats=(100, 1000), integers=(0, 1), lengths=(17, 17)),
    RowStyle(floats=(-1000, 1000), integers=(1, 2), lengths=(9, 9)),
    RowStyle(floats=(math.nan, math.nan), integers=(1, 1), lengths=(2, 2)),
]
"""These only share a batch with the usual rows. Their own answers are not compared, since rounding could move them."""
_MOST_PROBE_ROWS = 4
_TOLERANCE, _COARSE_TOLERANCE = 1e-4, 1e-2
"""The second is for float16, and for an int8 network, in which a float's last bit can move a value a whole step."""
_QUANTISES_BY_BATCH = "DynamicQuantize"


def find_dependence(model: Model) -> str | None:
    """Why its rows must run one at a time, if they must. Each row is run alone, and in batches with others."""
    made_up = _made_up_rows(model, _USUAL_ROWS, {})
    if model.known_keys:  # Random ids and strings are all unknown to a graph, so no two such rows would differ.
        made_up += _made_up_rows(model, _USUAL_ROWS * 2, model.known_keys)
    usual = list(_run_alone(model, [*example_rows(model)[:_MOST_PROBE_ROWS], *made_up]))
    if not usual:
        return "it refuses every made-up row, so its rows cannot be shown to be independent"
    rows = [row for row, _ in usual]
    extremes = [row for row, _ in _run_alone(model, _made_up_rows(model, _EXTREME_ROWS, {}))]
    try:
        for before in (rows[::-1], extremes[:-1], extremes[-1:]):
            together = _run(model, *before, *rows, *before)
            for at, (row, alone) in enumerate(usual):
                in_batch = [array[len(before) + at :][:1] for array in together]
                if name := _changed_output(model, row, alone, in_batch):
                    return f"a row's output {name!r} changes with the other rows of its batch"
    except ModelError as error:
        return f"rows that run alone fail together ({error})"
    # The rows that were tried may all have had the same range.
    if operator := next((node.operator for node in model.nodes if node.operator.startswith(_QUANTISES_BY_BATCH)), None):
        return f"{operator} takes its scale from the whole batch"
    return None


def _run(model: Model, *rows: Columns) -> Arrays:
    return model.run(model.signature.collate_for_session(*rows)).arrays


def _run_alone(model: Model, rows: list[Row]) -> Iterator[tuple[Columns, Arrays]]:
    """Each row that the model takes, with its outputs."""
    reader = Reader(model.signature)
    for raw in rows:
        with suppress(InputError, ModelError):
            yield (row := reader.read_rows([raw])), _run(model, row)


def _changed_output(model: Model, row: Columns, alone: Arrays, in_batch: Arrays) -> str | None:
    """An output that is random, and so differs between two runs alone, shows nothing."""
    for position, output in enumerate(model.manifest.outputs):
        agrees = partial(_agree, alone[position], is_coarse=model.has_int8_network)
        if not agrees(in_batch[position]) and agrees(_run(model, row)[position]):
            return output.name
    return None


def _agree(one: NDArray[Any], other: NDArray[Any], is_coarse: bool) -> bool:
    """Within rounding, and apart from padding to the batch's longest row."""
    if one.ndim != other.ndim:
        return False
    common = tuple(slice(min(sizes)) for sizes in zip(one.shape, other.shape, strict=True))
    one, other = one[common], other[common]
    if one.dtype.kind != "f":
        return bool(np.array_equal(one, other))
    tolerance = _COARSE_TOLERANCE if is_coarse or one.dtype == np.float16 else _TOLERANCE
    scale = float(np.abs(one[np.isfinite(one)]).max(initial=0))
    return bool(np.allclose(one, other, 0, tolerance * max(scale, 1), equal_nan=True))


def _made_up_rows(model: Model, styles: list[RowStyle], known: KnownValues) -> list[Row]:
    maker = RowMaker(model.signature.features, known, equal_lengths=True)
    return [row for style in styles for row in maker.rows(1, style)]
