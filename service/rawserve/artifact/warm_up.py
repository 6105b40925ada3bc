"""Warm-up at load: a model must run on batches of every size, and give the answers that it was saved with."""

from typing import Any

import numpy as np

from rawserve._core import Columns
from rawserve.artifact.errors import ModelError, OutOfMemoryError, RowAxisError, about_file
from rawserve.artifact.manifest import Probe
from rawserve.artifact.model import Model
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader
from rawserve.signature.samples import Row, blank_value, clamp


def example_rows(model: Model) -> list[Row]:
    """Raw rows that fit the signature: the probe's, or one of blanks."""
    features, probe = model.signature.features, model.manifest.probe
    if not (probe and probe.rows):
        return [{each.name: blank_value(each) for each in features}]
    # Bounds and some choices are read from the graph at load, so the probe's rows may lie outside them.
    bounded, required = [each for each in features if each.bounds], [each for each in features if each.required]
    rows = [row | {each.name: clamp(each, row.get(each.name)) for each in bounded} for row in probe.rows]
    pairs = zip(features, model.stored_signature.features, strict=True)
    closed = {each.name: blank_value(each) for each, stored in pairs if each.choices and not stored.choices}
    rows = [row | closed for row in rows]
    return [row | {each.name: blank_value(each) for each in required if row.get(each.name) is None} for row in rows]


def warm_up(model: Model, largest_rows: int = 3) -> str | None:
    """Run the smallest, largest and all-empty batches, and the probe.

    A file with no manifest may fail on made-up values, since its graph may rightly accept only values that it
    knows. It is then served without `model.warm`, and this returns how it failed.
    """
    reader, examples = Reader(model.signature), example_rows(model)
    empty = {feature.name: examples[0][feature.name] for feature in model.signature.features if feature.required}
    try:
        rows = reader.read_rows(examples, place="probe")
        for count in (1,) if model.takes_one_row else sorted({1, 2, 3, largest_rows}):
            arrays = model.run(model.signature.collate_for_session(rows.take(np.arange(count) % len(rows)))).arrays
            model.warm_row_values = sum(array.size for array in arrays) // count
        for count in (1,) if model.takes_one_row else (1, 2):
            model.run(model.signature.collate_for_session(reader.read_rows([empty] * count)))
        if model.manifest.probe and model.manifest.probe.rows:
            _check_probe(model, model.manifest.probe)
    except (ModelError, InputError) as error:
        if model.has_manifest or isinstance(error, RowAxisError | OutOfMemoryError):
            raise about_file(model.path, error) from None
        return str(error)
    model.warm = True
    return None


def check_against(model: Model, reference: Model) -> None:
    """Compares two sessions of a file whose probe holds no answers, since none of its outputs is a float."""
    rows = Reader(reference.signature).read_rows(example_rows(reference))
    arrays = reference.run(reference.signature.collate_for_session(rows)).arrays
    outputs = {output.name: array.tolist() for output, array in zip(reference.manifest.outputs, arrays, strict=True)}
    _check_answers(model, Probe(rows=[], outputs=outputs), [rows], 0)


def _check_probe(model: Model, probe: Probe) -> None:
    reader = Reader(model.stored_signature)
    rows = reader.read_rows(probe.rows, place="probe")
    _check_answers(model, probe, [rows], 0)
    if model.manifest.spread_lists:
        _check_answers(model, probe, [reader.read_rows([{}, {}], probe.rows[0], "probe"), rows], 2)


def _check_answers(model: Model, probe: Probe, parts: list[Columns], copies: int) -> None:
    """The batch holds that many copies of the probe's first row, and then all of its rows."""
    arrays = model.run(model.signature.collate_for_session(*parts)).arrays
    for output, array in zip(model.manifest.outputs, arrays, strict=True):
        expected = probe.outputs.get(output.name)
        if expected is not None and not _matches(array, expected[:1] * copies + expected, probe):
            raise ModelError(
                f"output {output.name!r} does not reproduce the manifest's probe answers on the "
                f"{model.device.provider}; the file was changed after its export, or this device computes it wrongly"
            )


def _matches(array: Any, expected: list[Any], probe: Probe) -> bool:
    if array.dtype.kind != "f":
        return bool(array.tolist() == expected)
    try:
        wanted = np.array(expected, np.float64)
    except (ValueError, TypeError, OverflowError):
        return False
    return wanted.shape == array.shape and np.allclose(array, wanted, probe.rtol, probe.atol)
