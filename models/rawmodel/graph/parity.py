"""Checks a saved file against the PyTorch model that it came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rawmodel.errors import ExportError
from rawmodel.features.spec import Features
from rawmodel.features.vocabulary import Vocabulary
from rawmodel.graph.samples import VARIED, complete, row_maker
from rawmodel.graph.ties import TieDetector
from rawmodel.graph.tracer import FeaturesOnly, run_model
from rawserve._core import Columns
from rawserve.artifact.manifest import Probe
from rawserve.artifact.model import Model
from rawserve.signature.errors import InputError
from rawserve.signature.samples import KnownValues, RowMaker
from rawserve.signature.spreads import linked_lists

Answers = dict[str, NDArray[Any]]

_RTOL, _ATOL = 1e-3, 1e-4
_LONG_LENGTH = 50
_BATCH_ROWS = 257
_ROWS_RUN_ALONE = 8
_CONTEXT_ROWS, _CONTEXT_LENGTH = 4, 9
_ROUNDED_SHARE = 0.02
"""A value next to a threshold may fall on its other side, so this share of a batch's integer outputs may differ."""
_MIXED_ROWS = (
    "a row's answer changes with the other rows in its batch: {difference}; the service batches requests together, "
    "so look for a mean, a softmax or a normalisation over axis 0"
)
_READ_PADDING = (
    "a row's answer changes with its padding, which follows the longest row in its batch: {difference}; apply the "
    "sequence's `mask` in every mean, maximum and softmax, run a GRU or an LSTM through `rawmodel.recur`, and pad "
    "to a fixed `length` to return a value for each position"
)


