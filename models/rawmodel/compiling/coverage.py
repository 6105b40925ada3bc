"""How much of a catalogue the model knows. Once it is compiled, no metric counts its items' values."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from rawmodel.compiling.items import Items
from rawmodel.gaps import count_gaps, describe_lack
from rawmodel.scoring.unknowns import UnknownValues
from rawserve._core import Columns
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import example_rows
from rawserve.signature.batch import Batch
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import InputError, show
from rawserve.signature.reader import Reader

_SAMPLED_ITEMS = 4096


def doubts_about(items: Items, source: Model) -> list[str]:
    """The warnings of `rawmodel predict`. Raises for a feature that no item has, as after a failed join."""
    return [*_gaps(items, source), *_unknown_values(items, source)]


def _gaps(items: Items, source: Model) -> Iterator[str]:
    _, *chunks = (count_gaps(items.signature, items.signature.collate(chunk)) for chunk in items.chunks())
    for name, missing in zip(items.signature.positions, np.sum(chunks, axis=0).tolist(), strict=True):
        usual = source.manifest.training_missing_rates.get(name)
        if missing == len(items) > 1 and usual != 1:
            raise InputError(f"{show(name)} is empty in every row; fill it, or leave its column out", "the catalogue")
        if lack := describe_lack(missing, len(items), usual):
            yield f"{show(name)} {lack}"


def _unknown_values(items: Items, source: Model) -> Iterator[str]:
    unknowns, example = UnknownValues(source), Reader(source.signature).read_rows(example_rows(source)[:1])
    is_own = [name in items.signature.positions for name in source.manifest.counted]
    for piece in cut(items.take(items.keys[:: -(-len(items) // _SAMPLED_ITEMS)]), source.batch_limits(BatchLimits())):
        with suppress(ModelError, InputError):  # The example may not suit an item.
            batch = _whole_rows(items, piece.columns, source, example)
            unknowns.add(batch, [count * own for count, own in zip(source.run(batch).unknown, is_own, strict=True)])
    return unknowns.warnings()


def _whole_rows(items: Items, columns: Columns, source: Model, example: Columns) -> Batch:
    """These items, each with the example's other features."""
    own, batch = items.signature.collate(columns), source.signature.collate(example.take(np.zeros(len(columns), int)))
    batch.tensors.update(own.tensors)
    for name, at in items.signature.positions.items():
        position = source.signature.positions[name]
        batch.present[position], batch.missing[position] = own.present[at], own.missing[at]
    return batch
