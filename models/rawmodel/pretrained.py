"""A vocabulary and its vectors that a spec brings along, as values or as the paths of a .txt and a .npy file."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.vocabulary import IdVocabulary, Spelling, StringVocabulary, Vocabulary
from rawserve.signature.elements import read_id, read_string
from rawserve.signature.errors import InputError, show


class Given:
    """An option's array, which compares by its content and remembers its file."""

    def __init__(self, array: NDArray[Any], path: str | None) -> None:
        self.array, self.path = array, path

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Given) and np.array_equal(self.array, other.array)

    def __hash__(self) -> int:
        return hash(self.array.shape)

    def __repr__(self) -> str:
        return repr(self.path) if self.path else f"<{len(self.array)} given>"

    def written(self) -> Any:
        """As a spec file holds it."""
        return self.path or self.array.tolist()

    def vocabulary(self) -> Vocabulary:
        if self.array.dtype == object:
            return StringVocabulary(self.array)
        return IdVocabulary(self.array.view(np.int64), self.array.dtype == np.uint64)


def read_keys(given: Any, strings: bool) -> Given:
    path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if path is not None:
        given = _lines(path)
    elif isinstance(given, Mapping | Set | bytes) or not isinstance(given, Iterable):
        raise SpecError(
            f"vocabulary is a {type(given).__name__}; give a list in the rows' order, or a .txt file's path"
        )
    keys: list[Any] = []
    for position, key in enumerate(given.tolist() if hasattr(given, "tolist") else given):
        try:
            if path is not None and not key:
                raise InputError("is empty; write one key a line")
            keys.append(read_string(key) if strings else read_id(key))
        except InputError as error:
            place = f"vocabulary[{position}]" if path is None else f"{path}, line {position + 1}"
            raise SpecError(f"{place}: {error.cause}") from None
    if not keys:
        raise SpecError(f"{path or 'vocabulary'} holds no keys")
    if len(set(keys)) < len(keys):
        raise SpecError(f"{path or 'vocabulary'} lists {show(Counter(keys).most_common(1)[0][0])} more than once")
    if strings:
        return Given(np.fromiter(keys, object), path)
    ids, spelling = np.array(keys, np.int64), Spelling()
    spelling.add(keys)
    return Given(ids.view(np.uint64) if spelling.unsigned else ids, path)


def _lines(path: str) -> list[str]:
    try:
        text = Path(path).read_text("utf-8-sig").rstrip("\n")
    except OSError as error:
        raise SpecError(f"the vocabulary {path} cannot be read ({error.strerror})") from None
    except ValueError:
        raise SpecError(f"the vocabulary {path} is not UTF-8 text; save it so, with one key a line") from None
    return text.split("\n") if text else []


def read_vectors(given: Any) -> Given:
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
    return Given(array, path)
