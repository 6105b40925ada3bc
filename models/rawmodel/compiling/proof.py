"""What the passes that lose precision cost, measured on the user's rows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.compiling.shortlists import shortlists
from rawmodel.errors import ExportError
from rawmodel.scoring.scorecard import Scorecard
from rawmodel.scoring.unknowns import UnknownValues
from rawserve._core import Columns
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.parameters import as_one_number, rankable
from rawserve.signature.batch import Batch
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import InputError

DEFAULT_TOLERANCE = 0.1
_LEAST_JUDGED_ROWS, _LEAST_DIFFERENT_ANSWERS = 100, 50
_ROUNDING = 1e-4
"""Scores that vary by less than this share of their size are the same."""


class _Measure(NamedTuple):
    """An output over the user's rows, or over the candidates of each of some requests."""

    output: str
    where: str = ""


_IN_REQUESTS = " within a request"
_Answers = dict[_Measure, list[NDArray[Any]]]
"""An array for each batch."""


class LabelledRows(NamedTuple):
    """`labels` has None where a row has none."""

    columns: Columns
    labels: list[Any]

    def take(self, positions: NDArray[np.int64]) -> "LabelledRows":
        return LabelledRows(self.columns.take(positions), [self.labels[at] for at in positions.tolist()])


class Proof:
    """Judges each file against the `exact` one. With `calibrates`, half of the rows are kept out of that.

    An output's *error* is the root mean square difference, as a share of its standard deviation over the rows. For
    an output that is no float, it is the share of its values that change.
    """

    def __init__(self, exact: Model, chunks: Sequence[LabelledRows], calibrates: bool) -> None:
        rows, least = sum(len(chunk.labels) for chunk in chunks), _LEAST_JUDGED_ROWS * (1 + calibrates)
        if rows < least:
            raise InputError(f"the check has {rows:,} row(s), and needs {least} or more to measure the error")
        # At random, since a file may be sorted, or have a period.
        calibrating = np.random.default_rng(0).permutation(rows) < rows // 2 * calibrates
        by_chunk = np.split(calibrating, np.cumsum([len(chunk.labels) for chunk in chunks])[:-1])
        limits = exact.batch_limits(BatchLimits())
        self.calibration = [each.columns for each in _batches(chunks, by_chunk, limits)]
        self._judged = list(_batches(chunks, [~each for each in by_chunk], limits))
        self._manifest, self._costs = exact.manifest, dict[str, float]()
        self._shortlists = [each for each in shortlists(exact, self._judged_columns) if _has_scores(exact, each)]
        self._latest = self._run(exact, unknowns := UnknownValues(exact))
        self._doubts = list(unknowns.warnings())
        self._exact = {at: arrays for at, arrays in self._latest.items() if not at.where or _varies(arrays)}
        _require_variety({at.output: arrays for at, arrays in self._exact.items() if not at.where})

    @property
    def _judged_columns(self) -> list[Columns]:
        return [each.columns for each in self._judged]

    def measure(self, name: str, model: Model) -> float:
        """The error that this pass adds to the file before it."""
        before, self._latest = self._latest, self._run(model)
        self._costs[name] = max(self._error(each, before) for each in self._exact)
        return self._costs[name]

    def largest_difference(self) -> float:
        pairs = ((_flat(arrays), _flat(self._latest[each])) for each, arrays in self._exact.items() if not each.where)
        return max((float(np.abs(one - other).max()) for one, other in pairs if one.dtype.kind == "f"), default=0)

    def report(self) -> Iterator[str]:
        rows = sum(len(each.labels) for each in self._judged)
        yield f"proof: on {rows:,} rows" + " that did not calibrate it" * bool(self.calibration)
        for each in self._exact:
            yield f"  {each.output}{each.where}: error {self._error(each, self._exact):.3g}{self._best_tenth(each)}"
        yield from self._scores()
        for doubt in self._doubts:
            yield "  warning: the check may not be like your traffic, since " + doubt.replace("\n", "\n  ")

    def require(self, tolerance: float, tables: str | None) -> None:
        """`tables` is the type that they were given."""
        error, (output, where) = max((self._error(each, self._exact), each) for each in self._exact)
        if error > tolerance:
            costliest = max(self._costs, key=self._costs.__getitem__)
            raise ExportError(
                f"output {output!r} has an error of {error:.3g}{where}, past the tolerance of {tolerance:g}, so "
                f"nothing was written; --{costliest} cost most ({self._costs[costliest]:.3g}), so leave it out"
                + (", or try float16" if (costliest, tables) == ("tables", "int8") else "")
            )

    def _run(self, model: Model, unknowns: UnknownValues | None = None) -> _Answers:
        names = [output.name for output in model.manifest.outputs]
        answers: _Answers = {_Measure(name): [] for name in names}
        for columns in self._judged_columns:
            result = model.run(batch := model.signature.collate_for_session(columns))
            for batches, array in zip(answers.values(), result.arrays, strict=True):
                batches.append(array)
            if unknowns is not None:
                unknowns.add(batch, result.unknown)
        for batch in self._shortlists:
            for name, array in zip(names, model.run(batch).arrays, strict=True):
                if name in rankable(self._manifest.outputs) and array.dtype.kind == "f":
                    answers.setdefault(_Measure(name, _IN_REQUESTS), []).append(as_one_number(array).ravel())
        return answers

    def _error(self, measure: _Measure, against: _Answers) -> float:
        """What moves all of a request's scores alike does not change their order."""
        sides = (self._exact[measure], against[measure], self._latest[measure])
        exact, before, after = map(_centred, sides) if measure.where else sides
        one, other = _flat(before), _flat(after)
        if one.dtype.kind != "f":
            return float(np.mean(one != other))
        difference, deviation = math.sqrt(np.mean((one - other) ** 2)), _deviation(exact)
        return difference and (difference / deviation if deviation and math.isfinite(difference) else math.inf)

    def _best_tenth(self, measure: _Measure) -> str:
        if measure.output not in rankable(self._manifest.outputs):
            return ""
        sides = self._exact[measure], self._latest[measure]
        lists = sides if measure.where else [[as_one_number(np.concatenate(each)).ravel()] for each in sides]
        best = [[np.argsort(-1.0 * scores, kind="stable")[: len(scores) // 10] for scores in each] for each in lists]
        kept, count = sum(map(len, map(np.intersect1d, *best))), sum(map(len, best[0]))
        return f"; {kept:,} of the best {count:,} rows stay in the best tenth"

    def _scores(self) -> Iterator[str]:
        if (label := self._manifest.label) is None:
            return
        for when, answers in (("before", self._exact), ("after", self._latest)):
            if (measure := _Measure((scorecard := Scorecard(label)).output)) not in answers:
                return
            for batch, array in zip(self._judged, answers[measure], strict=True):
                scorecard.add(batch.labels, array)
            if summary := scorecard.summary():
                yield f"  {when}, {summary}"
        yield from (f"  warning: {warning}" for warning in scorecard.warnings())


def _batches(
    chunks: Sequence[LabelledRows], chosen: Sequence[NDArray[Any]], limits: BatchLimits
) -> Iterator[LabelledRows]:
    for chunk, is_chosen in zip(chunks, chosen, strict=True):
        if is_chosen.any():
            own = chunk.take(np.flatnonzero(is_chosen))
            yield from (own.take(piece.positions) for piece in cut(own.columns, limits))


def _has_scores(model: Model, batch: Batch) -> bool:
    """One row's context may not suit another's features."""
    with suppress(ModelError, InputError):
        return all(np.isfinite(array).all() for array in model.run(batch).arrays if array.dtype.kind == "f")
    return False


def _require_variety(outputs: dict[str, list[NDArray[Any]]]) -> None:
    """A repeated row would both calibrate and judge, and so flatter the result."""
    floats = {name: arrays for name, arrays in outputs.items() if arrays[0].dtype.kind == "f"}
    for name, arrays in floats.items():
        if not np.isfinite(_flat(arrays)).all():
            raise InputError(f"the model's output {name!r} is not finite for some rows of the check")
    counts = [len({row.tobytes() for array in arrays for row in array}) for arrays in floats.values()]
    if counts and max(counts) < _LEAST_DIFFERENT_ANSWERS:
        raise InputError(
            f"the check's rows get {max(counts)} different answer(s), and it takes {_LEAST_DIFFERENT_ANSWERS} to "
            "measure the error; give more varied rows"
        )


def _varies(requests: Sequence[NDArray[Any]]) -> bool:
    """An output of the context alone does not."""
    return _deviation(_centred(requests)) > _ROUNDING * float(np.abs(_flat(requests)).mean())


def _centred(requests: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    return [scores - scores.mean(dtype=np.float64) for scores in requests]


def _flat(batches: Sequence[NDArray[Any]]) -> NDArray[Any]:
    joined = np.concatenate([each.ravel() for each in batches])
    return joined.astype(np.float64) if joined.dtype.kind == "f" else joined


def _deviation(batches: Sequence[NDArray[Any]]) -> float:
    """About each column's own mean, or the gap between a common class and a rare one would count as spread."""
    if len({each.shape[1:] for each in batches}) > 1:
        return float(_flat(batches).std())
    return math.sqrt(np.concatenate(batches).var(axis=0, dtype=np.float64).mean())
