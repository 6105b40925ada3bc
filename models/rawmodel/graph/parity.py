"""Checks a saved file against the PyTorch model that it came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rawmodel.errors import ExportError
from rawmodel.features import Features
from rawmodel.graph.samples import Raw, Samples
from rawmodel.graph.tracer import run_model
from rawserve.artifact.manifest import Probe
from rawserve.artifact.model import Model
from rawserve.signature.batch import Row

Answers = dict[str, NDArray[Any]]

_RTOL, _ATOL = 1e-3, 1e-4
_LONG_LENGTH = 50
_BATCH_ROWS = 257
_ROWS_RUN_ALONE = 8
_TIED_SHARE = 0.02
"""An argmax or a top-k may break a near tie another way, so this share of a batch's integer outputs may differ."""


class Parity:
    def __init__(
        self, module: torch.nn.Module, features: Features, saved: Model, class_outputs: Mapping[str, Sequence[str]]
    ) -> None:
        self._module, self._features, self._saved, self._class_outputs = module, features, saved, class_outputs
        self._read = features.spec.reader().read_rows

    def check(self, examples: Sequence[Row]) -> None:
        samples = Samples(self._features)
        varied, long = self._read(samples.varied_rows(_BATCH_ROWS)), self._read(samples.rows(1, _LONG_LENGTH))
        empty = self._read([{}] * 3)
        batches = [(f"{count} made-up row(s)", varied[:count]) for count in (_BATCH_ROWS, 3, 1)]
        batches += [("rows with no values", empty), ("one row with no values", empty[:1]), ("a long row", long)]
        for start in range(0, len(examples), _BATCH_ROWS):
            batches.append((f"the examples from row {start}", list(examples[start : start + _BATCH_ROWS])))
        for what, rows in batches:
            if difference := _difference(self._from_file(rows), self._from_pytorch(rows)):
                raise ExportError(
                    f"the file does not match PyTorch on {what}: {difference}; look for randomness outside training "
                    "mode, or Python that depends on a batch's size or values"
                )
        rows = [*varied[:_ROWS_RUN_ALONE], empty[0], *examples[:_ROWS_RUN_ALONE]]
        alone = _first_rows([self._from_file([row]) for row in rows])
        if difference := _difference(_first_rows([self._from_file([row, *long]) for row in rows]), alone):
            raise ExportError(
                f"a row's answer changes with the other rows in its batch: {difference}; the service batches "
                "requests together, so look for a mean, a softmax or a normalisation over axis 0"
            )

    def probe(self) -> Probe:
        """Only finite float outputs are stored: JSON has no NaN, and another device may break a tie another way."""
        samples = Samples(self._features)
        raws: list[Raw] = [*samples.rows(2, 3), *samples.varied_rows(3), {}]
        answers = {name: each for name, each in self._from_file(self._read(raws)).items() if each.dtype.kind == "f"}
        finite = np.ones(len(raws), bool)
        for name, array in answers.items():
            finite &= np.isfinite(array).reshape(len(raws), -1).all(1)
            if not finite.any():
                raise ExportError(f"output {name!r} is NaN or infinite for every row tried; did training diverge?")
        rows = [raw for raw, keep in zip(raws, finite, strict=True) if keep]
        # Once more, as the service will run them: an output's free size may follow the batch.
        final = self._from_file(self._read(rows))
        atol = max((_tolerance(final[name]) for name in answers), default=_ATOL)
        return Probe(rows=rows, outputs={name: final[name].tolist() for name in answers}, rtol=_RTOL, atol=atol)

    def _from_file(self, rows: Sequence[Row]) -> Answers:
        arrays = self._saved.run(self._saved.signature.collate(rows)).arrays
        return {output.name: array for output, array in zip(self._saved.manifest.outputs, arrays, strict=True)}

    def _from_pytorch(self, rows: Sequence[Row]) -> Answers:
        batch = self._features.collate_clean(rows)
        try:
            outputs = run_model(self._module, {name: batch[name] for name in batch})
        except (RuntimeError, IndexError) as error:
            raise ExportError(f"the model fails in PyTorch on a batch of {len(rows)} row(s): {error}") from error
        answers = {name: output.detach().numpy() for name, output in outputs.items()}
        for name, classes in self._class_outputs.items():
            answers[name] = np.array(classes, object)[answers[name]]
        return answers


def _first_rows(batches: Sequence[Answers]) -> Answers:
    return {name: np.concatenate([answers[name][0:1].ravel() for answers in batches]) for name in batches[0]}


def _tolerance(array: NDArray[Any]) -> float:
    """Rounding follows the size of what was summed, which a value near zero does not show."""
    return _ATOL * float(np.abs(array[np.isfinite(array)]).max(initial=1.0))


def _difference(got: Answers, wanted: Answers) -> str | None:
    for name, array in got.items():
        expected = wanted[name]
        if array.shape != expected.shape:
            return f"output {name!r} has shape {list(array.shape)} in place of {list(expected.shape)}"
        if array.dtype.kind == "f":
            wrong, allowed = ~np.isclose(array, expected, _RTOL, _tolerance(expected), equal_nan=True), 0
        else:
            wrong, allowed = array != expected, int(_TIED_SHARE * array.size)
        if np.count_nonzero(wrong) > allowed:
            return f"output {name!r} is {array[wrong][0]} in place of {expected[wrong][0]}"
    return None
