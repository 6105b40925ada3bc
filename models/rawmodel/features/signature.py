"""The signature that a spec's kinds give: the features that clients send, and their tensors' names."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count
from typing import TypeVar

from msgspec.structs import replace

from rawmodel.features.kinds import AnyKind
from rawmodel.features.vocabulary import Vocabulary
from rawserve.artifact.manifest import UNKNOWN_COUNTS
from rawserve.signature.batch import Signature
from rawserve.signature.features import Feature

AnyOf = TypeVar("AnyOf", bound=Feature)


def make_signature(kinds: Mapping[str, AnyKind], vocabularies: Mapping[str, Vocabulary]) -> Signature:
    return Signature(name_tensors(kind.fitted_feature(name, vocabularies.get(name)) for name, kind in kinds.items()))


def name_tensors(features: Iterable[AnyOf], taken: Iterable[str] = ()) -> Iterator[AnyOf]:
    """A tensor takes its feature's name, unless an earlier tensor has it (a list `x` beside an id `x__values`)."""
    used = {UNKNOWN_COUNTS, *taken}
    for feature in features:
        candidates = (replace(feature, tensor=tensor) for tensor in spellings(feature.name))
        yield (named := next(each for each in candidates if used.isdisjoint(each.tensor_shapes)))
        used.update(named.tensor_shapes)


def spellings(name: str) -> Iterable[str]:
    """The names to try for a tensor, without end."""
    return chain([name], (f"{name}_{number}" for number in count(2)))
