"""One pass over rows, which learns each feature's vocabulary and statistics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rawmodel.errors import SpecError, nearest
from rawmodel.features.kinds import AnyKind
from rawmodel.features.links import table_owners
from rawmodel.features.tallies import Statistics
from rawmodel.features.vocabulary import Vocabulary
from rawmodel.readers.cleaning import clean_chunks
from rawmodel.readers.sources import is_stored
from rawserve.signature.batch import Row
from rawserve.signature.errors import InputError
from rawserve.signature.rows import RowReader

_CHUNK_ROWS = 4096


def learn(
    kinds: Mapping[str, AnyKind], chunks: Iterable[Sequence[Row]]
) -> tuple[dict[str, Vocabulary], dict[str, Statistics]]:
    """Features that share a table get one vocabulary, fitted over the values of all of them."""
    owners = table_owners(kinds)
    learners = {name: kind.learner() for name, kind in kinds.items() if owners[name] == name}
    rows = 0
    for chunk in filter(None, chunks):
        rows += len(chunk)
        for (name, kind), column in zip(kinds.items(), zip(*chunk, strict=True), strict=True):
            learners[owners[name]].add(kind.learnt_from(column))
    if not rows:
        raise SpecError("there are no rows to fit on")
    finished = {name: learners.pop(name).finish() for name in list(learners)}
    learnt = {name: finished[owner] for name, owner in owners.items()}
    return (
        {name: each.vocabulary for name, each in learnt.items() if each.vocabulary is not None},
        {name: each.statistics for name, each in learnt.items() if each.statistics is not None},
    )


def read_clean(source: Any, reader: RowReader) -> Iterator[list[Row]]:
    """Chunks of clean rows, from whatever `Spec.fit` takes."""
    return clean_chunks(source, reader.signature) if is_stored(source) else _clean_dicts(source, reader)


def _clean_dicts(raws: Iterable[Any], reader: RowReader) -> Iterator[list[Row]]:
    names = reader.signature.positions
    unseen, first = set(names), None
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
        name = next(name for name in names if name in unseen)
        raise SpecError(f"feature {name!r}: no row has such a column; {nearest(name, first)}")
    yield chunk
