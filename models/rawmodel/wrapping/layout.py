"""A spec fitted to a graph's inputs: what goes into each, in which shape, and how long each list is padded."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rawmodel.errors import SpecError, nearest
from rawmodel.readers.chunks import converted_name
from rawmodel.wrapping.kinds import AnyKind, Keyed, ListKind, Number, Numeric, OneKey
from rawmodel.wrapping.source import GraphInput
from rawmodel.wrapping.sources import following_sources
from rawmodel.wrapping.spec import Part, WrapSpec, naming
from rawserve.artifact.dataflow.input_uses import Use, find_uses
from rawserve.artifact.graph_view import open_view
from rawserve.artifact.restrictions import unscaled_keys
from rawserve.signature.errors import show

Form = Literal["whole", "packed", "flat"]
"""An input is one part in its own shape, several side by side as [B, width], or a list's values with no padding."""
_OWN_STEPS = ("vocabulary", "buckets", "part", "clip", "log1p", "shift", "scale", "edges")


class Feed(NamedTuple):
    """One input of the graph, and what fills it."""

    input: GraphInput
    parts: tuple[Part, ...]
    form: Form


class Padding(NamedTuple):
    """A list is padded to the longest row of the `free` lists, and to `least` at the least."""

    least: int
    free: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """How a spec's features fill the inputs of one graph.

    `closed` names the inputs of offsets that end with the total, as with `include_last_offset`. `uses` has what the
    graph does with each place of each input, once `with_uses` has read it. Made-up rows leave out the
    `untried` numbers.
    """

    spec: WrapSpec
    feeds: tuple[Feed, ...]
    paddings: dict[str, Padding]
    closed: frozenset[str] = frozenset()
    uses: Mapping[str, list[Use]] = field(default_factory=dict)
    untried: frozenset[str] = frozenset()

    @property
    def kinds(self) -> dict[str, AnyKind]:
        return self.spec.kinds

    def feeds_of(self, name: str) -> list[Feed]:
        """The inputs that take this feature's values."""
        return [feed for feed in self.feeds if Part(name) in feed.parts]

    def readers_of(self, name: str) -> list[str]:
        """The entries by which a sent feature's values reach the graph. If none does, it is the feature itself."""
        return [each for each in self.spec.sharing(name) if self.feeds_of(each)] or [name]

    def uses_of(self, name: str) -> list[Use]:
        """What the graph does with each place that this feature's values fill, one input after another."""
        found = []
        for feed in self.feeds_of(name):
            uses, start = self.uses.get(feed.input.name, []), 0
            if feed.form != "packed" or len(uses) <= 1:
                found += uses
                continue
            for part in feed.parts:
                own = uses[start : (start := start + self.width(part))]
                found += own if part == Part(name) else []
        return found

    def choices_of(self, name: str) -> list[Any] | None:
        """The only values that the graph takes from this feature, as a strict `OneHotEncoder` has them."""
        lists = [use.choices for use in self.uses_of(name) if use.choices]
        return sorted(set(lists[0]).intersection(*lists)) if lists and not self.kinds[name].item_shape else None

    def may_index(self, name: str) -> bool:
        return any(feed.input.is_index for feed in self.feeds_of(name))

    def with_kinds(self, kinds: Mapping[str, AnyKind]) -> "Layout":
        return replace(self, spec=replace(self.spec, kinds=following_sources({**self.kinds, **kinds})))

    def width(self, part: Part) -> int:
        """The number of columns that a part fills in a packed input."""
        kind = self.kinds[part.feature]
        if part.role == "length":
            return 1
        length = self.paddings[part.feature].least if isinstance(kind, ListKind) else 1
        return length * (math.prod(kind.item_shape) if part.role == "values" else 1)


