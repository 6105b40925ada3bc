"""The signature that a spec's kinds give: the features that clients send, and their tensors' names."""

from collections.abc import Iterable, Mapping
from itertools import chain, count

from rawmodel.features.kinds import AnyKind
from rawmodel.features.vocabulary import Vocabulary
from rawserve.artifact.manifest import UNKNOWN_COUNTS
from rawserve.signature.batch import Signature


def make_signature(kinds: Mapping[str, AnyKind], vocabularies: Mapping[str, Vocabulary]) -> Signature:
    """A tensor takes its feature's name, unless an earlier tensor has it (a list `x` beside an id `x__values`)."""
    taken, features = {UNKNOWN_COUNTS}, []
    for name, kind in kinds.items():
        candidates = (kind.feature(name, tensor, vocabularies.get(name)) for tensor in spellings(name))
        features.append(next(each for each in candidates if taken.isdisjoint(each.tensor_shapes)))
        taken.update(features[-1].tensor_shapes)
    return Signature(features)


def spellings(name: str) -> Iterable[str]:
    """The names to try for a tensor, without end."""
    return chain([name], (f"{name}_{number}" for number in count(2)))
