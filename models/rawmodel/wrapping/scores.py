"""The user's own score for a row, and how far a file's answer is from it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.readers.cells import parse_list
from rawmodel.readers.values import read_values
from rawserve.artifact.manifest import Output
from rawserve.signature.errors import InputError

Scores = Mapping[int, NDArray[Any]]
"""One row's, by the position of the output."""


class Case(NamedTuple):
    """A checked row: where it is, its clean values, the user's scores and the file's."""

    place: str
    values: dict[str, Any]
    theirs: Scores
    ours: Scores


def read_score(given: Any, output: Output, answer: NDArray[Any]) -> NDArray[Any]:
    """One value, or as many as the `answer` has."""
    if isinstance(given, str) and answer.ndim:
        given = parse_list(given) or given
    values = np.array(given, object).ravel().tolist()
    if not values or any(value is None or value != value for value in values):
        raise InputError("its score is empty or NaN; leave out the rows that your own code does not score")
    dtype = "float64" if output.dtype.startswith("float") else output.dtype
    try:
        score: NDArray[Any] = read_values(values, dtype).present(0)
    except InputError as error:
        raise InputError(f"its score for {output.name!r}: {error.cause}") from None
    if score.size != answer.size and not (score.size == 1 and dtype == "float64" and _are_classes(answer)):
        raise InputError(f"its score has {score.size} value(s), and the output {output.name!r} has {answer.size}")
    return score


def _are_classes(answer: NDArray[Any]) -> bool:
    """Probabilities add up to 1. An answer that is not finite passes here, and then differs."""
    return answer.ndim == 1 and not abs(float(answer.sum()) - 1) > 0.01


def own_score(answer: NDArray[Any], score: NDArray[Any]) -> NDArray[Any]:
    """What of the answer is compared with this score. One number beside class probabilities is the last class's."""
    return answer.ravel()[-score.size :]


def distance(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    """Past 1 it is relative, since a float32 has only seven digits."""
    if theirs.dtype.kind != "f":
        return 0.0 if np.array_equal(ours, theirs) else math.inf
    apart = float((np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1)).max())
    return math.inf if math.isnan(apart) else apart
