"""How training spelt gaps, booleans and whole numbers. A model has no strings, but shows which hashes it has seen."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.readers.values import hash_values
from rawmodel.wrapping.catboost.model import CatBoostModel, Combination
from rawmodel.wrapping.catboost.statistics import condition_sums, feature_weights, normal_keys
from rawserve.signature.hashing import Hashing

HASHING = Hashing(function="city64", buckets=2**32)
_GAP_RANKS = (("nan", "NaN", "<NA>", "__missing__"), ("", "null", "NULL", "missing", "Missing", "MISSING"), ("None",))
"""The surest first. Beside a spelling of an earlier rank, a later one is a value."""
_GAPS = tuple(text for rank in _GAP_RANKS for text in rank)
_MAYBE_GAPS = ("NA", "N/A", "n/a", "none", "unknown", "Unknown", "UNKNOWN", "?", "-1", "-999")
"""Each is as likely to be a value of its own."""
_WORDS = (("false", "true"), ("False", "True"), ("FALSE", "TRUE"))
_BOOLEANS = (*_WORDS, ("0", "1"))
_MOST_BOOLEAN_VALUES, _MOST_CONDITIONS = 3, 4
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
    tables = {each.combination: normal_keys(each) for each in model.statistics}
    tables = {each: keys for each, keys in tables.items() if len(each.conditions) <= _MOST_CONDITIONS}
    seen = {feature: _stored_hashes(model, tables, feature) for feature in model.categories}
    texts = [*_GAPS, *_MAYBE_GAPS, *(text for pair in _BOOLEANS for text in pair)]
    hashes, spellings = hashes_of(texts), {}
    for feature, own in seen.items():
        is_known = np.isin(hashes, own) if len(own) else _seen_in_pairs(hashes, feature, tables, seen)
        known = [text for text, has in zip(texts, is_known, strict=True) if has]
        surest = next(filter(None, ([text for text in rank if text in known] for rank in _GAP_RANKS)), [])
        gap, codes = surest[0] if len(surest) == 1 else None, _code_aliases(own)
        spellings[feature] = Spelling(
            gap,
            [] if gap is not None else [text for text in known if text in (*_GAPS, *_MAYBE_GAPS)],
            codes | _boolean_aliases(known, len(own)),
            bool(codes) and len(codes) + (gap is not None) < len(own),
        )
    return spellings


def _boolean_aliases(known: list[str], values: int) -> dict[str, str]:
    pairs = [pair for pair in _BOOLEANS if not set(pair).isdisjoint(known)]
    if len(pairs) != 1 or values > _MOST_BOOLEAN_VALUES:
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


def _stored_hashes(
    model: CatBoostModel, tables: dict[Combination, NDArray[np.uint64]], feature: int
) -> NDArray[np.int64]:
    """Those of its one-hot splits, and those that can be solved for in a table where it is the only category."""
    found = [np.array([each.category for each in model.matches if each.feature == feature], np.int64)]
    for combination, keys in tables.items():
        if combination.features == (feature,):
            inverse = np.uint64(pow(int(feature_weights(1)[0]), -1, 2**64))
            solved = ((keys[:, None] - condition_sums(range(len(combination.conditions)))) * inverse).view(np.int64)
            found.append(solved[solved == solved.astype(np.int32)])
    return np.unique(np.concatenate(found))


def _seen_in_pairs(
    hashes: NDArray[np.int64],
    feature: int,
    tables: dict[Combination, NDArray[np.uint64]],
    seen: dict[int, NDArray[np.int64]],
) -> NDArray[np.bool_]:
    """For a feature that has no table of its own: which hashes make a stored key with some value of another feature."""
    is_known = np.zeros(len(hashes), bool)
    for combination, keys in tables.items():
        if len(combination.features) == 2 and feature in combination.features:
            weights = dict(zip(combination.features, feature_weights(2), strict=True))
            own = hashes.view(np.uint64)[:, None] * weights.pop(feature)
            other, weight = weights.popitem()
            for added in condition_sums(range(len(combination.conditions))):
                is_known |= np.isin(own + seen[other].view(np.uint64) * weight + added, keys).any(axis=1)
    return is_known
