"""A wrap spec: the features that clients send, and what each input of the graph is made of."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast, get_args

from rawmodel.errors import SpecError, nearest
from rawmodel.features.kinds.common import Weighted
from rawmodel.features.links import check_name
from rawmodel.features.spec_dict import read_entry
from rawmodel.features.spec_file import read_spec_file
from rawmodel.wrapping.kinds import KINDS, AnyKind, ListKind
from rawmodel.wrapping.sources import check_gap, with_source_options

Role = Literal["values", "length", "mask", "offsets"]
_KEYS = ("features", "inputs", "outputs")
_TEXT_OPTIONS = ("vocabulary", "missing_values", "separator", "weights", "source")


class Part(NamedTuple):
    """A feature's values, or something that follows from a list's lengths. An inverted mask marks the padding."""

    feature: str
    role: Role = "values"
    is_inverted: bool = False


@dataclass(frozen=True)
class WrapSpec:
    """A wrap spec whose names and options have been checked.

    `packed` names the inputs that were written as a list. `from_flags` only changes how messages name an option.
    """

    kinds: dict[str, AnyKind]
    inputs: dict[str, tuple[Part, ...]] = field(default_factory=dict)
    packed: frozenset[str] = frozenset()
    outputs: tuple[str, ...] | None = None
    from_flags: bool = False

    def sent_as(self, name: str) -> str:
        """The name under which a request has this entry's value."""
        return self.kinds[name].source or name

    def sharing(self, name: str) -> list[str]:
        """The entries that get the same value of a request as this one, itself among them."""
        return [each for each in self.kinds if self.sent_as(each) == self.sent_as(name)]

    def option(self, name: str, value: object = None) -> str:
        """An option as the user would write it: a flag, or a key of the spec."""
        words = [f"--{name.replace('_', '-')}", " "] if self.from_flags else [name, ": "]
        return words[0] if value is None else f"{words[0]}{words[1]}{value}"


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts the place in front of a `SpecError`'s message."""
    try:
        yield
    except SpecError as error:
        raise SpecError(f"{place}: {error}") from None


def load_wrap_spec(path: Path, is_partial: bool = False) -> WrapSpec:
    with naming(path):
        document = _typed_options(read_spec_file(path, as_text=True), read_spec_file(path))
        return read_wrap_spec(document, path.parent, is_partial)


def _typed_options(text: Any, typed: Any) -> Any:
    """Names and keys stay as they are written, and every other option has the type that YAML gives it."""
    entries = text.get("features") if isinstance(text, dict) else None
    for name, entry in entries.items() if isinstance(entries, dict) else ():
        for option, value in entry.items() if isinstance(entry, dict) else ():
            is_key = option == "default" and entry.get("kind") in ("id", "category")
            if not (is_key or (option in _TEXT_OPTIONS and not isinstance(value, dict))):
                entry[option] = typed["features"][name][option]
    return text


def read_wrap_spec(document: object, folder: Path = Path(), is_partial: bool = False) -> WrapSpec:
    """The paths of vocabularies start at `folder`. A partial spec is for a model that knows its own features."""
    entries = document.get("features", {}) if isinstance(document, Mapping) else None
    if not (isinstance(document, Mapping) and isinstance(entries, Mapping) and (entries or is_partial)):
        raise SpecError("a wrap spec needs the key features, which maps each name to its kind and options")
    for key in document:
        if key not in _KEYS:
            raise SpecError(f"unknown key {key!r}; a wrap spec has features, inputs and outputs")
    sent = {name: _read_kind(name, entry, folder, {}) for name, entry in entries.items() if not _has_source(entry)}
    kinds = {name: sent.get(name) or _read_kind(name, entry, folder, sent) for name, entry in entries.items()}
    for name, kind in kinds.items():
        if isinstance(kind, Weighted):
            with naming(f"feature {name!r}"):
                kind.check_weights(kinds)
    inputs, outputs = document.get("inputs") or {}, document.get("outputs")
    if not isinstance(inputs, Mapping):
        raise SpecError("inputs must map each of the graph's inputs to a feature, or to a list of features")
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if outputs is not None and not (outputs and _is_list(outputs) and all(isinstance(each, str) for each in outputs)):
        raise SpecError("outputs must list the names of the graph's outputs that clients get")
    return WrapSpec(
        kinds,
        {name: _read_parts(name, entry, kinds) for name, entry in inputs.items()},
        frozenset(name for name, entry in inputs.items() if _is_list(entry)),
        tuple(dict.fromkeys(outputs)) if outputs else None,
    )


def _is_list(entry: object) -> bool:
    return isinstance(entry, list | tuple)


def _has_source(entry: object) -> bool:
    return isinstance(entry, Mapping) and entry.get("source") is not None


def _read_kind(name: str, entry: Any, folder: Path, sent: Mapping[str, AnyKind]) -> AnyKind:
    check_name(name)
    with naming(f"feature {name!r}"):
        kind, given = read_entry(with_source_options(entry, sent) if _has_source(entry) else entry, KINDS)
        if isinstance(given.get("vocabulary"), str):
            given["vocabulary"] = folder / Path(given["vocabulary"]).expanduser()
        check_gap(read := kind(**given), sent)
        return read


def _read_parts(name: str, entry: Any, kinds: Mapping[str, AnyKind]) -> tuple[Part, ...]:
    with naming(f"input {name!r}"):
        return tuple(_read_part(each, kinds) for each in (entry if _is_list(entry) and entry else [entry]))


def _read_part(entry: Any, kinds: Mapping[str, AnyKind]) -> Part:
    role, name = next(iter(entry.items())) if isinstance(entry, Mapping) and len(entry) == 1 else ("values", entry)
    if role not in (*get_args(Role), "padding_mask") or not isinstance(name, str):
        raise SpecError(
            f"{entry!r} is not a feature's name, or length, mask, padding_mask or offsets and a list's name"
        )
    if name not in kinds:
        raise SpecError(f"{name!r} is not a feature; {nearest(name, kinds)}")
    if role != "values" and not isinstance(kinds[name], ListKind):
        raise SpecError(f"{name!r} is not a list, so it has no {role}")
    return Part(name, "mask", is_inverted=True) if role == "padding_mask" else Part(name, cast(Role, role))
