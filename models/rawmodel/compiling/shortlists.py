"""Requests like those that rank or retrieve, made from the user's rows: one context, and many candidates."""

from collections.abc import Iterator, Sequence
from itertools import cycle

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawserve._core import Columns
from rawserve.artifact.model import Model
from rawserve.signature.batch import Batch
from rawserve.signature.cutting import BatchLimits
from rawserve.signature.features import Tensors

_REQUESTS, _CANDIDATES = 20, 100
_ENOUGH_PAIRS = 50_000


def shortlists(model: Model, parts: Sequence[Columns]) -> Iterator[Batch]:
    """Each has one row's context, other rows' other features, and keys from the whole catalogue, which no log has."""
    context, signature, random = model.manifest.context, model.signature, np.random.default_rng(0)
    if not (context or model.keys):
        return
    shared = [each for each in signature.features if context and each.name in context.features]
    rows, count = signature.join(parts), min(_CANDIDATES, model.batch_limits(BatchLimits()).max_rows)
    for first in random.choice(len(rows), _REQUESTS):
        batch = signature.collate(rows.take(random.choice(len(rows), count)))
        repeated = signature.collate(rows.take(np.full(count, first))).tensors
        tensors = {name: repeated[name] for each in shared for name in each.tensor_shapes}
        if model.keys:
            tensors[model.keys.feature.tensor] = random.choice(model.keys.tensor, count)
        yield msgspec.structs.replace(batch, tensors=batch.tensors | tensors)


def with_every_key(batches: Sequence[Tensors], name: str, keys: NDArray[np.generic]) -> Iterator[Tensors]:
    """The batches in turn, with the next keys as their tensor of this name, until each key has had a row.

    A small catalogue's keys have several, since what an item does to a layer also depends on the context.
    """
    repeats, start = min(-(-_ENOUGH_PAIRS // len(keys)), _REQUESTS), 0
    keys = keys.repeat(repeats)
    for tensors in cycle(batches):
        if start >= len(keys):
            return
        yield tensors | {name: np.resize(keys[start : (start := start + len(tensors[name]))], len(tensors[name]))}
