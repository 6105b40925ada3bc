"""Numbers that were read as times since 1970, but seem to mean something else."""

import re
from collections.abc import Iterator

from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.errors import show
from rawserve.signature.features import Datetime

_FIRST_YEAR_S = 365 * 86_400
_DATE_IN_DIGITS = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def misread_times(signature: Signature, rows: Columns) -> Iterator[str]:
    """A warning for each `datetime` whose values are all such as a spreadsheet's 45720, or 2025030409."""
    for position, feature in enumerate(signature.features):
        if isinstance(feature, Datetime) and len(seconds := rows.present(position)):
            is_early = abs(seconds).max() < _FIRST_YEAR_S
            if is_early or all(map(_DATE_IN_DIGITS.match, map(str, seconds))):
                doubt = "is always near 1970" if is_early else "looks like dates in digits"
                yield f"{show(feature.name)} {doubt}; a number is read as seconds, so write a date as 2025-03-04"
