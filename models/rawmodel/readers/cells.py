"""What a cell's text means, where a spreadsheet or a data frame wrote it and JSON would have had a type."""

import ast
import re
import warnings
from typing import Any

from rawmodel.readers.numbers import read_amount
from rawserve._core import parse_json
from rawserve.signature.errors import InputError
from rawserve.signature.features import NUMBER_GAPS
from rawserve.signature.refusals import PLAIN_NUMBERS

HIVE_NULL = "\\N"
"""MySQL, PostgreSQL and ClickHouse write it too."""
NULL_MARKS = (HIVE_NULL, "NULL", "null", "#N/A", "<NA>", "NaT")
"""What programs write for a gap in a column of any kind, and nobody means as a name."""
_SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
_ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00")
SURE_GAPS = tuple(dict.fromkeys([*NUMBER_GAPS, *NULL_MARKS, *_SPREADSHEET_ERRORS, *_ZERO_DATES]))
"""What means a gap among numbers, ids or times."""
GAP_MARKS = (*SURE_GAPS, "?", "-")
"""With those that training takes for gaps, and says so. In accounts, a dash is zero."""

ROUNDED_ID = re.compile(r"[0-9](?:[.,][0-9]+)?[eE]\+(?:1[1-9]|[2-9][0-9])")
IDS_AS_TEXT = "a spreadsheet or a float column rounds long ids, so export the column as text or integers"

_WITH_EXPONENT = re.compile(r"[-+.,0-9]+[eE][-+]?[0-9]+")
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[-+.0-9e]++"""
_ARRAY = re.compile(rf"\[\s*+(?:{_ITEM})(?:\s++(?:{_ITEM}))++\s*\]")
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_ITEM})\)|({_ITEM})")


def parse_list(cell: str) -> list[Any] | None:
    """The list that a cell spells in JSON, or as Python or NumPy prints it; otherwise None."""
    text = cell.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        return list(parse_json(text.encode()))
    except (InputError, UnicodeError):
        return parse_printed_list(text)


def parse_printed_list(text: str) -> list[Any] | None:
    """The list that Python or NumPy printed as this text; otherwise None."""
    if _ARRAY.fullmatch(text):  # NumPy prints no commas, and Python would join ['a' 'b'] into one string.
        text = f"[{','.join(re.findall(_ITEM, text))}]"
    elif "np." in text:
        text = _NUMPY_SCALAR.sub(lambda match: match[1] or match[2], text)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return list(value) if isinstance(value, list | tuple) else None


def with_remedy(error: InputError) -> str:
    """The core's reason for refusing a value, with what to do about it in a file."""
    text = error.value if isinstance(error.value, str) else ""
    if error.code == "rounded_cell" or (error.code == "not_an_id" and _WITH_EXPONENT.fullmatch(text)):
        return f"{error.cause}; {IDS_AS_TEXT}"
    if error.code in ("not_a_number", "not_an_id") and str(error.value).lower() in ("true", "false"):
        return f"{error.cause}; a column of booleans is a category"
    if error.code in ("not_a_number", "not_an_id"):
        return f"{error.cause.removesuffix(f'; {PLAIN_NUMBERS}')}; {number_remedy(text)}"
    return error.cause


def number_remedy(cell: str) -> str:
    if (amount := read_amount(cell)) and len(meanings := sorted(set(amount.readings.values()))) > 1:
        return f"it may be {' or '.join(meanings)}, and the other cells do not settle which; {PLAIN_NUMBERS}"
    return PLAIN_NUMBERS if re.search("[0-9]", cell) else "correct it or leave the cell empty"
