"""How training spelt gaps, booleans and whole numbers. A model has no strings, but shows which hashes it has seen."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.readers.values import hash_values
from rawmodel.wrapping.catboost.model import CatBoostModel
from rawmodel.wrapping.catboost.seen import seen_hashes
from rawserve.signature.hashing import Hashing

HASHING = Hashing(function="city64", buckets=2**32)
_GAP_RANKS = (("nan", "NaN", "<NA>", "__missing__"), ("", "null", "NULL", "missing", "Missing", "MISSING"))
"""The surest first. Beside a spelling of an earlier rank, a later one is a value."""
_GAPS = (*_GAP_RANKS[0], *_GAP_RANKS[1], "None")
_MAYBE_GAPS = ("NA", "N/A", "n/a", "none", "unknown", "Unknown", "UNKNOWN", "?", "-1", "-999")
"""Each is as likely to be a value of its own."""
_WORDS = (("false", "true"), ("False", "True"), ("FALSE", "TRUE"))
_BOOLEANS = (*_WORDS, ("0", "1"))
_MOST_BOOLEAN_VALUES = 3
_CODES, _LEAST_CODE_SHARE = range(-1000, 100_000), 0.01


class Spelling(NamedTuple):
    """One feature's: the category for a missing value, others that may have been, and what other spellings mean.

    `has_unfound_codes` says that whole numbers were spelt as `12.0`, and that `aliases` may not have them all.
    """

    gap: str | None
    maybe_gaps: list[str]
    aliases: dict[str, str]
    has_unfound_codes: bool


def hashes_of(texts: Iterable[str]) -> NDArray[np.int64]:
    """As the model stores them, which is signed."""
    return np.array(hash_values(texts, "string", HASHING), np.uint32).view(np.int32).astype(np.int64)


def find_spellings(model: CatBoostModel) -> dict[int, Spelling]:
    return {feature: _spelling(seen) for feature, seen in seen_hashes(model).items()}


def _spelling(seen: NDArray[np.int64]) -> Spelling:
    gaps, codes = _known([*_GAPS, *_MAYBE_GAPS], seen), _code_aliases(seen)
    gap = _surest_gap(gaps)
    return Spelling(
        gap,
        [] if gap in _GAP_RANKS[0] else [text for text in gaps if text != gap],
        codes | _boolean_aliases(seen),
        bool(codes) and len(codes) + (gap is not None) < len(seen),
    )


def _known(texts: Sequence[str], seen: NDArray[np.int64]) -> list[str]:
    return list(compress(texts, np.isin(hashes_of(texts), seen)))


def _surest_gap(known: list[str]) -> str | None:
    """`None` is often a value, as of a house with no garage, so it counts only where nothing else may be the gap."""
    surest = next(filter(None, ([text for text in rank if text in known] for rank in _GAP_RANKS)), known)
    return surest[0] if len(surest) == 1 and surest[0] in _GAPS else None


def _boolean_aliases(seen: NDArray[np.int64]) -> dict[str, str]:
    pairs = [pair for pair in _BOOLEANS if _known(pair, seen)]
    if len(pairs) != 1 or len(seen) > _MOST_BOOLEAN_VALUES:
        return {}
    return {word: own for words in _WORDS for word, own in zip(words, pairs[0], strict=True) if word != own}


@cache
def _float_code_hashes() -> NDArray[np.int64]:
    return hashes_of(f"{code}.0" for code in _CODES)


def _code_aliases(seen: NDArray[np.int64]) -> dict[str, str]:
    """One gap makes a data frame's whole numbers floats, so that training has `12.0` where a request has `12`.

    Among many values a few hashes match by chance, which are far less than `_LEAST_CODE_SHARE` of them.
    """
    codes = [str(_CODES[at]) for at in np.flatnonzero(np.isin(_float_code_hashes(), seen)).tolist()]
    if len(codes) <= _LEAST_CODE_SHARE * len(seen):
        return {}
    return {code: f"{code}.0" for code, has in zip(codes, np.isin(hashes_of(codes), seen), strict=True) if not has}
