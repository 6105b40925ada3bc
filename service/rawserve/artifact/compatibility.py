"""Whether a new version of a model would break the clients of an old one."""

from collections.abc import Container, Iterator
from itertools import cycle, islice, zip_longest
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from rawserve.artifact.manifest import Manifest, Output
from rawserve.artifact.parameters import default_ranking
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Bounds, Feature, Vector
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
    if _can_retrieve(old) and not _can_retrieve(new):
        changes.append(Change("retrieve", "is gone, since the catalogue and the context do not hold every feature"))
    return changes + list(_output_changes(old, new))


def _can_retrieve(manifest: Manifest) -> bool:
    return bool(manifest.catalogue) and not manifest.per_item_features()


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
    if new.choices and (lost := set(old.choices or ()) - set(new.choices)):
        return f"no longer takes {show(min(lost))}"
    if cause := _lost_bounds(old, new):
        return cause
    readers = _reader(old), _reader(new)
    for value in _samples(old):
        if _takes(readers[0], old.name, value) and not _takes(readers[1], old.name, value):
            while isinstance(value, list):
                value = value[0]
            return f"was {old.kind} ({old.dtype}), and as {new.kind} ({new.dtype}) it refuses {show(value)}"
    return None


def _lost_bounds(old: Feature, new: Feature) -> str | None:
    before, after = ([each.interval for each in feature.bounds or [Bounds()]] for feature in (old, new))
    for was, now in islice(zip(cycle(before), cycle(after)), max(len(before), len(after))):
        if now.low > was.low or now.high < was.high:
            return f"now takes only the indices {now.low}..{now.high}"
        if now.choices and (lost := set(was.choices or ()) - set(now.choices)):
            return f"no longer takes {show(min(lost, key=str))}"
        if was.takes_nan and not now.takes_nan:
            return "no longer takes a missing number"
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
    feature = replace(feature, bounds=UNSET)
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


def _output_changes(old_manifest: Manifest, new_manifest: Manifest) -> Iterator[Change]:
    old, new = old_manifest.outputs, new_manifest.outputs
    after = {output.name: output for output in new}
    for output in old:
        name, found = f"outputs.{output.name}", after.get(output.name)
        if found is None:
            yield Change(name, "is gone")
        elif _form(output) != _form(found):
            yield Change(name, f"was {_form(output)}, and is now {_form(found)}")
        elif cause := _new_meaning(old_manifest, output, new_manifest, found):
            yield Change(name, cause)
        elif len(old) == 1 < len(new):
            yield Change(name, "is no longer the only one, so each prediction becomes an object")
        elif default_ranking(old) == output.name != default_ranking(new):
            yield Change(name, "is no longer the only one to rank by, so top_k needs rank_by")


def _new_meaning(old: Manifest, output: Output, new: Manifest, found: Output) -> str | None:
    """The classes' order says what each place of the probabilities means, and which class a single score is for."""
    if old.label and new.label and old.label.task != new.label.task:
        return f"was from a {old.label.task} model, and is now from a {new.label.task} one"
    before, after = _classes(old, output), _classes(new, found)
    if not (before and after) or before == after:
        return None
    if len(before) == len(after) == 2 and before[1] != after[1]:
        return f"had the positive class {show(before[1])}, and now has {show(after[1])}"
    at = next(at for at, (one, other) in enumerate(zip_longest(before, after)) if one != other)
    was, now = (show(each[at]) if at < len(each) else "absent" for each in (before, after))
    return f"has other classes: class {at} was {was}, and is now {now}"


def _classes(manifest: Manifest, output: Output) -> list[str]:
    return list(map(str, manifest.label.classes if manifest.label else output.classes or output.labels or ()))


def _form(output: Output) -> str:
    values = {"string": "strings", "bool": "booleans"}.get(output.dtype, "numbers")
    return f"{values} of shape {['B', *output.shape]}".replace("'", "") + " by class" * bool(output.classes)
