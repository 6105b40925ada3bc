"""The error message for each code with which the core refuses input."""

import difflib
import math
import re
from typing import Any

from rawserve.signature.errors import InputError, LimitError, show
from rawserve.signature.limits import over_limit

PARAMETER_NAMES = ("top_k", "rank_by", "keep", "explain")
AMBIGUOUS_DATE = re.compile(r"\s*[0-3]?[0-9]([-/.])[0-3]?[0-9]\1(?:19|20)?[0-9]{2}(?:$|[ T,])")
PLAIN_NUMBERS = "write numbers as 1234.5, with no thousands separator, decimal comma or unit"
_FORMATTED = re.compile(r"-?[$€£¥(][0-9]|-?[0-9][0-9.]*+(?:[,' ][0-9]| ?[%$€£¥])")
_AS_ISO = "write it as 2025-03-04T09:30:00Z (ISO 8601), or as seconds since 1970"

# `{value}` is the first detail as JSON spells it, and `{0}`, `{1}` are the details as they are.
_CAUSES = {
    "json_not_utf8": "not valid JSON: the bytes are not UTF-8 (from byte {0} on); "
    "send UTF-8, or set Content-Encoding if they are compressed",
    "json_syntax": "not valid JSON: {0} at line {1}, column {2}",
    "not_a_request": 'the body is {value}; send a row, a list of rows or {{"instances": [...]}}',
    "rows_and_columns": 'send "instances" or "inputs", not both',
    "not_rows": "{value} is not a list of rows",
    "not_a_row": "{value} is not a row; send an object of feature names and values",
    "not_columns": "{value} is not an object of feature names and columns",
    "uneven_columns": "has {0} rows, but {1} has {2}",
    "also_in_context": "is also in the context; send it in one place",
    "required": "is missing, and this model has no stand-in for it",
    "required_plain": "is missing, and this model has no stand-in for it; "
    "send it, or give it a default with `rawmodel wrap`",
    "missing_number": "is missing, and this model cannot take NaN here; "
    "send a number, or give it a default with `rawmodel wrap`",
    "not_a_choice": "{value} is not among the values that this model was trained on, and it takes no others",
    "weights": "has {0} values, but {1} has {2}; send one weight for each",
    "not_an_id": "{value} is not an integer id",
    "id_range": "{value} does not fit 64 bits; an id is in -2^63..2^64-1",
    "rounded_id": "{value} is a float too large to hold an id exactly; send it as an integer or a string "
    "(in a data frame, use an Int64 or string column: a gap turns int64 into float64)",
    "integer_range": "{value} does not fit {1}; send an integer in {2}..{3}",
    "not_a_number": "{value} is not a number",
    "thousands_point": "{value} is ambiguous, as this model's training file had points between thousands; send a "
    "number with no quotes",
    "float_range": "{value} does not fit {1}; send a number within ±{2:.4g}",
    "not_a_time": "{value} is not a time; " + _AS_ISO,
    "time_range": "{value} is outside the years 1 to 9999; a number is seconds since 1970, or from 10^11 on "
    "milliseconds",
    "rounded_time": "{value} is a float too narrow to hold a time to the second; send an integer or a string",
    "not_a_flag": "{value} is not true or false",
    "not_a_string": "{value} is not a string",
    "broken_string": "{value} holds half of a surrogate pair, which is not text",
    "not_base64": "{value} is not UTF-8 text in base64",
    "not_utf8": "is not UTF-8 text",
    "not_a_list": "{value} is not a list",
    "null_item": "a list cannot hold null; leave the value out",
    "wrong_length": "has {0} values; send exactly {1}",
    "max_length": "has {0} values; send at most {1} (the model's max_length)",
    "not_a_list_cell": "{value} is not a list; write it as JSON, or give the feature a separator",
    "rounded_cell": "{value} looks like an id that lost digits",
    "data_not_a_list": 'its "data" is {value}, not a list',
    "data_nesting": 'its "data" is not nested as shape {0}',
    "data_length": "has {0} values, but shape {1} takes {2}",
    "string_past_end": "runs past the tensor's {0} bytes",
    "bytes_left_over": "has {0} bytes, but its {1} strings take {2}",
    "no_offsets": "is empty; send one more offset than there are rows, so [0] for no rows",
    "not_an_offset": "{value} is not an integer; send offsets as INT64",
    "first_offset": "is {value}; offsets start at 0",
    "offsets_fall": "is {value}, after {1}; offsets never fall",
    "last_offset": "is {value}; the last offset is the length of {1}, {2}",
}
# The code is the limit's setting, and the details are what was found and what is allowed.
_OVER_LIMIT = {
    "max_request_rows": "has {0} rows",
    "max_request_values": "the request has at least {0} values, counting the context once for each row "
    "unless the model pools it once",
    "max_list_values": "has {0} values",
    "max_string_chars": "has {0} characters",
    "max_nesting": "the JSON is nested at least {0} levels deep",
}
_WRONG_TYPE = ("not_an_id", "not_a_number", "not_a_time", "not_a_flag", "not_a_string", "not_a_list")
_FRAME_KEYS = ("columns", "index", "data", "schema", "dataframe_split", "dataframe_records")
"""Of pandas' other layouts in JSON, and MLflow's."""
_AS_RECORDS = 'send a data frame as a list of rows, as to_json(orient="records") writes it'
_TOO_LARGE = {
    "parameters_too_large": "holds over {0} values; send only the parameters that this service reads",
    "kept_too_large": "the context's fields would take over {0} bytes, sent back once for each row; keep fewer",
    "json_too_deep": "the JSON is nested too deeply to read",
    "json_too_large": 'the JSON holds too much beside the tensors\' "data"; send fewer tensors and parameters',
}