def parts_of(spec: WrapSpec, name: str) -> tuple[Part, ...] | None:
    """What goes into an input. One with a feature's name needs no entry, even if a converter has respelt it."""
    matches = [name] if name in spec.kinds else [each for each in spec.kinds if converted_name(each) == name]
    return spec.inputs.get(name) or ((Part(matches[0]),) if len(matches) == 1 else None)


def lists_with_offsets(spec: WrapSpec) -> set[str]:
    """The lists that may go into the graph with no padding: those with offsets, and their weights."""
    names = {part.feature for parts in spec.inputs.values() for part in parts if part.role == "offsets"}
    names |= {weights for name in names if (weights := spec.kinds[name].weighted_by)}
    return {each for name in names for each in spec.sharing(name)}


def fit_layout(spec: WrapSpec, inputs: Mapping[str, GraphInput]) -> Layout:
    """Raises `SpecError` where the names or the shapes do not fit."""
    for name in spec.inputs:
        if name not in inputs:
            raise SpecError(f"it has no input {name!r}; {nearest(name, inputs)}")
    feeds = tuple(_feed(spec, each) for each in inputs.values())
    used = {part.feature for feed in feeds for part in feed.parts}
    for name, kind in spec.kinds.items():
        is_only_sent = not kind.source and len(spec.sharing(name)) > 1 and not kind.chosen(*_OWN_STEPS)
        if name not in used and not is_only_sent:
            raise SpecError(f"feature {name!r} goes into no input; name it under inputs, or remove it")
    spec = replace(spec, kinds={name: _bounded(spec, name, feeds) for name in spec.kinds})
    layout = Layout(spec, feeds, dict(_paddings(spec, feeds)))
    for feed in feeds:
        if feed.form == "packed":
            _check_width(layout, feed)
    return layout


def with_uses(layout: Layout, path: Path) -> Layout:
    """Adds what the graph at `path` does with its inputs. Raises `SpecError` if it would fail on a default."""
    shapes = {feed.input.name: _row_shape(layout, feed) for feed in layout.feeds}
    with open_view(path) as model:
        layout = replace(layout, uses=find_uses(model, shapes))
    for name, kind in layout.kinds.items():
        if isinstance(kind, Numeric) and kind.is_scaled and kind.is_linear:
            strict = (use.choices for use in layout.uses_of(name) if use.choices)
            if not all(unscaled_keys(keys, kind.shift, kind.scale) for keys in strict):
                raise SpecError(
                    f"feature {name!r}: the graph's encoder is strict, and its float32 keys do not show "
                    "which raw numbers those are; train it on the unscaled column, and leave out shift and scale"
                )
        if not (choices := layout.choices_of(name)):
            continue
        if isinstance(kind, Keyed) and kind.known and 0 not in choices:
            layout = layout.with_kinds({name: replace(kind, vocabulary=replace(kind.known, is_closed=True))})
        if not isinstance(kind, OneKey | Number) or kind.default is None:
            continue
        if isinstance(kind, Number) and kind.is_scaled and kind.is_linear:
            is_taken = kind.default in (unscaled_keys(choices, kind.shift, kind.scale) or ())
        else:
            is_taken = kind.encode([None])[0] in choices
        if not is_taken:
            raise SpecError(f"feature {name!r}: default is {show(kind.default)}, which the graph's encoder refuses")
    return layout


def _row_shape(layout: Layout, feed: Feed) -> list[int]:
    if feed.form == "packed":
        return [sum(map(layout.width, feed.parts))]
    return [size if isinstance(size, int) else -1 for size in feed.input.row_shape]


