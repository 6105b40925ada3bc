"""A fitted spec: the vocabularies, the statistics, and the way from raw rows to a batch."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from rawmodel.kinds import AnyKind, Embedded
from rawmodel.tallies import Statistics
from rawmodel.vocabulary import Vocabulary
from rawserve.artifact.manifest import UNKNOWN_COUNTS
from rawserve.signature.batch import Row, Signature
from rawserve.signature.errors import InputError
from rawserve.signature.rows import RowReader

if TYPE_CHECKING:
    from rawmodel.nn.batch import Batch
    from rawmodel.spec import Spec


class Features:
    """Made by `Spec.fit`, `load` or `extend`, and never changed afterwards."""

    def __init__(self, spec: "Spec", vocabularies: dict[str, Vocabulary], statistics: dict[str, Statistics]) -> None:
        self.spec = spec
        self.vocabularies = vocabularies
        self.statistics = statistics
        self.signature = make_signature(spec.resolved, vocabularies)

    def __repr__(self) -> str:
        sizes = {name: f" of {len(vocabulary)} keys" for name, vocabulary in self.vocabularies.items()}
        described = (f"{name}: {kind.kind}{sizes.get(name, '')}" for name, kind in self.spec.kinds.items())
        return f"<Features {', '.join(described)}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Copies of a model share their vocabularies.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which replaces `path` only when it is whole. It holds given vocabularies and vectors too."""
        from rawmodel import features_file

        features_file.save(self, Path(path))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Features":
        """Reads what `save` wrote, in this release or an earlier one. It runs nothing from the file."""
        from rawmodel import features_file

        return features_file.load(Path(path))

    def extend(self, rows: Any) -> "Features":
        """New features in which every known value keeps its row, and the new values of `rows` follow by falling count.

        `rows` is whatever `Spec.fit` takes. `min_count` counts in these rows alone, and `max_size` caps the total.
        Given vocabularies and number statistics stay as they are.
        """
        from rawmodel.spec import Spec

        # Known values must not use up `max_size` a second time, so it is applied after they are set aside.
        uncapped = {
            name: msgspec.structs.replace(kind, max_size=None) if kind.chosen("max_size") else kind
            for name, kind in self.spec.kinds.items()
        }
        fresh, owners = Spec(uncapped).fit(rows).vocabularies, self.spec.owners
        grown = {
            name: vocabulary.extended(fresh[name], getattr(self.spec.kinds[name], "max_size", None))
            for name, vocabulary in self.vocabularies.items()
            if owners[name] == name
        }
        return Features(self.spec, {name: grown[owners[name]] for name in self.vocabularies}, self.statistics)

    def collate(self, rows: Iterable[Mapping[str, Any]]) -> "Batch":
        """Raw rows as a batch, for a DataLoader's `collate_fn`. The other columns go in `batch.columns`."""
        from rawmodel.nn.collation import make_batch, other_columns

        if isinstance(rows, Mapping):
            raise InputError("collate takes a list of rows, not one row or an object of columns")
        raws = list(rows)
        clean = RowReader(self.signature, ignore_unknown=True).read_rows(raws, place="rows")
        return make_batch(self, clean, other_columns(raws, self.spec.kinds))

    def collate_clean(self, rows: Sequence[Row]) -> "Batch":
        from rawmodel.nn.collation import make_batch

        return make_batch(self, rows, {})

    def count_unknown(self, rows: Sequence[Row]) -> dict[str, tuple[int, int]]:
        """For each feature with a vocabulary: how many of its values are unknown, and how many are not missing."""
        counts = {}
        for position, (name, kind) in enumerate(self.spec.kinds.items()):
            if isinstance(kind, Embedded) and name in self.vocabularies:
                found = self.vocabularies[name].rows(kind.keys([row[position] for row in rows]))
                counts[name] = (len(found) - int(np.count_nonzero(found)), len(found))
        return counts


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
