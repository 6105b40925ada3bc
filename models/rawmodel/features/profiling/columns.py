"""What one pass learns about a column, in memory that does not follow the number of rows."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from enum import IntEnum, auto
from types import NoneType
from typing import Any

import numpy as np

from rawmodel.readers.cells import ROUNDED_ID, parse_list
from rawmodel.readers.parts import FolderValue
from rawserve._core import tokenise
from rawserve.signature.elements import INT64_MIN, UINT64_MAX
from rawserve.signature.features import NUMBER_GAPS
from rawserve.signature.refusals import AMBIGUOUS_DATE

GAP_MARKS = (*NUMBER_GAPS, "?", "-", "#N/A", "\\N", "<NA>", "NaT")
SEPARATORS = "|;"
ID_SEPARATORS = " ,"
"""These also stand in prose and in numbers, so they part only ids."""

_SAMPLED_VALUES = 20_000
_TOKENISED_CHARS = 200
_FLOAT_SPELT = re.compile(r"-?(?:0|[1-9][0-9]*)\.0+")
_WHOLE = re.compile(r"[+-]?([0-9]+)(?:\.0*)?")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
# Groups must be thousands, so that an address, a version or a dotted date is a word.
_GROUPED = r"[0-9]{1,3}(?:,[0-9]{2})*([.,'\u2019\s])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+)?"
_WITH_COMMA = r"[0-9]+(?:[.,][0-9]+(?:[eE][+-]?[0-9]+)?)?"
_FORMATTED = re.compile(rf"[(+\u2212-]?[$€£¥]?\s?[+-]?(?:{_WITH_COMMA}|{_GROUPED})\s?[%$€£¥)]?")
_TIME = re.compile(
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(?:[Tt ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]{1,9})?)?(?:[Zz]| Z| UTC| ?[+-][0-9]{2}(?::?[0-9]{2})?)?)?"
)
_OTHER_DATE = re.compile(r"(?:19|20)[0-9]{2}[-/.][0-9]{1,2}[-/.][0-9]{1,2}\b|[0-9]{1,2}[-/ ][A-Za-z]{3}[-/ ][0-9]{4}")
_SPARK_VECTOR = re.compile(r"\([0-9]+, ?\[[0-9, ]*\], ?\[[-+.0-9Ee, ]*\]\)")
_SPARK_FIELDS = {"type", "values"}
_NEVER_ROUNDED_BELOW = 2**24


class Form(IntEnum):
    """How a value is written, which is the evidence for its column's kind."""

    GAP_MARK = auto()
    WHOLE = auto()
    DECIMAL = auto()
    EXPONENT = auto()
    DIGITS = auto()  # No quantity is written so: a leading zero, or more than 64 bits.
    FORMATTED = auto()  # A number for people: a decimal comma, thousands separators, a currency or percent sign.
    BOOLEAN = auto()
    TIME = auto()
    WORD = auto()
    LIST = auto()
    SPARK_VECTOR = auto()
    OTHER = auto()


NUMERIC = (Form.WHOLE, Form.DECIMAL, Form.EXPONENT)


def classify(value: object) -> tuple[Form, Any] | None:
    """A value's form and its meaning in that form, or None for a missing value."""
    if isinstance(value, str):
        is_padded = isinstance(value, FolderValue) and value.isascii() and value.isdigit()
        return _classify_text((value.lstrip("0") or "0") if is_padded else value.strip())
    if isinstance(value, bool | np.bool_):
        return Form.BOOLEAN, "true" if value else "false"
    if isinstance(value, int | np.integer):
        return (Form.WHOLE if INT64_MIN <= int(value) <= UINT64_MAX else Form.DIGITS), int(value)
    if isinstance(value, float | np.floating | Decimal):
        number = float(value)
        if number != number:
            return None
        return (
            (Form.WHOLE, int(number)) if number.is_integer() and abs(number) <= UINT64_MAX else (Form.DECIMAL, number)
        )
    if isinstance(value, list | tuple | np.ndarray):
        return Form.LIST, list(value)
    if isinstance(value, dict) and value.keys() >= _SPARK_FIELDS:
        return Form.SPARK_VECTOR, ""
    return None if value is None else (Form.OTHER, type(value).__name__)


def _classify_text(text: str) -> tuple[Form, Any] | None:
    if not text:
        return None
    if len(text) < 19 and text.isdigit() and text.isascii() and text[0] != "0":  # The commonest cell, made quick.
        return Form.WHOLE, int(text)
    if text in GAP_MARKS:
        return Form.GAP_MARK, text
    if match := _WHOLE.fullmatch(text):
        digits = match[1]
        if len(digits) > 20 or (len(digits) > 1 and digits[0] == "0"):
            return Form.DIGITS, text
        return classify(int(text.partition(".")[0]))
    if match := _DECIMAL.fullmatch(text):
        number = float(text)
        if match[1] and abs(number) < _NEVER_ROUNDED_BELOW:
            return classify(number)
        return (Form.EXPONENT if match[1] else Form.DECIMAL), number
    if _FORMATTED.fullmatch(text):
        return Form.FORMATTED, text
    if text.lower() in ("true", "false", "yes", "no"):
        return Form.BOOLEAN, text.lower()
    if _is_time(text):
        return Form.TIME, text
    if _SPARK_VECTOR.fullmatch(text):
        return Form.SPARK_VECTOR, text
    items = parse_list(text)
    return (Form.WORD, text) if items is None else (Form.LIST, items)


