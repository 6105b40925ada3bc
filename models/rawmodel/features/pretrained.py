"""A vocabulary and its vectors that a spec brings along, as values or as the paths of a .txt and a .npy file."""

import os
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.vocabulary import BooleanVocabulary, IdSpelling, IdVocabulary, StringVocabulary, Vocabulary
from rawmodel.features.vocabulary_reader import VocabularyReader
from rawmodel.readers.booleans import are_booleans


class ProvidedArray:
    """A vocabulary or vectors that the user provided. It compares by its content, and remembers its file."""

    def __init__(self, array: NDArray[Any], path: str | None) -> None:
        self.array, self.path = array, path

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProvidedArray) and np.array_equal(self.array, other.array)

    def __hash__(self) -> int:
        return hash(self.array.shape)

    def __repr__(self) -> str:
        return repr(self.path) if self.path else f"<{len(self.array)} given>"

    def written(self) -> Any:
        """As a spec file holds it."""
        return self.path or self.array.tolist()

    def vocabulary(self) -> Vocabulary:
        """Keys that are true and false stand for every spelling of those."""
        is_boolean = self.array.dtype == object and are_booleans(self.array)
        return BooleanVocabulary(self.array) if is_boolean else self.exact_vocabulary()

    def exact_vocabulary(self) -> Vocabulary:
        if self.array.dtype == object:
            return StringVocabulary(self.array)
        return IdVocabulary(self.array.view(np.int64), self.array.dtype == np.uint64)


def read_vocabulary(given: Any, strings: bool) -> ProvidedArray:
    path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if path is not None:
        reader = VocabularyReader.from_lines(path)
    elif isinstance(given, Mapping | Set | bytes) or not isinstance(given, Iterable):
        raise SpecError(
            f"vocabulary is a {type(given).__name__}; give a list in the rows' order, or a .txt file's path"
        )
    else:
        reader = VocabularyReader.from_values(given.tolist() if hasattr(given, "tolist") else given)
    keys = list(reader.rows(strings))
    if strings:
        return ProvidedArray(np.fromiter(keys, object), path)
    ids, spelling = np.array(keys, np.int64), IdSpelling()
    spelling.add(*reader.id_spelling())
    return ProvidedArray(ids.view(np.uint64) if spelling.unsigned else ids, path)


def read_vectors(given: Any) -> ProvidedArray:
    path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    try:
        if path is not None:
            given = np.load(path)
        elif hasattr(given, "detach"):
            given = given.detach().cpu().float().numpy()
        with np.errstate(over="ignore"):
            array = np.asarray(given, np.float32)
    except OSError as error:
        raise SpecError(f"the vectors {path} cannot be read ({error.strerror})") from None
    except (ValueError, TypeError, EOFError):
        raise SpecError(f"{path or 'vectors'} is not a matrix of numbers, or a .npy file of one") from None
    if array.ndim != 2 or not array.size:
        raise SpecError(f"{path or 'vectors'} has shape {list(array.shape)}; it must be [keys, dim]")
    if not (finite := np.isfinite(array).all(1)).all():
        raise SpecError(f"{path or 'vectors'} has NaN or an infinite number in row {finite.argmin()}")
    return ProvidedArray(array, path)