class Parity:
    """Runs the same rows through a module and its saved file, and raises `ExportError` if they differ.

    `decoded` names the outputs that are a vocabulary's indices in PyTorch, and its strings in the file.

    One file is checked with and without its kernels, so PyTorch's answers for made-up rows are kept.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        features: Features,
        known: KnownValues,
        class_outputs: Mapping[str, Sequence[str]],
        decoded: Mapping[str, Vocabulary] | None = None,
    ) -> None:
        self._module, self._features, self._class_outputs = module, features, class_outputs
        self._decoded = decoded or {}
        self._read = features.spec.reader().read_rows
        self._known = known
        self._kept: dict[bytes, tuple[Answers, NDArray[np.bool_]]] = {}

    def check(self, saved: Model, examples: Columns) -> None:
        maker = row_maker(self._features, self._known, saved.signature.features)
        varied, (long_raw,) = self._read(maker.rows(_BATCH_ROWS, VARIED)), maker.rows(1, complete(_LONG_LENGTH))
        long, unpadded = self._read([long_raw]), self._read([_without_padded_lists(saved, long_raw)])
        empty = self._read([{}])
        batches = [(f"{count} made-up row(s)", _part(varied, 0, count)) for count in (_BATCH_ROWS, 3, 1)]
        batches += [("rows with no values", self._read([{}] * 3)), ("one row with no values", empty)]
        batches += [("a long row", long)]
        for what, rows in batches:
            _check_answers(what, _from_file(saved, rows), *self._kept_from_pytorch(rows))
        for start in range(0, len(examples), _BATCH_ROWS):
            rows = _part(examples, start, _BATCH_ROWS)
            _check_answers(f"the examples from row {start}", _from_file(saved, rows), *self._from_pytorch(rows))
        alone = [*_first_rows(varied), empty, self._read(maker.rows(1, complete(1))), *_first_rows(examples)]
        self._check_neighbour(saved, alone, unpadded, _MIXED_ROWS)
        if long.dump() != unpadded.dump():
            self._check_neighbour(saved, alone, long, _READ_PADDING)
        self._check_context(saved, maker)

    def _check_context(self, saved: Model, maker: RowMaker) -> None:
        """Lists that a context holds are pooled once. The rows must answer as if each had been sent them."""
        spread = saved.manifest.spread_lists
        groups = [{each.name for each in group} for group in linked_lists(saved.signature.features)]
        groups = [group for group in groups if group & spread]
        if not groups:
            return
        requests = []
        for shared in (set().union(*groups), set(), set().union(*groups[::2])):
            (whole,), raws = maker.rows(1, complete(_CONTEXT_LENGTH)), maker.rows(_CONTEXT_ROWS, VARIED)
            own = [{name: value for name, value in raw.items() if name not in shared} for raw in raws]
            requests.append(self._read(own, {name: whole[name] for name in shared}))
        repeated = self._features.signature.join(requests)
        if difference := _difference(_from_file(saved, *requests), *self._from_pytorch(repeated)):
            raise ExportError(f"the file does not match PyTorch on rows that share a context: {difference}")

    def _check_neighbour(self, saved: Model, rows: Sequence[Columns], neighbour: Columns, message: str) -> None:
        for row in rows:
            alone, (_, tied) = _from_file(saved, row), self._kept_from_pytorch(row)
            for place, pair in enumerate(([row, neighbour], [neighbour, row])):
                beside = {name: array[place : place + 1] for name, array in _from_file(saved, *pair).items()}
                if difference := _difference(beside, alone, tied):
                    raise ExportError(message.format(difference=difference))

    def probe(self, saved: Model) -> Probe:
        """Only finite float outputs are stored: JSON has no NaN, and another device may break a tie another way."""
        maker = row_maker(self._features, self._known, saved.signature.features)
        raws = [*maker.rows(2, complete(3)), *maker.rows(3, VARIED), {}]
        answers = {name: each for name, each in _from_file(saved, self._read(raws)).items() if each.dtype.kind == "f"}
        finite = np.ones(len(raws), bool)
        for name, array in answers.items():
            finite &= np.isfinite(array).reshape(len(raws), -1).all(1)
            if not finite.any():
                raise ExportError(f"output {name!r} is NaN or infinite for every row tried; did training diverge?")
        rows = [raw for raw, keep in zip(raws, finite, strict=True) if keep]
        # Once more, as the service will run them: an output's free size may follow the batch.
        final = _from_file(saved, self._read(rows))
        atol = max((_tolerance(final[name]) for name in answers), default=_ATOL)
        return Probe(rows=rows, outputs={name: final[name].tolist() for name in answers}, rtol=_RTOL, atol=atol)

    def _kept_from_pytorch(self, rows: Columns) -> tuple[Answers, NDArray[np.bool_]]:
        if (key := rows.dump()) not in self._kept:
            self._kept[key] = self._from_pytorch(rows)
        return self._kept[key]

    def _from_pytorch(self, rows: Columns) -> tuple[Answers, NDArray[np.bool_]]:
        """The answers as the file spells them, and the rows in which a ranking met a tie."""
        batch = self._features.collate_clean(rows)
        try:
            with TieDetector(len(rows)) as ties:
                outputs = run_model(self._module, FeaturesOnly({name: batch[name] for name in batch}))
        except (RuntimeError, IndexError, InputError) as error:
            raise ExportError(f"the model fails in PyTorch on a batch of {len(rows)} row(s): {error}") from error
        answers = {name: output.detach().numpy() for name, output in outputs.items()}
        for name, classes in self._class_outputs.items():
            answers[name] = np.array(classes, object)[answers[name]]
        for name, vocabulary in self._decoded.items():
            size = max(len(vocabulary), answers[name].max(initial=0)) + 1
            answers[name] = vocabulary.keys_by_index(size)[answers[name]]
        return answers, ties.rows.numpy()


def _from_file(saved: Model, *parts: Columns) -> Answers:
    arrays = saved.run(saved.signature.collate_for_session(*parts)).arrays
    return {output.name: array for output, array in zip(saved.manifest.outputs, arrays, strict=True)}


def _check_answers(what: str, got: Answers, wanted: Answers, tied: NDArray[np.bool_]) -> None:
    if difference := _difference(got, wanted, tied):
        raise ExportError(
            f"the file does not match PyTorch on {what}: {difference}; look for randomness outside training "
            "mode, or Python that depends on a batch's size or values"
        )


def _without_padded_lists(saved: Model, row: dict[str, Any]) -> dict[str, Any]:
    """The row without the lists that would lengthen its neighbours' padding."""
    groups = linked_lists(saved.signature.features)
    padded = {each.name for group in groups if any(one.padded for one in group) for each in group}
    return {name: value for name, value in row.items() if name not in padded}


def _part(rows: Columns, start: int, count: int) -> Columns:
    return rows.take(np.arange(start, min(start + count, len(rows))))


def _first_rows(rows: Columns) -> list[Columns]:
    return [_part(rows, start, 1) for start in range(min(len(rows), _ROWS_RUN_ALONE))]


def _tolerance(array: NDArray[Any]) -> float:
    """Rounding follows the size of what was summed, which a value near zero does not show."""
    return _ATOL * float(np.abs(array[np.isfinite(array)]).max(initial=1.0))


def _difference(got: Answers, wanted: Answers, tied: NDArray[np.bool_]) -> str | None:
    """In a `tied` row either order is right, so only its floats are compared."""
    for name, array in got.items():
        expected = wanted[name]
        if array.shape != expected.shape:
            return f"output {name!r} has shape {list(array.shape)} in place of {list(expected.shape)}"
        if array.dtype.kind == "f":
            wrong, allowed = ~np.isclose(array, expected, _RTOL, _tolerance(expected), equal_nan=True), 0
        else:
            wrong, allowed = array != expected, int(_ROUNDED_SHARE * array.size)
            wrong[tied] = False
        if np.count_nonzero(wrong) > allowed:
            return f"output {name!r} is {array[wrong][0]} in place of {expected[wrong][0]}"
    return None
