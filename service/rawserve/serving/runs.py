"""Running one batch so that a request which the model cannot take fails alone."""

from time import monotonic
from typing import NamedTuple

from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays, find_non_finite
from rawserve.serving.jobs import Part
from rawserve.signature.batch import Batch


class Run(NamedTuple):
    """One call of the model. `answers` has an entry for each part; `batch` is None if the call failed."""

    parts: list[Part]
    answers: list[Arrays | Exception]
    batch: Batch | None
    unknown: list[int]
    collate_s: float
    infer_s: float


def failed_run(parts: list[Part], error: Exception) -> Run:
    return Run(parts, [error] * len(parts), None, [], 0.0, 0.0)


def run_isolated(model: Model, parts: list[Part]) -> list[Run]:
    """If the batch fails, run its halves, and so on: one guilty request among n costs about 2 log2(n) retries."""
    try:
        return [_run(model, parts)]
    except ModelError as error:
        if len(parts) == 1:
            return [failed_run(parts, error)]
    middle = len(parts) // 2
    return run_isolated(model, parts[:middle]) + run_isolated(model, parts[middle:])


def _run(model: Model, parts: list[Part]) -> Run:
    started = monotonic()
    rows = []
    for job, start, stop, _ in parts:
        rows += job.rows[start:stop]
    batch = model.signature.collate(rows)
    collated = monotonic()
    arrays, unknown = model.run(batch)
    ran = monotonic()
    outputs = model.manifest.outputs
    all_finite = find_non_finite(outputs, arrays) is None
    answers: list[Arrays | Exception] = []
    first = 0
    for _, start, stop, _ in parts:
        last = first + stop - start
        own = [array[first:last] for array in arrays]
        answers.append(own if all_finite else find_non_finite(outputs, own, start) or own)
        first = last
    return Run(parts, answers, batch, unknown, collated - started, ran - collated)
