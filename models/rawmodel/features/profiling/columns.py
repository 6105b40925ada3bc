"""Profiles a column's values in one pass, in bounded memory."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from enum import IntEnum, auto
from types import NoneType
from typing import Any

import numpy as np

from rawmodel.readers.cells import GAP_MARKS as GAP_MARKS
from rawmodel.readers.cells import ROUNDED_ID, parse_list
from rawmodel.readers.dates import is_iso_time, may_be_code, read_date, starts_as_date
from rawmodel.readers.lists import parse_loose_list
from rawmodel.readers.parts import FolderValue
from rawserve._core import tokenise
from rawserve.signature.elements import INT64_MIN, UINT64_MAX
from rawserve.signature.refusals import AMBIGUOUS_DATE

SEPARATORS = "|;\x02"
"""The last is Hive's."""
ID_SEPARATORS = " ,"
"""These also stand in prose and in numbers, so they need more evidence."""

_SAMPLED_VALUES = 20_000
_TOKENISED_CHARS = 200
_FLOAT_SPELT = re.compile(r"-?(?:0|[1-9][0-9]*)\.0+")
_WHOLE = re.compile(r"[+-]?([0-9]+)(?:\.0*)?")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
# Groups must be thousands, so that an address, a version or a dotted date is a word.
_GROUPED = r"[0-9]{1,3}(?:,[0-9]{2})*([.,'\u2019\s])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+)?"
_WITH_COMMA = r"[0-9]+(?:[.,][0-9]+(?:[eE][+-]?[0-9]+)?)?"
_FORMATTED = re.compile(rf"[(+\u2212-]?[$€£¥]?\s?[+-]?(?:{_WITH_COMMA}|{_GROUPED})\s?[%$€£¥)]?")
_SPARK_VECTOR = re.compile(r"\([0-9]+, ?\[[0-9, ]*\], ?\[[-+.0-9Ee, ]*\]\)")
_WITH_UNIT = re.compile(r"-?[0-9][0-9,]*(?:[.,][0-9]+\s?|\s)[^\s0-9.,]{1,5}")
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
    LOOSE_LIST = auto()  # Such as {1,2} or [a, b], which may also be a word in brackets.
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
    if is_iso_time(text):
        return Form.TIME, text
    if (items := parse_list(text)) is not None:
        return Form.LIST, items
    if parse_loose_list(text) is not None:
        return Form.LOOSE_LIST, text
    return Form.SPARK_VECTOR if _SPARK_VECTOR.fullmatch(text) else Form.WORD, text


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


class Lists:
    """The lists of one column. `forms` counts their items, `items` samples the words, and `lengths` has at most two."""

    def __init__(self) -> None:
        self.rows = 0
        self.forms: Counter[Form] = Counter()
        self.items = ValueSample()
        self.lengths: set[int] = set()
        self.largest = 0
        self.has_floats = False

    @property
    def size(self) -> int:
        """Their one length, or 0."""
        return min(self.lengths) if len(self.lengths) == 1 else 0

    def add(self, items: list[Any], count: int) -> None:
        self.rows += count
        if len(self.lengths) < 2:
            self.lengths.add(len(items))
        for item in items:
            if found := classify(item):
                form, meaning = found
                self.forms[form] += count
                if form is Form.WORD:
                    self.items.add(meaning, count)
                elif form is Form.WHOLE and self.size:
                    self.largest = max(self.largest, abs(meaning))
                    self.has_floats = self.has_floats or "." in str(item)


class ColumnProfile:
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
        self.codes_or_dates = 0
        self.ambiguous_dates = 0
        self.other_dates = 0
        self.with_units = 0
        self.strings = 0
        self.round_wholes = 0
        self.with_commas = ValueSample()
        self.needs_tidying = False
        self.lists = Lists()
        self.separated: dict[str, Lists] = defaultdict(Lists)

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
                    self.needs_tidying = self.needs_tidying or not value.isascii()
                    if form is Form.WHOLE and "." in value and _FLOAT_SPELT.fullmatch(value):
                        self.float_spelt = self.float_spelt or value
                    elif form is Form.EXPONENT and not self.rounded and ROUNDED_ID.fullmatch(value):
                        self.rounded = locate(value)
                self._note(form, meaning, count)

    def _note(self, form: Form, meaning: Any, count: int) -> None:
        if form is Form.GAP_MARK:
            self.gap_marks.add(meaning)
        elif form is Form.LIST:
            self.lists.add(meaning, count)
        else:
            self.values.add(meaning, count)
            if form is Form.WHOLE:
                self.largest = max(self.largest, abs(meaning))
                self.least = min(self.least, meaning)
                self.round_wholes += count * (meaning % 100 == 0)
            elif form is Form.EXPONENT:
                self.largest_with_exponent = max(self.largest_with_exponent, abs(meaning))
            elif form in (Form.WORD, Form.FORMATTED):
                self._note_words(meaning, count)
            elif form is Form.LOOSE_LIST:
                self._note_words(meaning, count)
                self.lists.add(parse_loose_list(meaning) or [], count)

    def _note_words(self, text: str, count: int) -> None:
        self.words += count * (words := len(text.split()))
        self.with_units += count * bool(_WITH_UNIT.fullmatch(text))
        starts_as_number = text[0] in "-0123456789"
        if starts_as_number and may_be_code(text) and read_date(text):
            self.codes_or_dates += count
        elif starts_as_number and AMBIGUOUS_DATE.match(text):
            self.ambiguous_dates += count
        elif starts_as_number and starts_as_date(text):
            self.other_dates += count
        if not text.isascii():
            start = text[:_TOKENISED_CHARS]
            self.unspaced_characters += count * (len(tokenise(start, "words-2")) - len(tokenise(start)))
        may_be_tags = "," in text and words <= 3 * (text.count(",") + 1)
        if may_be_tags:
            self.with_commas.add(text, count)
        for separator in SEPARATORS + (ID_SEPARATORS if starts_as_number else "," * may_be_tags):
            if separator in text:
                self.separated[separator].add(text.split(separator), count)
