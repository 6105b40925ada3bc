"""Whether a new version of a model would break the clients of an old one."""

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from rawserve.artifact.manifest import Manifest, Output
from rawserve.artifact.parameters import rankable
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Feature, Vector
from rawserve.signature.lists import ListFeature, VectorList, is_sent_as_list, vector_shape
from rawserve.signature.reader import Reader

_EDGES = [edge for bits in (7, 8, 15, 16, 31, 32, 63, 64) for edge in (2**bits - 1, -(2 ** (bits - 1)))]
_VALUES = ("a", 0.5, 1, -1, 2, *_EDGES, 1e5, 1e38, 1e300, "12", True, "2025-03-04T09:30:00Z")
"""For any two element types of which one takes more, one of these tells them apart."""


class Change(NamedTuple):
    """One way in which a new version breaks clients. `name` is a feature's, or `outputs.NAME`."""

    name: str
    cause: str

    def __str__(self) -> str:
        return f"{show(self.name)} {self.cause}"


def breaking_changes(old: Manifest, new: Manifest) -> list[Change]:
    """Each feature for which `new` refuses what `old` took, and each output that a client would no longer find."""
    before, after = ({each.name: each for each in manifest.features} for manifest in (old, new))
    taken = {*after, *new.ignored}
    changes = [Change(name, "is gone") for name in (*before, *old.ignored) if name not in taken]
    for name, feature in after.items():
        if name not in before:
            cause = "is new, and required" if feature.required else _new_weights(None, feature, before)
        else:
            cause = _new_weights(before[name], feature, before) or _narrowing(before[name], feature)
        if cause:
            changes.append(Change(name, cause))
    return changes + list(_output_changes(old.outputs, new.outputs))


def _new_weights(old: Feature | None, new: Feature, before: Container[str]) -> str | None:
    """A list and its weights must be as long, which a client that sends either need not have seen to."""
    if not isinstance(new, ListFeature) or new.weights is None or (old is None and new.weights not in before):
        return None
    is_known = isinstance(old, ListFeature) and old.weights == new.weights
    return None if is_known else f"must now be as long as {show(new.weights)}"


def _narrowing(old: Feature, new: Feature) -> str | None:
    if old == new:
        return None
    if new.required and not old.required:
        return "is now required"
    if _layout(old) != _layout(new):
        return f"was {_layout(old)}, and is now {_layout(new)}"
    if (most := _most_values(new)) is not None and (_most_values(old) or most + 1) > most:
        return f"now takes {most} values at most"
    readers = _reader(old), _reader(new)
    for value in _samples(old):
        if _takes(readers[0], old.name, value) and not _takes(readers[1], old.name, value):
            while isinstance(value, list):
                value = value[0]
            return f"was {old.kind} ({old.dtype}), and as {new.kind} ({new.dtype}) it refuses {show(value)}"
    return None


def _layout(feature: Feature) -> str:
    shape = list(vector_shape(feature))
    if is_sent_as_list(feature):
        return f"a list of vectors of shape {shape}" if shape else "a list"
    return f"one value of shape {shape}" if shape else "one value"


def _most_values(feature: Feature) -> int | None:
    return feature.max_length if isinstance(feature, ListFeature) and feature.overflow == "refuse" else None


def _reader(feature: Feature) -> Reader:
    """For this feature alone, with vectors of one value."""
    if isinstance(feature, Vector | VectorList) and feature.shape:
        feature = replace(feature, shape=(1,))
    return Reader(Signature([replace(feature, weights=None) if isinstance(feature, ListFeature) else feature]))


def _samples(feature: Feature) -> Iterator[Any]:
    """The core has the rules for values, so the two features are asked, not compared."""
    for value in _VALUES:
        item = [value] if vector_shape(feature) else value
        yield [item] if is_sent_as_list(feature) else item
    yield from feature.missing_values
    if isinstance(feature, Vector | ListFeature) and feature.separator:
        yield "1" if vector_shape(feature) else f"1{feature.separator}2"


def _takes(reader: Reader, name: str, value: object) -> bool:
    try:
        reader.read_rows([{name: value}])
    except InputError:
        return False
    return True


def _output_changes(old: tuple[Output, ...], new: tuple[Output, ...]) -> Iterator[Change]:
    after = {output.name: output for output in new}
    for output in old:
        name, found = f"outputs.{output.name}", after.get(output.name)
        if found is None:
            yield Change(name, "is gone")
        elif _form(output) != _form(found):
            yield Change(name, f"was {_form(output)}, and is now {_form(found)}")
        elif len(old) == 1 < len(new):
            yield Change(name, "is no longer the only one, so each prediction becomes an object")
        elif rankable(old) == [output.name] != rankable(new):
            yield Change(name, "is no longer the only one to rank by, so top_k needs rank_by")


def _form(output: Output) -> str:
    values = {"string": "strings", "bool": "booleans"}.get(output.dtype, "numbers")
    return f"{values} of shape {['B', *output.shape]}".replace("'", "") + " by class" * bool(output.classes)
