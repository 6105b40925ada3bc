"""How training spelt gaps, booleans and whole numbers. A model has no strings, but shows which hashes it has seen."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.readers.values import hash_values
from rawmodel.wrapping.catboost.model import CatBoostModel
from rawmodel.wrapping.catboost.seen import seen_hashes
from rawserve.signature.hashing import Hashing

HASHING = Hashing(function="city64", buckets=2**32)
_SURE_GAPS = ("nan", "NaN", "NaT", "<NA>", "__missing__", "<missing>", "__NA__", "_NA_")
_LIKELY_GAPS = ("null", "NULL", "missing", "Missing", "MISSING")
_LONE_GAPS = ("", "None")
"""Often a value, as of a house with no garage, so each is the fill only if the model knows no other candidate."""
_MAYBE_GAPS = (
    "NA", "N/A", "n/a", "none", "unknown", "Unknown", "UNKNOWN", "UNK", "other", "Other", "?",
    "-1", "-1.0", "-999", "-999.0",
)  # fmt: skip
"""Each is as likely to be a value of its own."""
_WORDS = (("false", "true"), ("False", "True"), ("FALSE", "TRUE"))
_BOOLEANS = (*_WORDS, ("0", "1"), ("0.0", "1.0"))
_MOST_BOOLEAN_VALUES = 3
_CODES, _SMALL_CODES, _LEAST_CODE_SHARE = range(-1000, 1_000_000), 10_000, 0.01


class Spelling(NamedTuple):
    """One feature's hashes, its fill for gaps, other candidates for that, and what other spellings mean.

    `has_unfound_codes` says that whole numbers were spelt as `12.0`, and that `aliases` may not have them all.
    """

    seen: NDArray[np.int64]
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
    ranks = [_known(texts, seen) for texts in (_SURE_GAPS, _LIKELY_GAPS, (*_LONE_GAPS, *_MAYBE_GAPS))]
    surest: list[str] = next(filter(None, ranks), [])
    gap, codes = surest[0] if len(surest) == 1 and surest[0] not in _MAYBE_GAPS else None, _code_aliases(seen)
    rivals = [text for text in chain(*ranks) if text != gap and not (gap in _SURE_GAPS and text in _MAYBE_GAPS)]
    has_unfound_codes = bool(codes) and len(codes) + (gap is not None) < len(seen)
    return Spelling(seen, gap, rivals, codes | _boolean_aliases(seen), has_unfound_codes)


def _known(texts: Sequence[str], seen: NDArray[np.int64]) -> list[str]:
    return list(compress(texts, np.isin(hashes_of(texts), seen)))


def _boolean_aliases(seen: NDArray[np.int64]) -> dict[str, str]:
    """Among many values, only a whole pair of words is true and false."""
    for pair in _BOOLEANS:
        known = _known(pair, seen)
        if (known and len(seen) <= _MOST_BOOLEAN_VALUES) or (len(known) == 2 and pair in _WORDS):
            return _unseen({word: own for words in _WORDS for word, own in zip(words, pair, strict=True)}, seen)
    return {}


def _unseen(aliases: dict[str, str], seen: NDArray[np.int64]) -> dict[str, str]:
    """A spelling that the model has seen is a value of its own."""
    return dict(compress(aliases.items(), ~np.isin(hashes_of(aliases), seen)))


@cache
def _float_codes() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Their hashes in order, and the code of each."""
    hashes = hashes_of(f"{code}.0" for code in _CODES)
    return hashes[order := hashes.argsort()], order + _CODES.start


def _code_aliases(seen: NDArray[np.int64]) -> dict[str, str]:
    """One gap makes a data frame's whole numbers floats, so that training has `12.0` where a request has `12`.

    One value in 4,000 matches some code by chance, so a few among many, or one large code alone, prove nothing.
    """
    hashes, codes = _float_codes()
    spans = zip(hashes.searchsorted(seen).tolist(), hashes.searchsorted(seen, "right").tolist(), strict=True)
    found = [codes[at] for start, end in spans for at in range(start, end)]  # Two codes may have one hash.
    is_lone = len(found) == 1 and found[0] >= _SMALL_CODES and len(seen) > 2
    if is_lone or len(found) <= _LEAST_CODE_SHARE * len(seen):
        return {}
    return _unseen({str(code): f"{code}.0" for code in found}, seen)
