"""Whether a row's answer depends on that row alone, so that rows of different clients may share a batch."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawserve._core import Columns
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays
from rawserve.artifact.warm_up import example_rows
from rawserve.signature.errors import InputError
from rawserve.signature.features import Feature
from rawserve.signature.lists import ListFeature, Text
from rawserve.signature.reader import Reader

# For each made-up row: the size of its numbers, the least and the greatest of its integers, and its lists' length.
_USUAL_ROWS = [(0.0, 0, 0, 1), (1.0, 1, 1, 2), (1.0, 0, 1, 0), (-1.0, 0, 3, 3), (0.3, 1, 9, 5), (-3.0, 0, 99, 1)]
_EXTREME_ROWS = [(1000.0, 0, 1, 17), (-1000.0, 1, 2, 9), (float("nan"), 1, 1, 2)]
"""These only keep the others company, since rounding alone could move their own answers."""
_MOST_PROBE_ROWS, _KNOWN_ROWS = 4, 12
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 1e-2
_QUANTISES_BY_BATCH = "DynamicQuantize"


def find_dependence(model: Model) -> str | None:
    """Why its rows must run one at a time, if they must. A row is run alone, twice over, and in company."""
    made_up = _made_up_rows(model, _USUAL_ROWS)
    usual = list(_run_alone(model, [*example_rows(model)[:_MOST_PROBE_ROWS], *made_up, *_known_rows(model, made_up)]))
    if not usual:
        return "it refuses every made-up row, so its rows cannot be shown to be independent"
    rows = [row for row, _ in usual]
    extremes = [row for row, _ in _run_alone(model, _made_up_rows(model, _EXTREME_ROWS))]
    try:
        for before in (rows[::-1], extremes[:-1], extremes[-1:]):
            together = _run(model, *before, *rows, *before)
            for at, (row, alone) in enumerate(usual):
                in_company = [array[len(before) + at :][:1] for array in together]
                if name := _moved_output(model, row, alone, in_company):
                    return f"a row's output {name!r} changes with the other rows of its batch"
    except ModelError as error:
        return f"rows that run alone fail together ({error})"
    # The rows that were tried may all have had the same range.
    if operator := next((node.operator for node in model.nodes if node.operator.startswith(_QUANTISES_BY_BATCH)), None):
        return f"{operator} takes its scale from the whole batch"
    return None


def _run(model: Model, *rows: Columns) -> Arrays:
    return model.run(model.signature.collate_for_session(*rows)).arrays


def _run_alone(model: Model, rows: list[dict[str, Any]]) -> Iterator[tuple[Columns, Arrays]]:
    """Those that the model takes."""
    reader = Reader(model.signature)
    for raw in rows:
        with suppress(InputError, ModelError):
            yield (row := reader.read_rows([raw])), _run(model, row)


def _moved_output(model: Model, row: Columns, alone: Arrays, in_company: Arrays) -> str | None:
    """An output that is random, and so differs between two runs alone, shows nothing."""
    for position, output in enumerate(model.manifest.outputs):
        if not _agree(alone[position], in_company[position]) and _agree(alone[position], _run(model, row)[position]):
            return output.name
    return None


def _agree(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Within rounding, and apart from padding to the batch's longest row."""
    if one.ndim != other.ndim:
        return False
    common = tuple(slice(min(sizes)) for sizes in zip(one.shape, other.shape, strict=True))
    one, other = one[common], other[common]
    if one.dtype.kind != "f":
        return bool(np.array_equal(one, other))
    tolerance = _HALF_TOLERANCE if one.dtype == np.float16 else _TOLERANCE
    scale = float(np.abs(one[np.isfinite(one)]).max(initial=0))
    return bool(np.allclose(one, other, 0, tolerance * max(scale, 1), equal_nan=True))


def _made_up_rows(model: Model, recipes: list[tuple[float, int, int, int]]) -> list[dict[str, Any]]:
    random, features = np.random.default_rng(0), model.signature.features
    lists = [feature for feature in features if isinstance(feature, ListFeature)]
    longest = min((feature.max_length for feature in lists if feature.max_length), default=2**31)
    return [
        {each.name: _taken(each, _made_up(each, random, size, least, most, min(length, longest))) for each in features}
        for size, least, most, length in recipes
    ]


def _taken(feature: Feature, value: Any) -> Any:
    """One feature that cannot be missing must not keep the others' gaps from being tried."""
    is_refused_gap = feature.required and isinstance(value, float) and value != value
    return feature.nearest_taken(1.0 if is_refused_gap else value)


def _known_rows(model: Model, made_up: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Rows that hold the graph's own keys. Made-up ids and strings are all unknown, so no two such rows differ."""
    features = [each for each in model.signature.features if each.name in model.known_keys]
    for turn, row in zip(range(_KNOWN_ROWS if features else 0), cycle(made_up)):
        yield row | {
            each.name: _with_keys(each, row[each.name], model.known_keys[each.name], turn) for each in features
        }


def _with_keys(feature: Feature, value: Any, keys_by_cell: list[list[Any]], turn: int) -> Any:
    values = np.array(value.split() if isinstance(feature, Text) else value, object)
    for at in range(values.size):
        if keys := keys_by_cell[at % len(keys_by_cell)]:
            values.flat[at] = keys[(turn + at) % len(keys)]
    return " ".join(values.tolist()) if isinstance(feature, Text) else values.tolist()


def _made_up(feature: Feature, random: np.random.Generator, size: float, least: int, most: int, length: int) -> Any:
    """With a negative `size`, numbers have both signs."""
    if feature.bounds and (first := feature.bounds[0].low):
        least, most = least + first, most + first
    if isinstance(feature, Text):
        return " ".join(map(str, random.integers(least, most + 1, length)))
    shape = (length, *feature.item_shape) if isinstance(feature, ListFeature) else np.shape(feature.placeholder())
    kind = feature.element.dtype.kind
    if kind == "f":
        return np.asarray(size * random.uniform(-1 if size < 0 else 0.1, 1, shape)).tolist()
    integers = np.asarray(random.integers(least, most + 1, shape))
    return (integers.astype(str) if kind == "O" else integers % 2 == 1 if kind == "b" else integers).tolist()