def explain(code: str, path: list[str | int], details: list[Any]) -> InputError:
    """The error for one of the core's faults. The core calls this, and raises the result."""
    error: InputError
    if code in _OVER_LIMIT:
        error = over_limit(_OVER_LIMIT[code].format(*details), details[1], code)
    elif code in _TOO_LARGE:
        error = LimitError(_TOO_LARGE[code].format(*details))
    elif code == "unknown_feature":
        error = unknown_feature(*details)
    elif code == "unknown_key":
        error = _unknown_key(*details)
    elif code == "not_a_time" and AMBIGUOUS_DATE.match(str(details[0])):
        error = InputError(f"{show(details[0])} is ambiguous, as its day and month may be in either order; {_AS_ISO}")
    elif code == "not_a_number" and isinstance(details[0], str) and _FORMATTED.match(details[0]):
        error = InputError(f"{show(details[0])} is not a number; {PLAIN_NUMBERS}")
    elif code == "outside_table":
        error = _outside_table(*details)
    elif code in _WRONG_TYPE and isinstance(details[0], dict | list) and _may_be_column(path):
        remedy = _AS_RECORDS if isinstance(details[0], dict) else 'columns go under "inputs"'
        error = InputError(f"{_CAUSES[code].format(value=show(details[0]))}; {remedy}")
    elif code == "no_known_feature":
        error = no_known_feature(*details)
    else:
        error = InputError(_CAUSES[code].format(*details, value=show(details[0]) if details else ""))
    error.code, error.path, error.value = code, tuple(path), details[0] if details else None
    error.place = format_place(error.path)
    return error


def _may_be_column(path: list[str | int]) -> bool:
    """A body that is an object of columns is read as one bare row, so its values are in no list of rows."""
    return not any(isinstance(step, int) for step in path) and path[:1] != ["context"]


def _outside_table(value: float, low: float, high: float) -> InputError:
    if math.isfinite(low) and low % 1:  # No table has such a bound, and a wrapped file's `log1p` does.
        return InputError(f"{show(value)} is too small; the model takes numbers above {low:.0f}")
    wanted = f"from {low:.0f} up" if high == float("inf") else f"in {low:.0f}..{high:.0f}"
    return InputError(f"{show(value)} is outside the table that it indexes; send an index {wanted}")


def format_place(path: tuple[str | int, ...]) -> str:
    """`("instances", 2, "tags", 0)` is `instances[2].tags[0]`."""
    place = ""
    for step in path:
        place += f"[{step}]" if isinstance(step, int) else f".{step}" if place else step
    return place


def unknown_feature(name: object, known: list[str]) -> InputError:
    sought, lowered = str(name)[:100].lower(), {feature.lower(): feature for feature in known}
    if name == "context":
        hint = 'a context goes beside "instances" or "inputs", not in a row'
    elif name == "parameters":
        hint = 'parameters go beside "instances" or "inputs", not in a row'
    elif name in _FRAME_KEYS or name == "0":
        hint = f"{_AS_RECORDS}; the model takes {_listing(known)}"
    elif nearest := difflib.get_close_matches(sought, lowered, n=1):
        hint = f"the nearest known one is {show(lowered[nearest[0]])}"
    elif difflib.get_close_matches(sought, ["instances", "inputs"], cutoff=0.8):
        hint = 'rows go under "instances", and columns under "inputs"'
    else:
        hint = f"the model takes {_listing(known)}; --ignore-unknown-features skips other names"
    return InputError(f"unknown feature {show(name)}; {hint}")


def no_known_feature(known: list[str]) -> InputError:
    return InputError(f"names no feature of this model, which takes {_listing(known)}")


def _unknown_key(name: str) -> InputError:
    if difflib.get_close_matches(name[:100].lower(), [*PARAMETER_NAMES, "parameters"], cutoff=0.7):
        hint = f'{", ".join(PARAMETER_NAMES)} go in "parameters"'
    else:
        hint = 'shared features go in "context"'
    return InputError(f"unknown key {show(name)} beside the rows; {hint}")


def _listing(names: list[str]) -> str:
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8)
