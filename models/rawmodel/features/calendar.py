"""The hour, weekday and month of an instant in UTC, as keys of one vocabulary.

The keys are stored in files: hours are 0 to 23, weekdays 100 (Monday) to 106, and months 200 (January) to 211.
"""

from collections.abc import Callable
from typing import Any

FIRST_SECOND = -62_135_596_800
"""The start of the year 1, which was a Monday."""
_WEEKDAYS, _MONTHS = 100, 200

Divide = Callable[[Any, int], tuple[Any, Any]]


def calendar_keys(seconds: Any, divide: Divide) -> list[Any]:
    """For a NumPy array or a tensor, with its `divmod`. No number here is negative, so a division may round either way.

    The month is by Neri and Schneider's method, in years that start in March, so that a leap day comes last.
    """
    days, of_day = divide(seconds - FIRST_SECOND, 86_400)
    of_century = divide(divide(4 * (days + 306) + 3, 146_097)[1], 4)[0]
    of_year = divide(divide(4 * of_century + 3, 1461)[1], 4)[0]
    month = divide(divide(5 * of_year + 2, 153)[0] + 2, 12)[1]
    return [divide(of_day, 3600)[0], divide(days, 7)[1] + _WEEKDAYS, month + _MONTHS]
