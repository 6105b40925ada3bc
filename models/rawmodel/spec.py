"""What to learn about each feature, and fitting it in one pass."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec

from rawmodel.data.cleaning import clean_chunks
from rawmodel.data.sources import is_stored
from rawmodel.errors import SpecError, nearest
from rawmodel.features import Features, make_signature
from rawmodel.kinds import KINDS, AnyKind, Kind
from rawmodel.links import resolve
from rawmodel.options import options
from rawmodel.pretrained import Given
from rawserve.signature.batch import Row
from rawserve.signature.errors import InputError
from rawserve.signature.rows import RowReader

_CHUNK_ROWS = 4096


class Spec:
    """Feature names and their kinds, in the order in which `Encoder` joins them."""

    def __init__(self, kinds: Mapping[str, AnyKind]) -> None:
        if not isinstance(kinds, Mapping) or not kinds:
            raise SpecError('a spec needs at least one feature, as in {"user_id": rawmodel.Id()}')
        for name, kind in kinds.items():
            if not isinstance(name, str) or not name or "\0" in name or name != name.encode(errors="replace").decode():
                raise SpecError(f"{name!r} cannot name a feature; use text, and put a number in quotes")
            if not isinstance(kind, Kind):
                raise SpecError(f"feature {name!r}: {kind!r} is not a kind; make one, as in rawmodel.Id()")
        self.kinds = dict(kinds)
        resolve(kinds)

    @cached_property
    def resolved(self) -> dict[str, AnyKind]:
        """The kinds, where one that shares a table has its owner's table options."""
        return resolve(self.kinds)

    @property
    def owners(self) -> dict[str, str]:
        """For each feature, the one whose table it uses: itself, unless it shares."""
        return {name: getattr(kind, "share", None) or name for name, kind in self.kinds.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and list(self.kinds.items()) == list(other.kinds.items())

    def __repr__(self) -> str:
        return f"Spec({self.kinds!r})"

    @classmethod
    def from_dict(cls, document: object, folder: str | Path = "") -> Self:
        """From a spec file's content: `{"features": {name: {"kind": ..., option: ...}}}`. Paths start at `folder`."""
        if not isinstance(document, Mapping) or not isinstance(document.get("features"), Mapping):
            raise SpecError("a spec has one key, features, which maps each name to its kind and options")
        for key in document:
            if key != "features":
                raise SpecError(f"unknown key {key!r}; a spec has one key, features, and every feature goes under it")
        kinds = {}
        for name, entry in document["features"].items():
            try:
                kinds[name] = _read_kind(entry, Path(folder))
            except SpecError as error:
                raise SpecError(f"feature {name!r}: {error}") from None
        return cls(kinds)

    def to_dict(self) -> dict[str, Any]:
        """What `from_dict` reads, without the options that have their default."""
        return {"features": {name: _write_kind(kind) for name, kind in self.kinds.items()}}

    def reader(self) -> RowReader:
        """Makes the clean rows that `fit_clean` and the fitted features take."""
        return RowReader(make_signature(self.resolved, {}), ignore_unknown=True)

    def fit(self, rows: Any) -> Features:
        """Learn vocabularies and statistics from dicts, a data frame or a file's path. Other columns are ignored."""
        if is_stored(rows):
            return self.fit_clean(clean_chunks(rows, self.reader().signature))
        return self.fit_clean(self._clean_chunks(rows))

    def fit_clean(self, chunks: Iterable[Sequence[Row]]) -> Features:
        owners = self.owners
        learners = {name: kind.learner() for name, kind in self.kinds.items() if owners[name] == name}
        rows = 0
        for chunk in filter(None, chunks):
            rows += len(chunk)
            for (name, kind), column in zip(self.kinds.items(), zip(*chunk, strict=True), strict=True):
                learners[owners[name]].add(kind.learnt_from(column))
        if not rows:
            raise SpecError("there are no rows to fit on")
        finished = {name: learners.pop(name).finish() for name in list(learners)}
        learnt = {name: finished[owner] for name, owner in owners.items()}
        return Features(
            self,
            {name: each.vocabulary for name, each in learnt.items() if each.vocabulary is not None},
            {name: each.statistics for name, each in learnt.items() if each.statistics is not None},
        )

    def _clean_chunks(self, raws: Iterable[Any]) -> Iterator[list[Row]]:
        reader = self.reader()
        unseen, first = set(self.kinds), None
        chunk: list[Row] = []
        for index, raw in enumerate(raws):
            try:
                chunk.append(reader.read_row(raw))
                reader.check_whole(chunk[-1])
            except InputError as error:
                raise error.within(f"rows[{index}]") from None
            if unseen:
                unseen.difference_update(raw)
                first = first or list(raw)
            if len(chunk) == _CHUNK_ROWS:
                yield chunk
                chunk = []
        if unseen and first is not None:
            name = next(name for name in self.kinds if name in unseen)
            raise SpecError(f"feature {name!r}: no row has such a column; {nearest(name, first)}")
        yield chunk


def _read_kind(entry: object, folder: Path) -> AnyKind:
    if not isinstance(entry, Mapping) or "kind" not in entry:
        raise SpecError(f"it needs a kind, as in {{kind: id}}; the kinds are {', '.join(KINDS)}")
    given = dict(entry)
    name = given.pop("kind")
    if not isinstance(name, str) or name not in KINDS:
        raise SpecError(f"unknown kind {name!r}; {nearest(name, KINDS)}")
    known = options(KINDS[name])
    for option in given:
        if option not in known:
            raise SpecError(f"kind {name} has no option {option!r}; {nearest(option, known)}")
    for field in msgspec.structs.fields(KINDS[name]):
        if field.required and field.name not in given:
            raise SpecError(f"kind {name} needs the option {field.name!r}")
    for option in ("vocabulary", "vectors"):
        if isinstance(given.get(option), str):
            given[option] = folder / given[option]
    return KINDS[name](**given)


def _write_kind(kind: Kind) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": kind.kind}
    for field in msgspec.structs.fields(kind):
        if (value := getattr(kind, field.name)) != field.default:
            value = value.written() if isinstance(value, Given) else value
            entry[field.name] = list(value) if isinstance(value, tuple) else value
    return entry