def _is_time(text: str) -> bool:
    """Only the spellings that nothing else has. A `datetime` feature takes more."""
    try:
        return bool(_TIME.fullmatch(text) and datetime.fromisoformat(text[:16]))
    except ValueError:
        return False


class ValueSample:
    """Exact counts for the values whose hash is a multiple of a step, which doubles whenever they are too many."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._step = 1

    def add(self, value: object, count: int) -> None:
        key = zlib.crc32(repr(value).encode())
        if key % self._step == 0:
            self._counts[key] += count
            if len(self._counts) > _SAMPLED_VALUES:
                self._step *= 2
                self._counts = Counter({key: rows for key, rows in self._counts.items() if key % self._step == 0})

    @property
    def distinct(self) -> int:
        return len(self._counts) * self._step

    @property
    def singles(self) -> int:
        """How many values occur once."""
        return sum(count == 1 for count in self._counts.values()) * self._step


class Profile:
    """What one column holds, gathered a chunk at a time.

    `forms` counts the rows in each form, and `first` has the place and value of each form's first row.
    """

    def __init__(self) -> None:
        self.forms: Counter[Form] = Counter()
        self.first: dict[Form, tuple[str, object]] = {}
        self.values = ValueSample()
        self.gap_marks: set[str] = set()
        self.largest = 0
        self.least = UINT64_MAX
        self.largest_with_exponent = 0.0
        self.float_spelt = ""
        self.rounded: tuple[str, object] | None = None
        self.words = 0
        self.unspaced_characters = 0
        self.ambiguous_dates = 0
        self.other_dates = 0
        self.strings = 0
        self.separated: Counter[str] = Counter()
        self.pieces: Counter[str] = Counter()
        self.whole_pieces: Counter[str] = Counter()
        self.item_forms: Counter[Form] = Counter()
        self.lengths: set[int] = set()

    @property
    def present(self) -> int:
        return self.forms.total() - self.forms[Form.GAP_MARK]

    @property
    def repeated_share(self) -> float:
        """The share of rows whose value occurs in another row too."""
        return 1 - self.values.singles / max(self.present, 1)

    def count(self, *forms: Form) -> int:
        return sum(self.forms[form] for form in forms)

    def add(self, column: Sequence[object], place: Callable[[int], str]) -> None:
        counted: Iterable[tuple[object, int]]
        try:
            if len(set(map(type, column)) - {NoneType}) == 1:
                counted = Counter(column).items()
            else:  # With its type, because True, 1 and 1.0 are one key.
                typed = Counter(zip(map(type, column), column, strict=True))
                counted = [(value, count) for (_, value), count in typed.items()]
        except TypeError:
            counted = [(value, 1) for value in column]

        def locate(value: object) -> tuple[str, object]:
            return place(next(index for index, other in enumerate(column) if other is value)), value

        for value, count in counted:
            if found := classify(value):
                form, meaning = found
                if form not in self.first:
                    self.first[form] = locate(value)
                self.forms[form] += count
                if isinstance(value, str) and form is not Form.GAP_MARK:
                    self.strings += count
                    if form is Form.WHOLE and "." in value and _FLOAT_SPELT.fullmatch(value):
                        self.float_spelt = self.float_spelt or value
                    elif form is Form.EXPONENT and not self.rounded and ROUNDED_ID.fullmatch(value):
                        self.rounded = locate(value)
                self._note(form, meaning, count)

    def _note(self, form: Form, meaning: Any, count: int) -> None:
        if form is Form.GAP_MARK:
            self.gap_marks.add(meaning)
        elif form is Form.LIST:
            self.item_forms.update(found[0] for found in map(classify, meaning) if found)
            if len(self.lengths) < 2:
                self.lengths.add(len(meaning))
        else:
            self.values.add(meaning, count)
            if form is Form.WHOLE:
                self.largest = max(self.largest, abs(meaning))
                self.least = min(self.least, meaning)
            elif form is Form.EXPONENT:
                self.largest_with_exponent = max(self.largest_with_exponent, abs(meaning))
            elif form in (Form.WORD, Form.FORMATTED):
                self._note_words(meaning, count)

    def _note_words(self, text: str, count: int) -> None:
        self.words += count * len(text.split())
        starts_as_number = text[0] in "-0123456789"
        if starts_as_number and AMBIGUOUS_DATE.match(text):
            self.ambiguous_dates += count
        elif starts_as_number and _OTHER_DATE.match(text):
            self.other_dates += count
        if not text.isascii():
            start = text[:_TOKENISED_CHARS]
            self.unspaced_characters += count * (len(tokenise(start, "words-2")) - len(tokenise(start)))
        for separator in SEPARATORS + ID_SEPARATORS * starts_as_number:
            if separator in text:
                self._note_pieces(separator, text, count)

    def _note_pieces(self, separator: str, text: str, count: int) -> None:
        forms = [found[0] for found in map(classify, text.split(separator)) if found]
        self.separated[separator] += count
        self.pieces[separator] += count * len(forms)
        self.whole_pieces[separator] += count * forms.count(Form.WHOLE)
