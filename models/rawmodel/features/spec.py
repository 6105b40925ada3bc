"""A spec, and the features that fitting it gives. Each makes the other, so the two classes share a module."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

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
    """A description of a model's inputs: the name of each feature, and its kind.

    A spec has seen no data. Call `fit` to learn the vocabularies and statistics that a model needs.

    Args:
        kinds: Each feature's name and kind, such as `Id()`. `Encoder` joins the features in this order.

    Raises:
        SpecError: If there is no feature, a name or a kind is not valid, or `share` or `weights` names a feature that
            does not fit.

    Examples:
        >>> import rawmodel as rm
        >>> spec = rm.Spec({"user": rm.Id(dim=8), "price": rm.Number()})
        >>> spec.fit([{"user": 7, "price": 1.5}, {"user": 8, "price": 20}])
        <Features user: id of 2 keys, price: number>
    """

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
        """Make a spec from plain data, in the shape of a spec file.

        Args:
            document: A dict such as `{"features": {"user": {"kind": "id", "dim": 8}}}`. A `kind` is its class's name
                in snake case, such as `id_list`, and the other keys are its options.
            folder: Where the relative paths of `vocabulary` and `vectors` start.

        Returns:
            The spec.

        Raises:
            SpecError: If a kind or an option is unknown or not valid.

        Examples:
            >>> import rawmodel as rm
            >>> rm.Spec.from_dict({"features": {"clicked": {"kind": "id_list", "pooling": "sum"}}})
            Spec({'clicked': IdList(pooling='sum')})
        """
        return cls(read_kinds(document, Path(folder)))

    def to_dict(self) -> dict[str, Any]:
        """Give the spec as plain data, to save as YAML or JSON.

        Returns:
            What `from_dict` reads, without the options that have their default.

        Examples:
            >>> import rawmodel as rm
            >>> rm.Spec({"user": rm.Id(dim=8)}).to_dict()
            {'features': {'user': {'kind': 'id', 'dim': 8}}}
        """
        return write_kinds(self.kinds)

    def reader(self) -> Reader:
        """Makes the checked columns that `fit_clean` and the fitted features take."""
        return Reader(make_signature(self.resolved, {}), ignore_unknown=True)

    def fit(self, rows: Any) -> "Features":
        """Learn each feature's vocabulary and statistics, in one pass over the training rows.

        The statistics of a `Number` come from a seeded sample of at most 65,536 values.

        Args:
            rows: An iterable of dicts; a pandas, polars or Arrow table; or the path of a CSV, JSON or Parquet file, or
                of a folder of them, or a list of such paths. Columns that are not features are ignored.

        Returns:
            The fitted features. The spec itself does not change.

        Raises:
            SpecError: If there are no rows, or no dict has one of the features.
            rawserve.InputError: If a value does not fit its feature, or a file or a table lacks a feature's column.
        """
        points: set[str] = set()
        return self.fit_clean(read_clean(rows, self.reader(), points), points)

    def fit_clean(self, chunks: Iterable[Columns], thousands_points: Iterable[str] = ()) -> "Features":
        """`thousands_points` is read after the chunks, which may fill it."""
        return Features(self, *learn(self.kinds, chunks), thousands_points)


class Features:
    """A fitted spec, which knows each feature's values and turns raw rows into batches.

    Get one from `Spec.fit`, `Features.load` or `extend`. It never changes afterwards.

    Attributes:
        vocabularies (dict[str, Iterable]): The vocabulary of each feature that has one, by name. Iterate over it for
            the keys at the indices 1 to V, or take its `len` for V. Ids are listed in their signed spelling.

    Examples:
        >>> import rawmodel as rm
        >>> features = rm.Spec({"city": rm.Category()}).fit([{"city": "Oslo"}])
        >>> features.save("cities.features")
        >>> grown = rm.Features.load("cities.features").extend([{"city": "Lima"}])
        >>> list(grown.vocabularies["city"])
        ['Oslo', 'Lima']
    """

    # The features whose data wrote 1234 as `1.234`. The default is for a model that an earlier release pickled.
    thousands_points: frozenset[str] = frozenset()

    def __init__(
        self,
        spec: Spec,
        vocabularies: dict[str, Vocabulary],
        statistics: dict[str, Statistics],
        thousands_points: Iterable[str] = (),
    ) -> None:
        self.thousands_points = frozenset(thousands_points)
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
        """Write the features to one file, so that a later run can use the same vocabularies.

        The file is a versioned zip with no pickle. It also holds any `vocabulary` and `vectors` that the spec gave.

        Args:
            path: The file to write. An old one is replaced only when the new one is whole.

        Raises:
            SpecError: If the file cannot be written.
        """
        write_archive(self.contents(), Path(path))

    def contents(self) -> Contents:
        return Contents(self.spec.kinds, self.vocabularies, self.statistics, self.thousands_points)

    @staticmethod
    def from_contents(stored: Contents) -> "Features":
        return Features(Spec(stored.kinds), stored.vocabularies, stored.statistics, stored.thousands_points)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Features":
        """Read features that `save` wrote, in this release or an earlier one. No code in the file is run.

        Args:
            path: The file to read.

        Returns:
            The features.

        Raises:
            SpecError: If the file cannot be read, is damaged, or has a newer format.
        """
        return Features.from_contents(read_archive(Path(path)))

    def extend(self, rows: Any) -> "Features":
        """Add the new values of later rows to the vocabularies, for retraining.

        Every known value keeps its index, and the new ones follow, the most frequent first. `min_count` counts in
        these rows alone. `max_size` caps the total, and never removes a key. A given `vocabulary`, and the statistics
        and bins of a `Number`, stay as they are. Use `carry_weights` to move a trained model to the result.

        Args:
            rows: Anything that `Spec.fit` takes.

        Returns:
            New features. These ones do not change.
        """
        points: set[str] = set()
        return self.extend_clean(read_clean(rows, self.spec.reader(), points), points)

    def extend_clean(self, chunks: Iterable[Columns], thousands_points: Iterable[str] = ()) -> "Features":
        # Known values must not use up `max_size` a second time, so it is applied after they are set aside.
        uncapped = {
            name: replace(kind, max_size=None) if isinstance(kind, Embedded) else kind
            for name, kind in self.spec.kinds.items()
        }
        fresh, owners = Spec(uncapped).fit_clean(chunks).vocabularies, self.spec.owners
        grown = {
            name: self.vocabularies[name].extended(fresh[name], kind.max_size)
            for name, kind in self.spec.kinds.items()
            if isinstance(kind, Embedded) and name in self.vocabularies and owners[name] == name
        }
        vocabularies = {name: grown[owners[name]] for name in self.vocabularies}
        return Features(self.spec, vocabularies, self.statistics, self.thousands_points.union(thousands_points))

    def collate(self, rows: Iterable[Mapping[str, Any]]) -> "Batch":
        """Check and clean raw rows, and make a batch of them. Pass it to a `DataLoader` as `collate_fn`.

        Args:
            rows: A dict for each row. A feature that a row lacks is missing.

        Returns:
            A batch on the CPU. Keys that are not features, such as the label, are in its `columns`.

        Raises:
            rawserve.InputError: If a value does not fit its feature. The message names the row and the feature.

        Examples:
            >>> import rawmodel as rm
            >>> rows = [{"user": 7, "label": 1}, {"user": 8, "label": 0}]
            >>> rm.Spec({"user": rm.Id()}).fit(rows).collate(rows)
            <Batch of 2 rows: features ['user'], columns ['label']>
        """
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
                found = self.vocabularies[name].indices(kind.keys(rows.present(position)))
                counts[name] = (len(found) - int(np.count_nonzero(found)), len(found))
        return counts
