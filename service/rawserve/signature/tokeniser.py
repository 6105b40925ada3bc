"""Tokeniser rules. A model file names its rule, so a rule never changes: a new one gets a new name."""

import re
import sys
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import groupby

_ASCII_WORDS = re.compile(r"[a-z0-9]+|\S")


@cache
def _unicode_words() -> re.Pattern[str]:
    # `\w` leaves out marks, which would cut a Devanagari word at every vowel sign.
    ranges = []
    for in_word, run in groupby(range(sys.maxunicode + 1), lambda code: unicodedata.category(chr(code))[0] in "LMN"):
        if in_word:
            codes = list(run)
            ranges.append(f"{chr(codes[0])}-{chr(codes[-1])}")
    return re.compile(f"[{''.join(ranges)}]+|\\S")


def _words_1(text: str) -> list[str]:
    """NFC, then lower case. A token is a run of letters, marks and numbers, or one other character but a space."""
    if text.isascii():
        return _ASCII_WORDS.findall(text.lower())
    return _unicode_words().findall(unicodedata.normalize("NFC", text).lower())


TOKENISERS: dict[str, Callable[[str], list[str]]] = {"words-1": _words_1}
