"""The parts of an instant in UTC: those that a wrapped model takes, and training's three as keys of one vocabulary.

The keys are stored in files: hours are 0 to 23, weekdays 100 (Monday) to 106, and months 200 (January) to 211.
"""

from collections.abc import Callable
from typing import Any

FIRST_SECOND, LAST_SECOND = -62_135_596_800, 253_402_300_799
"""The start of the year 1, which was a Monday."""
_WEEKDAYS, _MONTHS = 100, 200

Divide = Callable[[Any, int], tuple[Any, Any]]


class Calendar:
    """Works out the parts, numbered as in pandas, of integers of any library that has +, - and * and this `divmod`.

    From the year 1 on no number here is negative, so a division may round either way. The date is by Neri and
    Schneider's method, in years that start in March, so that a leap day comes last.
    """

    def __init__(self, seconds: Any, divide: Divide) -> None:
        self._seconds, self._divide = seconds, divide
        self._days, self._of_day = divide(seconds - FIRST_SECOND, 86_400)
        self._century, of_century = divide((self._days + 306) * 4 + 3, 146_097)
        self._year, of_year = divide(divide(of_century, 4)[0] * 4 + 3, 1461)
        month, self._of_month = divide(divide(of_year, 4)[0] * 5 + 2, 153)
        self._carry, self.months_since_january = divide(month + 2, 12)

    def unix_time(self) -> Any:
        return self._seconds

    def year(self) -> Any:
        return self._century * 100 + self._year + self._carry

    def month(self) -> Any:
        return self.months_since_january + 1

    def day(self) -> Any:
        return self._divide(self._of_month, 5)[0] + 1

    def day_of_year(self) -> Any:
        years = self.year() - 1
        fourths, hundredths, four_hundredths = (self._divide(years, each)[0] for each in (4, 100, 400))
        return self._days - (years * 365 + fourths - hundredths + four_hundredths) + 1

    def weekday(self) -> Any:
        return self._divide(self._days, 7)[1]

    def hour(self) -> Any:
        return self._divide(self._of_day, 3600)[0]

    def minute(self) -> Any:
        return self._divide(self._divide(self._of_day, 60)[0], 60)[1]


def calendar_keys(seconds: Any, divide: Divide) -> list[Any]:
    """For a NumPy array or a tensor, with its `divmod`."""
    calendar = Calendar(seconds, divide)
    return [calendar.hour(), calendar.weekday() + _WEEKDAYS, calendar.months_since_january + _MONTHS]
