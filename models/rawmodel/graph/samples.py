"""The values of fitted features that go into made-up rows, for tracing, checking and the probe.

They come from the vocabularies and statistics, so no training row is ever kept.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rawmodel.features.kinds import IdKind, Keyed, Number, NumberList
from rawmodel.features.spec import Features
from rawserve.signature.features import Feature
from rawserve.signature.samples import KnownValues, RowMaker, RowStyle

_SIGNED = (-2.0, 2.0)
_DRAWS, _CODE_SHARE = 512, 0.9

VARIED = RowStyle(lengths=(0, 12), known=0.9, missing=0.1, floats=_SIGNED)
"""With missing features, unknown values, and lists of any short length."""


def complete(length: int) -> RowStyle:
    """Every feature is present with known values, and every list has this length, or its `max_length`."""
    return RowStyle(lengths=(length, length), floats=_SIGNED)


def known_values(features: Features) -> KnownValues:
    random = np.random.default_rng(0)
    return {name: [_typical_values(features, name, random)] for name in features.spec.resolved}


def row_maker(features: Features, known: KnownValues, served: Sequence[Feature] | None = None) -> RowMaker:
    """`served` is the file's signature, where its limits are tighter."""
    kinds = features.spec.resolved
    numbers = [name for name, kind in kinds.items() if isinstance(kind, Number | NumberList)]
    unknown = {  # Random ids are needed to reach all of the `unknown_buckets`.
        name: vocabulary.absent_key()
        for name, vocabulary in features.vocabularies.items()
        if isinstance(kind := kinds[name], Keyed) and not (isinstance(kind, IdKind) and kind.unknown_buckets)
    }
    return RowMaker(served or features.signature.features, known, unknown=unknown, closed=numbers)


def _typical_values(features: Features, name: str, random: np.random.Generator) -> list[Any]:
    kind, values = features.spec.kinds[name], []
    if isinstance(kind, NumberList):  # Positive, since they may be weights.
        values = random.uniform(0.1, 3, _DRAWS).round(2).tolist()
    elif (vocabulary := features.vocabularies.get(name)) and isinstance(kind, Keyed | Number):
        # Log-uniform, so that common keys are the likeliest and the far end of a table is still reached.
        places = np.minimum((len(vocabulary) + 1) ** random.random(_DRAWS), len(vocabulary)).astype(int) - 1
        keys = vocabulary.keys[places]
        values = (keys.view(np.uint64) if vocabulary.unsigned else keys).tolist()
    if name not in features.statistics:
        return values
    centre, scale, _ = features.statistics[name]
    logs = random.normal(centre, scale, _DRAWS)
    numbers = [float(f"{each:.6g}") for each in np.sign(logs) * np.expm1(np.minimum(abs(logs), 88))]
    return [values[at] if values and random.random() < _CODE_SHARE else each for at, each in enumerate(numbers)]
