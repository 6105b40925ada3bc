"""What a run that goes on from a checkpoint refuses, and what it says of rows that are unlike the earlier ones."""

from collections.abc import Iterator

import numpy as np

from rawmodel.features.profiling.dataset import DatasetProfile
from rawmodel.features.spec import Features
from rawmodel.features.tallies import signed_log
from rawmodel.training.checkpoint import Checkpoint
from rawserve._core import Columns
from rawserve.signature.errors import InputError, show

_NOTABLY_NEW, _NOTABLE_SHIFT, _LEAST_VALUES = 0.99, 2.5, 20


def column_warnings(checkpoint: Checkpoint, dataset: DatasetProfile) -> Iterator[str]:
    """Sampled rows without their weights would teach the model rates that are several times too high."""
    data, weight = dataset.data, checkpoint.weight
    if weight and not data.weight:
        if weight in dataset.columns:
            raise InputError(f"the checkpoint weighed its rows by {show(weight)}; give --weight again", data.name)
        yield f"the checkpoint weighed its rows by {show(weight)}, and these rows count once each"
    known = {*checkpoint.ignored, *data.named}
    if new := [show(name) for name in dataset.columns if name not in known and data.may_be_feature(name)]:
        yield f"the checkpoint lacks {', '.join(new)}; to learn from a new column, train without --init"


def drift_notes(learnt: Features, rows: Columns) -> Iterator[str]:
    for name, (unknown, present) in learnt.count_unknown(rows).items():
        if present >= _LEAST_VALUES and unknown >= _NOTABLY_NEW * present:
            yield f"{unknown / present:.0%} of the values of {show(name)} are new; has their spelling changed?"
    for name, (centre, scale, _) in learnt.statistics.items():
        if name in learnt.vocabularies:  # Codes have no unit.
            continue
        logs = signed_log(rows.present(learnt.signature.positions[name]).astype(np.float64))
        if len(logs) >= _LEAST_VALUES and abs(np.median(logs) - centre) > _NOTABLE_SHIFT * scale:
            yield f"{show(name)} is far from its values in the first run; has its unit changed?"