def _feed(spec: WrapSpec, graph_input: GraphInput) -> Feed:
    parts = parts_of(spec, graph_input.name)
    if parts is None:
        raise SpecError(
            f"input {graph_input.name!r} is left out; give it a line under inputs, or a feature of that name"
        )
    (name, role, _), shape = parts[0], graph_input.row_shape
    kind = spec.kinds[name]
    item = kind.item_shape if role == "values" else ()
    is_padded = isinstance(kind, ListKind) and role in ("values", "mask")
    if len(parts) == 1:
        if is_padded and role == "values" and shape == item and name in lists_with_offsets(spec):
            return Feed(graph_input, parts, "flat")
        if len(shape) == is_padded + len(item) and shape[is_padded:] == item:
            return Feed(graph_input, parts, "whole")
        if is_padded and not shape:
            remedy = (
                f"name the input of its offsets, as {{offsets: {name}}}" if role == "values" else "a mask is [B, L]"
            )
            raise SpecError(f"{graph_input}, and {name!r} is a list; {remedy}")
    if any(part.role == "offsets" for part in parts):
        raise SpecError(f"{graph_input}, and offsets need an input of their own with one axis")
    if len(shape) != 1:
        raise SpecError(f"{graph_input}, which does not fit {', '.join(repr(part.feature) for part in parts)}")
    return Feed(graph_input, parts, "packed")


def _padded_sizes(name: str, kind: AnyKind, feeds: tuple[Feed, ...]) -> Iterator[int | str | None]:
    """The length of each input that holds this list alone, padded, or its mask."""
    for graph_input, ((feature, role, _), *_), form in feeds:
        if isinstance(kind, ListKind) and feature == name and form == "whole" and role in ("values", "mask"):
            yield graph_input.row_shape[0]


def _fixed_size(names: list[str], kind: AnyKind, feeds: tuple[Feed, ...]) -> int | None:
    sizes = sorted({size for name in names for size in _padded_sizes(name, kind, feeds) if isinstance(size, int)})
    if len(sizes) > 1:
        raise SpecError(
            f"feature {names[0]!r} goes into inputs of the lengths {sizes[0]} and {sizes[1]}; they must agree"
        )
    return sizes[0] if sizes else None


def _bounded(spec: WrapSpec, name: str, feeds: tuple[Feed, ...]) -> AnyKind:
    """A list takes its `max_length` from the graph, unless it has a smaller one."""
    if not isinstance(kind := spec.kinds[name], ListKind):
        return kind
    size = _fixed_size(spec.sharing(name), kind, feeds)
    if size and (kind.max_length or 0) > size:
        raise SpecError(f"feature {name!r} has max_length {kind.max_length}, and its input takes {size} values")
    kind = replace(kind, max_length=kind.max_length or size)
    with naming(f"feature {name!r}"):
        kind.check_overflow()
    return kind


def _paddings(spec: WrapSpec, feeds: tuple[Feed, ...]) -> Iterator[tuple[str, Padding]]:
    """Lists whose inputs have the same name for their free size get the same length."""
    lists = {name: kind for name, kind in spec.kinds.items() if isinstance(kind, ListKind)}
    sizes = {name: set(_padded_sizes(name, kind, feeds)) for name, kind in lists.items()}
    packed = {name for feed in feeds if feed.form == "packed" for name, role, _ in feed.parts if role != "length"}
    for name, kind in lists.items():
        if name in packed and not kind.max_length:
            raise SpecError(f"feature {name!r} is packed with others, so it needs a max_length to be padded to")
        if fixed := _fixed_size([name], kind, feeds) or (name in packed and kind.max_length):
            yield name, Padding(fixed)
        elif sizes[name]:
            peers = [each for each in lists if each == name or (sizes[each] & sizes[name]) - {None}]
            least = max(lists[each].max_length or 1 for each in peers)
            yield name, Padding(least, tuple(each for each in peers if not lists[each].max_length))


def _check_width(layout: Layout, feed: Feed) -> None:
    widths, (size,) = list(map(layout.width, feed.parts)), feed.input.row_shape
    if isinstance(size, int) and sum(widths) != size:
        listed = ", ".join(
            part.feature + f" ({width})" * (width > 1) for part, width in zip(feed.parts, widths, strict=True)
        )
        raise SpecError(f"{feed.input}, and the spec gives it a width of {sum(widths)}: {listed}")
