"""A spec, and the features that fitting it gives. Each makes the other, so the two classes share a module."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from rawmodel.features.archive import Contents, read_archive, write_archive
from rawmodel.features.fitting import learn, read_clean
from rawmodel.features.kinds import AnyKind, Embedded, Keyed, Number
from rawmodel.features.links import check_kinds, resolve, table_owners
from rawmodel.features.signature import make_signature
from rawmodel.features.spec_dict import read_kinds, write_kinds
from rawmodel.features.tallies import Statistics
from rawmodel.features.vocabulary import Vocabulary
from rawserve._core import Columns
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader

if TYPE_CHECKING:
    from rawmodel.features.batch import Batch


class Spec:
    """Feature names and their kinds, in the order in which `Encoder` joins them."""

    def __init__(self, kinds: Mapping[str, AnyKind]) -> None:
        check_kinds(kinds)
        self.kinds = dict(kinds)

    @cached_property
    def resolved(self) -> dict[str, AnyKind]:
        """The kinds, where one that shares a table has its owner's table options."""
        return resolve(self.kinds)

    @property
    def owners(self) -> dict[str, str]:
        """For each feature, the one whose table it uses: itself, unless it shares."""
        return table_owners(self.kinds)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and list(self.kinds.items()) == list(other.kinds.items())

    def __repr__(self) -> str:
        return f"Spec({self.kinds!r})"

    @classmethod
    def from_dict(cls, document: object, folder: str | Path = "") -> Self:
        """From a spec file's content: `{"features": {name: {"kind": ..., option: ...}}}`. Paths start at `folder`."""
        return cls(read_kinds(document, Path(folder)))

    def to_dict(self) -> dict[str, Any]:
        """What `from_dict` reads, without the options that have their default."""
        return write_kinds(self.kinds)

    def reader(self) -> Reader:
        """Makes the checked columns that `fit_clean` and the fitted features take."""
        return Reader(make_signature(self.resolved, {}), ignore_unknown=True)

    def fit(self, rows: Any) -> "Features":
        """Learn vocabularies and statistics from dicts, a data frame or a file's path. Other columns are ignored."""
        return self.fit_clean(read_clean(rows, self.reader()))

    def fit_clean(self, chunks: Iterable[Columns]) -> "Features":
        return Features(self, *learn(self.kinds, chunks))


class Features:
    """A fitted spec: the vocabularies, the statistics, and the way from raw rows to a batch.

    Made by `Spec.fit`, `load` or `extend`, and never changed afterwards.
    """

    def __init__(self, spec: Spec, vocabularies: dict[str, Vocabulary], statistics: dict[str, Statistics]) -> None:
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
        write_archive(Contents(self.spec.kinds, self.vocabularies, self.statistics), Path(path))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Features":
        """Reads what `save` wrote, in this release or an earlier one. It runs nothing from the file."""
        kinds, vocabularies, statistics = read_archive(Path(path))
        return Features(Spec(kinds), vocabularies, statistics)

    def extend(self, rows: Any) -> "Features":
        """New features in which every known value keeps its row, and the new values of `rows` follow by falling count.

        `rows` is whatever `Spec.fit` takes. `min_count` counts in these rows alone, and `max_size` caps the total.
        Given vocabularies and number statistics stay as they are.
        """
        return self.extend_clean(read_clean(rows, self.spec.reader()))

    def extend_clean(self, chunks: Iterable[Columns]) -> "Features":
        # Known values must not use up `max_size` a second time, so it is applied after they are set aside.
        uncapped = {
            name: msgspec.structs.replace(kind, max_size=None) if kind.chosen("max_size") else kind
            for name, kind in self.spec.kinds.items()
        }
        fresh, owners = Spec(uncapped).fit_clean(chunks).vocabularies, self.spec.owners
        grown = {
            name: self.vocabularies[name].extended(fresh[name], kind.max_size)
            for name, kind in self.spec.kinds.items()
            if isinstance(kind, Embedded) and name in self.vocabularies and owners[name] == name
        }
        return Features(self.spec, {name: grown[owners[name]] for name in self.vocabularies}, self.statistics)

    def collate(self, rows: Iterable[Mapping[str, Any]]) -> "Batch":
        """Raw rows as a batch, for a DataLoader's `collate_fn`. The other columns go in `batch.columns`."""
        from rawmodel.features.collation import make_batch, other_columns  # Fitting needs no torch.

        if isinstance(rows, Mapping):
            raise InputError("collate takes a list of rows, not one row or an object of columns")
        raws = list(rows)
        clean = Reader(self.signature, ignore_unknown=True).read_rows(raws, place="rows")
        return make_batch(self.signature, self.vocabularies, clean, other_columns(raws, self.spec.kinds))

    def collate_clean(self, rows: Columns) -> "Batch":
        from rawmodel.features.collation import make_batch

        return make_batch(self.signature, self.vocabularies, rows, {})

    def count_unknown(self, rows: Columns) -> dict[str, tuple[int, int]]:
        """For each vocabulary of values: how many of its values are unknown, and how many are not missing."""
        counts = {}
        for position, (name, kind) in enumerate(self.spec.kinds.items()):
            if isinstance(kind, Keyed | Number) and name in self.vocabularies:
                found = self.vocabularies[name].rows(kind.keys(rows.present(position)))
                counts[name] = (len(found) - int(np.count_nonzero(found)), len(found))
        return counts
