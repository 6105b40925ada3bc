"""One pass over rows, which learns each feature's vocabulary and statistics."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from rawmodel.errors import SpecError, nearest
from rawmodel.features.kinds import AnyKind
from rawmodel.features.links import table_owners
from rawmodel.features.tallies import Statistics
from rawmodel.features.vocabulary import Vocabulary
from rawmodel.readers.chunks import CHUNK_ROWS
from rawmodel.readers.cleaning import clean_chunks
from rawmodel.readers.sources import is_stored
from rawserve._core import Columns
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader
from rawserve.signature.refusals import format_place


def learn(
    kinds: Mapping[str, AnyKind], chunks: Iterable[Columns]
) -> tuple[dict[str, Vocabulary], dict[str, Statistics]]:
    """Features that share a table get one vocabulary, fitted over the values of all of them."""
    owners = table_owners(kinds)
    learners = {name: kind.learner() for name, kind in kinds.items() if owners[name] == name}
    rows = 0
    for chunk in filter(None, chunks):
        rows += len(chunk)
        for position, name in enumerate(kinds):
            learners[owners[name]].add(chunk, position)
    if not rows:
        raise SpecError("there are no rows to fit on")
    finished = {name: learners.pop(name).finish() for name in list(learners)}
    learnt = {name: finished[owner] for name, owner in owners.items()}
    return (
        {name: each.vocabulary for name, each in learnt.items() if each.vocabulary is not None},
        {name: each.statistics for name, each in learnt.items() if each.statistics is not None},
    )


def read_clean(source: Any, reader: Reader, thousands_points: set[str]) -> Iterator[Columns]:
    """Chunks of checked columns, from whatever `Spec.fit` takes. `clean_chunks` fills `thousands_points`."""
    if is_stored(source):
        return clean_chunks(source, reader.signature, thousands_points)
    return _clean_dicts(source, reader)


def _clean_dicts(raws: Iterable[Any], reader: Reader) -> Iterator[Columns]:
    rows, start = _feature_values(raws, list(reader.signature.positions)), 0
    while chunk := list(islice(rows, CHUNK_ROWS)):
        try:
            columns = reader.read_rows(chunk, place="rows")
        except InputError as error:
            place, index, *inner = error.path
            error.path = (place, start + int(index), *inner)
            error.place = format_place(error.path)
            raise
        yield columns
        start += len(chunk)


def _feature_values(raws: Iterable[Any], names: list[str]) -> Iterator[Any]:
    """Copies each row without its other columns, which may be large. A generator may also fill one dict again."""
    unseen, first = set(names), None
    for raw in raws:
        if not isinstance(raw, dict | Mapping):
            yield raw  # For the core to refuse.
            return
        if unseen:
            unseen.difference_update(raw)
            first = first or list(raw)
        yield {name: raw.get(name) for name in names}
    if unseen and first is not None:
        name = next(name for name in names if name in unseen)
        raise SpecError(f"feature {name!r}: no row has such a column; {nearest(name, first)}")
