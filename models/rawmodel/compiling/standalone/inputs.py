"""What a program feeds a standalone file for each feature, and which features cannot have such an input."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec

from rawmodel.errors import SpecError
from rawmodel.features.signature import name_tensors
from rawserve.signature.batch import Signature
from rawserve.signature.elements import INT64_MIN
from rawserve.signature.errors import InputError
from rawserve.signature.features import Category, Feature, Id, Scalar
from rawserve.signature.lists import CategoryList, ListFeature, Text
from rawserve.signature.reader import Reader

Keys = Mapping[str, Sequence[str]]
"""By feature, the strings that the model knows."""
_HASH = "murmur3_32"
_IN_THE_GRAPH = {
    "tidy": False, "lower": False, "hashing": None, "choices": msgspec.UNSET, "bounds": msgspec.UNSET,
    "column": False, "max_length": None, "overflow": "refuse",
}  # fmt: skip


def check_features(features: Iterable[Feature]) -> None:
    """Raises `SpecError` with every step for which stock ONNX Runtime has no operator."""
    if steps := [f"feature {each.name!r}: {step}" for each in features for step in _impossible_steps(each)]:
        raise SpecError("\n  ".join(["stock ONNX Runtime cannot do these steps, so no file was written:", *steps]))


def _impossible_steps(feature: Feature) -> Iterator[str]:
    if feature.hashing and feature.hashing.function != _HASH:
        yield f"the hash {feature.hashing.function}; train with {_HASH}, or with a vocabulary"
    is_cleaned = feature.dtype == "string" and (feature.tidy or feature.lower or feature.missing_values)
    if is_cleaned and not isinstance(feature, Category | CategoryList | Text):
        yield f"the cleaning of a {feature.kind} of strings; make categories of it"


def fed_features(features: Sequence[Feature], keys: Keys, taken: Iterable[str]) -> list[Feature]:
    """The same features with no step of their own, so that collating rows for them gives the file's inputs.

    `taken` are the names that no input may have.
    """
    return list(name_tensors((_fed(each, keys.get(each.name, ())) for each in features), taken))


def _fed(feature: Feature, keys: Sequence[str]) -> Feature:
    if isinstance(feature, Text):
        return Category(name=feature.name, tensor=feature.name, required=feature.required)
    fields: dict[str, Any] = {name: value for name, value in _IN_THE_GRAPH.items() if hasattr(feature, name)}
    if feature.dtype == "string":
        fields["missing_values"] = ()
    elif isinstance(feature, Scalar):  # No number spells a marker such as NA, so a program must feed a gap for it.
        fields["missing_values"] = tuple(set(feature.missing_values) - set(number_markers(feature)))
    if isinstance(feature, Id | Category):
        fields["missing"] = _missing_key(feature, keys)
    return msgspec.structs.replace(feature, **fields)


def _missing_key(feature: Id | Category, keys: Sequence[str]) -> str | int:
    """It must outlast a new training, which the manifest's `missing`, a key that one vocabulary lacks, does not."""
    if isinstance(feature, Id):
        return INT64_MIN if feature.dtype == "int64" else feature.missing
    return next(key for depth in count(1) if (key := f"{'<' * depth}missing{'>' * depth}") not in keys)


def number_markers(feature: Scalar) -> dict[str, Any]:
    """Those of its `missing_values` that are numbers of its type, with the number that each spells."""
    bare, found = msgspec.structs.replace(feature, missing_values=(), required=True), {}
    bare = msgspec.structs.replace(bare, hashing=None, choices=msgspec.UNSET, bounds=msgspec.UNSET)
    for marker in feature.missing_values:
        with suppress(InputError):
            found[marker] = _collated(bare, marker)
    return found


def _collated(feature: Scalar, value: Any) -> Any:
    signature = Signature([feature])
    return signature.collate(Reader(signature).read_rows([{feature.name: value}])).tensors[feature.tensor].item()


def for_files(features: Sequence[Feature], fed: Sequence[Feature]) -> list[Feature]:
    """The fed features for reading a data file, where a marker may stand for a whole list."""
    return [
        msgspec.structs.replace(own, missing_values=each.missing_values) if isinstance(own, ListFeature) else own
        for each, own in zip(features, fed, strict=True)
    ]
