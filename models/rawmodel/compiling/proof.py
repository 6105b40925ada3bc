"""What the passes that lose precision cost, measured on the user's rows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import ExportError
from rawmodel.scoring.scorecard import Scorecard
from rawmodel.scoring.unknowns import UnknownValues
from rawserve._core import Columns
from rawserve.artifact.manifest import Output
from rawserve.artifact.model import Model
from rawserve.artifact.parameters import as_one_number, rankable
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import InputError

DEFAULT_TOLERANCE = 0.1
LEAST_JUDGED_ROWS = 100

_Answers = dict[str, list[NDArray[Any]]]
"""Each output's array for each batch."""


class LabelledRows(NamedTuple):
    """`labels` has None where a row has none."""

    columns: Columns
    labels: list[Any]

    def take(self, positions: NDArray[np.int64]) -> "LabelledRows":
        return LabelledRows(self.columns.take(positions), [self.labels[at] for at in positions.tolist()])


class Proof:
    """Judges each file against the `exact` one. With `calibrates`, half of the rows are kept out of that.

    An output's *error* is the root mean square difference, as a share of its standard deviation over the rows.
    """

    def __init__(self, exact: Model, chunks: Sequence[LabelledRows], calibrates: bool) -> None:
        rows, least = sum(len(chunk.labels) for chunk in chunks), LEAST_JUDGED_ROWS * (1 + calibrates)
        if rows < least:
            raise InputError(f"the check has {rows:,} row(s), and needs {least} or more to measure the error")
        # At random, since a file may be sorted, or have a period.
        calibrating = np.random.default_rng(0).permutation(rows) < rows // 2 * calibrates
        by_chunk = np.split(calibrating, np.cumsum([len(chunk.labels) for chunk in chunks])[:-1])
        limits = exact.batch_limits(BatchLimits())
        self.calibration = [each.columns for each in _batches(chunks, by_chunk, limits)]
        self._judged = list(_batches(chunks, [~each for each in by_chunk], limits))
        self._manifest, self._costs = exact.manifest, dict[str, float]()
        floats = [each for each in exact.manifest.outputs if each.dtype.startswith("float")]
        self._outputs = [each.name for each in floats or exact.manifest.outputs]
        self._exact = self._latest = self._run(exact, unknowns := UnknownValues(exact))
        self._doubts = list(unknowns.warnings())
        for name in self._outputs:
            if floats and not np.isfinite(_flat(self._exact[name])).all():
                raise InputError(f"the model's output {name!r} is not finite for some rows of the check")
        if floats and not any(_deviation(self._exact[name]) for name in self._outputs):
            raise InputError("every row of the check gets the same answer, so it cannot measure the error")

    def measure(self, name: str, model: Model) -> float:
        """The error that this pass adds to the file before it."""
        before, self._latest = self._latest, self._run(model)
        self._costs[name] = max(self._error(output, before) for output in self._outputs)
        return self._costs[name]

    def largest_difference(self) -> float:
        pairs = ((_flat(self._exact[name]), _flat(self._latest[name])) for name in self._outputs)
        return max((float(np.abs(one - other).max()) for one, other in pairs if one.dtype.kind == "f"), default=0)

    def report(self) -> Iterator[str]:
        rows = sum(len(each.labels) for each in self._judged)
        yield f"proof: on {rows:,} rows" + " that did not calibrate it" * bool(self.calibration)
        for output in self._manifest.outputs:
            if output.name in self._outputs:
                yield f"  {output.name}: error {self._error(output.name, self._exact):.3g}{self._best_tenth(output)}"
        yield from self._scores()
        for doubt in self._doubts:
            yield "  warning: the check may not be like your traffic, since " + doubt.replace("\n", "\n  ")

    def require(self, tolerance: float, tables: str | None) -> None:
        """`tables` is the type that they were given."""
        error, output = max((self._error(name, self._exact), name) for name in self._outputs)
        if error > tolerance:
            costliest = max(self._costs, key=self._costs.__getitem__)
            raise ExportError(
                f"output {output!r} has an error of {error:.3g}, past the tolerance of {tolerance:g}, so nothing was "
                f"written; --{costliest} cost most ({self._costs[costliest]:.3g}), so leave it out"
                + (", or try float16" if (costliest, tables) == ("tables", "int8") else "")
            )

    def _run(self, model: Model, unknowns: UnknownValues | None = None) -> _Answers:
        answers: _Answers = {output.name: [] for output in model.manifest.outputs}
        for rows in self._judged:
            result = model.run(batch := model.signature.collate_for_session(rows.columns))
            for batches, array in zip(answers.values(), result.arrays, strict=True):
                batches.append(array)
            if unknowns is not None:
                unknowns.add(batch, result.unknown)
        return answers

    def _error(self, output: str, against: _Answers) -> float:
        """For a model whose outputs are all labels, it is the share of them that changed."""
        one, other = _flat(against[output]), _flat(self._latest[output])
        if one.dtype.kind != "f":
            return float(np.mean(one != other))
        difference = math.sqrt(np.mean((one - other) ** 2))
        deviation = _deviation(self._exact[output])
        return difference and (difference / deviation if deviation and math.isfinite(difference) else math.inf)

    def _best_tenth(self, output: Output) -> str:
        if output.name not in rankable(self._manifest.outputs):
            return ""
        scores = [as_one_number(np.concatenate(each[output.name])).ravel() for each in (self._exact, self._latest)]
        before, after = (np.argsort(-each, kind="stable")[: len(each) // 10] for each in scores)
        return f"; {len(np.intersect1d(before, after)):,} of the best {len(before):,} rows stay in the best tenth"

    def _scores(self) -> Iterator[str]:
        if (label := self._manifest.label) is None:
            return
        for when, answers in (("before", self._exact), ("after", self._latest)):
            if (scorecard := Scorecard(label)).output not in answers:
                return
            for batch, array in zip(self._judged, answers[scorecard.output], strict=True):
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


def _flat(batches: Sequence[NDArray[Any]]) -> NDArray[Any]:
    joined = np.concatenate([each.ravel() for each in batches])
    return joined.astype(np.float64) if joined.dtype.kind == "f" else joined


def _deviation(batches: Sequence[NDArray[Any]]) -> float:
    """About each column's own mean, or the gap between a common class and a rare one would count as spread."""
    if len({each.shape[1:] for each in batches}) > 1:
        return float(_flat(batches).std())
    return math.sqrt(np.concatenate(batches).var(axis=0, dtype=np.float64).mean())
