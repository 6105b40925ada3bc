"""Tokens, `tidy` and `lower` against release 1's definitions, which were Python's own functions with Unicode 14.

Ideographs, Hangul syllables and private use are only sampled, unless `RAWSERVE_ALL_UNICODE=1` is set.
"""

import os
import re
import sys
import unicodedata
from itertools import groupby, product

import pytest

from rawserve._core import tokenise
from rawserve.signature.batch import Signature
from rawserve.signature.features import Category
from rawserve.signature.reader import Reader

pytestmark = pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="needs Python 3.11's Unicode tables")

EXHAUSTIVE = bool(os.environ.get("RAWSERVE_ALL_UNICODE"))
UNIFORM = ("CJK UNIFIED", "HANGUL SYLLABLE", "unnamed")
CONTEXTS = ["{}", "a{}b", "{}Σ", "Α{}Σ", "ΑΣ{}", "ΑΣ{}Α", "{}\u0301\u0323", "e\u0301{}\u0323"]  # noqa: RUF001


@pytest.fixture(scope="module")
def characters():
    categories = ((chr(code), unicodedata.category(chr(code))) for code in range(sys.maxunicode + 1))
    assigned = [(character, category) for character, category in categories if category not in ("Cn", "Cs")]
    return [
        character
        for character, category in assigned
        if EXHAUSTIVE
        or ord(character) % 97 == 0
        or category not in ("Lo", "Co")
        or not unicodedata.name(character, "unnamed").startswith(UNIFORM)
    ]


def words(text):
    lowered = unicodedata.normalize("NFC", text).lower()
    tokens = []
    for in_word, run in groupby(lowered, lambda character: unicodedata.category(character)[0] in "LMN"):
        piece = "".join(run)
        tokens += [piece] if in_word else re.findall(r"\S", piece)
    return tokens


def differences(texts):
    signature = Signature([Category(name=option, tensor=option, **{option: True}) for option in ("tidy", "lower")])
    tensors = signature.collate(Reader(signature).read_columns({"tidy": texts, "lower": texts})).tensors
    return [
        ascii(text)
        for text, tidied, lowered in zip(texts, tensors["tidy"], tensors["lower"], strict=True)
        if (tidied, lowered, tokenise(text)) != (unicodedata.normalize("NFC", text.strip()), text.lower(), words(text))
    ]


@pytest.mark.parametrize("context", CONTEXTS, ids=ascii)
def test_every_character_is_cleaned_and_tokenised_as_in_release_1(characters, context):
    assert differences([context.format(character) for character in characters]) == []


def test_every_canonical_decomposition_composes_as_in_release_1(characters):
    texts = []
    for character in characters:
        if (parts := unicodedata.normalize("NFD", character)) != character:
            nearly_whole = unicodedata.normalize("NFC", parts[:-1]) + parts[-1]
            texts += [parts, nearly_whole, parts[0] + parts[:0:-1], parts[0] + "\u0334" + parts[1:], parts.upper()]
    assert differences(texts) == []


def test_combining_marks_are_ordered_as_in_release_1(characters):
    marks = [character for character in characters if unicodedata.combining(character)]
    one_of_each_class = {unicodedata.combining(mark): mark for mark in marks}.values()
    pairs = product(marks, marks if EXHAUSTIVE else one_of_each_class)
    assert differences([f"a{first}{second}" for first, second in pairs]) == []
