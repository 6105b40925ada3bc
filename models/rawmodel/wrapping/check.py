"""The parity check of a wrapped file: the user's raw rows go through it, and must get the user's own scores."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rawmodel.errors import ExportError, MismatchError, SpecError, nearest
from rawmodel.graph.baseline import RowSample
from rawmodel.readers.chunks import Chunk
from rawmodel.readers.cleaning import chunks_with, clean_chunk
from rawmodel.readers.dialect import DEFAULT_ENCODING, Dialect
from rawmodel.wrapping import TOLERANCE
from rawmodel.wrapping.cleaning import Cleaner
from rawmodel.wrapping.coverage import Coverage
from rawmodel.wrapping.kinds import Keyed, Text
from rawmodel.wrapping.layout import Layout
from rawmodel.wrapping.mismatch_report import explain
from rawmodel.wrapping.original import Original
from rawmodel.wrapping.scores import Case, Scores, distance, own_score, read_score
from rawserve._core import Columns
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import Output
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import InputError
from rawserve.signature.lists import ListFeature

_CELL_BOOLEANS = frozenset({"True", "False", "TRUE", "FALSE"})
"""As pandas and spreadsheets write them."""
UNVERIFIED = "the preprocessing is unverified: a wrong row or order gives wrong answers and no error"
_KEPT_CASES = 100


@dataclass(frozen=True)
class Check:
    """The user's raw rows and own scores, with which a wrapped file must agree.

    `against` has a column's name, or the scores themselves, for each output. The key None picks the output.
    """

    rows: Any
    against: Mapping[str | None, Any]
    tolerance: float = TOLERANCE
    encoding: str = DEFAULT_ENCODING

    def __post_init__(self) -> None:
        if not self.against:
            raise SpecError("against names no scores to compare with")
        if not 0 <= self.tolerance < math.inf:
            raise SpecError(f"the tolerance is {self.tolerance}; it must be a number from 0 up")

    def run(
        self,
        model: Model,
        original: Original,
        layout: Layout,
        out: Path,
        warn: Callable[[str], None],
        sample: RowSample,
    ) -> tuple[int, list[str]]:
        """Returns the number of rows and lines about what was shown, or raises `MismatchError`. Fills `sample`."""
        against = {_position(name, model.manifest.outputs): scores for name, scores in self.against.items()}
        columns = [scores for scores in against.values() if isinstance(scores, str)]
        tally = _Tally(model, layout, self.tolerance)
        for chunk in chunks_with(self.rows, [*model.signature.positions, *columns], Dialect(self.encoding)):
            try:
                tally.add(chunk, {position: _scores(scores, chunk, tally.rows) for position, scores in against.items()})
            except InputError as error:
                if error.code == "not_a_choice":
                    error.cause += f"; if your code gives it an index, set that as {layout.spec.option('unknown_row')}"
                raise
            sample.add(clean_chunk(chunk, model.signature))
        if not tally.rows:
            raise InputError("there are no rows to check")
        for scores in against.values():
            if not isinstance(scores, str) and len(scores) != tally.rows:
                raise InputError(f"there are {len(scores):,} scores for {tally.rows:,} rows")
        if tally.differing:
            head = f"{tally.differing:,} of {tally.rows:,} rows differ from your scores by more than {self.tolerance:g}"
            report = explain(original, layout, tally.worst(), tally.matching, self.tolerance)
            raise MismatchError("\n".join([f"{head}, so {out} was not written", *report]))
        if not tally.scores_vary:
            raise ExportError(
                f"the check proves nothing, so {out} was not written: your scores for its {tally.rows:,} row(s) are "
                f"all the same, within {self.tolerance:g}, as a wrong spec's might be; check rows whose scores differ"
            )
        lines = [f"checked: all {tally.rows:,} rows match your scores; the largest difference is {tally.largest:.1e}"]
        if untried := tally.untried():
            lines.append(f"not checked, since no row has it: {untried}")
        for name, kind in layout.kinds.items():
            if kind.source or isinstance(kind, Text) or (isinstance(kind, Keyed) and kind.known and kind.known.aliases):
                continue
            if any(isinstance(value := case.values[name], str) and value in _CELL_BOOLEANS for case in tally.matching):
                warn(
                    f"feature {name!r}: it holds True or False, and JSON's true and false are read in lower case; "
                    "give it lower: true, or have clients send these as strings"
                )
        return tally.rows, lines


def _position(name: str | None, outputs: Sequence[Output]) -> int:
    names = [output.name for output in outputs]
    floats = [output.name for output in outputs if output.dtype.startswith("float")]
    if name is None and len(floats or names) > 1:
        raise SpecError(f"the model has the outputs {', '.join(names)}; say which one the scores are, as OUTPUT=COLUMN")
    if name is not None and name not in names:
        raise SpecError(f"the model has no output {name!r} to compare; {nearest(name, names)}")
    return names.index((floats or names)[0] if name is None else name)


def _scores(scores: Any, chunk: Chunk, start: int) -> list[Any]:
    if isinstance(scores, str):
        return chunk.column(scores).values()
    if len(scores) < start + len(chunk):
        raise InputError(f"has no score, since there are only {len(scores):,}", chunk.place(len(scores) - start))
    return list(scores[start : start + len(chunk)])


class _Tally:
    """Counts the rows, and keeps the worst and some that match. The memory that it takes does not grow with them."""

    def __init__(self, model: Model, layout: Layout, tolerance: float) -> None:
        self.rows = self.differing = 0
        self.largest, self.scores_vary = 0.0, False
        self._first: Scores = {}
        self.matching: list[Case] = []
        self._worst: list[tuple[float, int, Case]] = []
        self._model, self._tolerance = model, tolerance
        self._cleaner = Cleaner(model.signature.features)
        self._coverage = Coverage(layout, self._cleaner.signature)
        self._unknown, self._missing = Counter[str](), Counter[str]()

    def add(self, chunk: Chunk, scores: Mapping[int, list[Any]]) -> None:
        outputs, sent = self._model.manifest.outputs, clean_chunk(chunk, self._cleaner.signature)
        for index, answers in sorted(self._answers(chunk), key=lambda pair: pair[0]):
            try:
                theirs = {at: read_score(column[index], outputs[at], answers[at]) for at, column in scores.items()}
            except InputError as error:
                raise InputError(error.cause, chunk.place(index)) from None
            ours = {at: own_score(answers[at], score) for at, score in theirs.items()}
            apart = max(distance(ours[at], score) for at, score in theirs.items())
            self.rows, self.largest = self.rows + 1, max(self.largest, apart)
            self._note_variety(theirs)
            self.differing += apart > self._tolerance
            if self._wants(apart):
                self._keep(apart, Case(chunk.place(index), self._cleaner.row(sent, index), theirs, ours))
        self._coverage.add(sent)

    def worst(self) -> list[Case]:
        return [case for *_, case in sorted(self._worst, reverse=True)]

    def untried(self) -> str:
        optional = [
            each for each in self._model.signature.features if not (each.required or isinstance(each, ListFeature))
        ]
        tried = {each.name for each in self._model.signature.features if each.choices or self._unknown[each.name]}
        gaps = [f"an unknown {name!r}" for name in self._model.manifest.counted if name not in tried]
        gaps += [f"a missing {each.name!r}" for each in optional if not self._missing[each.name]]
        return ", ".join([*gaps, *self._coverage.untried()])

    def _note_variety(self, theirs: Scores) -> None:
        first = self._first = self._first or theirs
        self.scores_vary = self.scores_vary or any(
            score.shape != first[at].shape or distance(first[at], score) > self._tolerance
            for at, score in theirs.items()
        )

    def _wants(self, apart: float) -> bool:
        if apart <= self._tolerance:
            return len(self.matching) < _KEPT_CASES
        return len(self._worst) < _KEPT_CASES or apart > self._worst[0][0]

    def _keep(self, apart: float, case: Case) -> None:
        if apart <= self._tolerance:
            self.matching.append(case)
        else:
            push = heapq.heappush if len(self._worst) < _KEPT_CASES else heapq.heapreplace
            push(self._worst, (apart, -self.rows, case))

    def _answers(self, chunk: Chunk) -> Iterator[tuple[int, Arrays]]:
        model = self._model
        for piece, positions in cut(clean_chunk(chunk, model.signature), BatchLimits()):
            try:
                result = model.run(batch := model.signature.collate_for_session(piece))
            except ModelError as error:
                raise self._located(error, piece, [chunk.place(index) for index in positions.tolist()]) from None
            self._unknown.update(dict(zip(model.manifest.counted, result.unknown, strict=True)))
            self._missing.update(dict(zip(model.signature.positions, batch.missing, strict=True)))
            for at, index in enumerate(positions.tolist()):
                yield index, [array[at, ...] for array in result.arrays]

    def _located(self, error: ModelError, piece: Columns, places: list[str]) -> ModelError:
        for at, place in enumerate(places):
            try:
                self._model.run(self._model.signature.collate_for_session(piece.take(np.array([at]))))
            except ModelError as own:
                return ModelError(f"{place}: {own}")
        return error
