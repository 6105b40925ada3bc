"""Regular expressions for ONNX Runtime's `Tokenizer`, in the syntax of RE2.

RE2's own classes follow whichever Unicode it was built with, so these are read off the core's tokeniser.
"""

from collections.abc import Iterable
from functools import cache
from itertools import chain, groupby
from typing import NamedTuple

from rawserve._core import tokenise

CODE = r"^-?(?:0|[1-9][0-9]*)\.0+$"
"""A whole number that a data frame wrote as a float."""
CODE_DIGITS = r"-?[1-9][0-9]*|0"
KERAS_WORD, KERAS_PIECE = r"[^ \t-\r]+", r"[^[:punct:]]+"
"""What stands between ASCII's spaces, and between its punctuation."""
DOTTED_I = "\u0130"

_ASSIGNED = (range(0xD800), range(0xF900, 0x32000), range(0xE0000, 0xE0200))
"""Unicode 14 has no letter, number, mark or space outside these."""


class _Classes(NamedTuple):
    """Each is what stands between the brackets of a class."""

    space: str
    word: str
    mark: str
    spaced: str
    unspaced: str


def trimmed() -> str:
    """Matches a string without the spaces at its ends."""
    return "[^{0}](?s:.*[^{0}])?".format(_classes().space)


def token(tokeniser: str) -> str:
    space, word, mark, spaced, unspaced = _classes()
    words = {"words-1": f"[{word}]+", "words-2": f"[{unspaced}][{mark}]*|[{spaced}][{spaced}{mark}]*"}
    return f"{words[tokeniser]}|[^{space}]"


@cache
def final_sigma() -> str:
    """Matches a capital sigma that Unicode lowers to a final one: after a letter that has a case, and before none.

    On both sides it passes over marks, apostrophes and the like.
    """
    reaching = [each for each in map(chr, chain(*_ASSIGNED)) if f"A{each}\u03a3".lower()[-1] == "\u03c2"]
    cased = {each for each in reaching if f"{each}\u03a3".lower()[-1] == "\u03c2"}
    return r"[{0}][{1}]*\x{{3a3}}[{1}]*(?:[^{0}{1}]|$)".format(_ranges(cased), _ranges(set(reaching) - cased))


@cache
def _classes() -> _Classes:
    """Between two digits, a part of a word leaves one token, a space two, and any other character three."""
    counts = {each: len(tokenise(f"0{each}0")) for each in map(chr, chain(*_ASSIGNED))}
    word = [each for each, count in counts.items() if count == 1]
    unspaced = {each for each in word if tokenise(f"{each}0", "words-2")[-1] == "0"}
    marks = (each for each in word if len(tokenise(f"\u4e00{each}", "words-2")) == 1)
    spaces = (each for each, count in counts.items() if count == 2)
    return _Classes(*map(_ranges, (spaces, word, marks, set(word) - unspaced, unspaced)))


def _ranges(characters: Iterable[str]) -> str:
    numbered = enumerate(sorted(map(ord, characters)))
    runs = ([code for _, code in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0]))
    return "".join(rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}" for run in runs)
