"""The input columns that `--keep` copies beside the predictions."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from rawmodel.readers.chunks import Chunk, is_spelling, no_such_column
from rawserve.signature.errors import show


class KeptColumns:
    """Finds each kept column in the input, and gives it a title that hides none of the model's `outputs`.

    `needed` are the columns that scoring reads anyway. Below, `seen` are those that the input has had so far.
    """

    def __init__(self, keep: Sequence[str], outputs: Collection[str], needed: Sequence[str]) -> None:
        self._names_by_title: dict[str, str] = {}
        for name in dict.fromkeys(keep):
            title = name
            while title in outputs or title in self._names_by_title or (title != name and title in keep):
                title = f"input_{title}"
            self._names_by_title[title] = name
        # A file's one spelling of a name goes to the model's column, so the copy may have to come from there.
        self._sources = {
            name: next((each for each in needed if is_spelling(name, each)), name)
            for name in keep
            if name not in needed
        }

    @property
    def titles(self) -> list[str]:
        """The columns' names in the output."""
        return list(self._names_by_title)

    @property
    def extra_names(self) -> list[str]:
        """The kept columns that the model does not read already, under any spelling of their names."""
        return [name for name, source in self._sources.items() if source == name]

    @property
    def names(self) -> list[str]:
        return list(self._names_by_title.values())

    def copy(self, chunk: Chunk, seen: Collection[str]) -> list[Any]:
        return [chunk.column(self._stored_name(name, seen)).for_copying() for name in self.names]

    def require(self, seen: Collection[str], place: str) -> None:
        for name in self.names:
            if self._stored_name(name, seen) not in seen:
                raise no_such_column(name, seen, place)

    def warnings(self) -> Iterator[str]:
        for title, name in self._names_by_title.items():
            if title != name:
                yield f"the model has an output {show(name)}, so the kept column is called {show(title)}"

    def _stored_name(self, name: str, seen: Collection[str]) -> str:
        return name if name in seen else self._sources.get(name, name)
