"""Dates and times as spreadsheets, databases and logs write them, turned into ISO 8601."""

import re
from datetime import datetime

ORDERS = ("day first", "month first", "year first")

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: at for at, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)}
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_CLOCK = (
    r"(?:(?:,? +|[T:])(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,:][0-9]+)?)?"
    r"\s?(?P<half>[AP]M)? ?(?:Z|UTC|GMT|(?P<offset>[-+][0-9]{2}(?::?[0-9]{2})?))?)?"
)
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FORMS = [
    re.compile(day + _CLOCK, re.IGNORECASE)
    for day in (
        r"(?P<year>[12][0-9]{3}|9999)(?P<mark>[-/.])(?P<month>[0-9]{1,2})(?P=mark)(?P<day>[0-9]{1,2})",
        rf"(?P<first>[0-9]{{1,2}})(?P<mark>[-/.])(?P<next>[0-9]{{1,2}})(?P=mark){_YEAR}",
        rf"{_WEEKDAY}(?P<day>[0-9]{{1,2}})\.?[-/ ]?(?P<month>[a-z]{{3,9}})\.?[-/ ]?{_YEAR}",
        rf"{_WEEKDAY}(?P<month>[a-z]{{3,9}})\.? +(?P<day>[0-9]{{1,2}}),? (?P<year>[0-9]{{4}})",
    )
]
_THIS_CENTURY_BELOW, _LAST_CENTURY_FROM = 40, 69
"""Programs disagree about the century of the years between these."""


def read_date(cell: str) -> dict[str, str]:
    """The cell as ISO 8601, under each of the `ORDERS` that fits it. Empty if it is no date."""
    match = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None)
    if match is None:
        return {}
    parts = match.groupdict()
    if "first" not in parts:
        month = parts["month"] if parts["month"].isdigit() else str(_MONTHS.get(parts["month"].lower(), 0))
        days = [(parts["year"], month, parts["day"])] * len(ORDERS)
    else:
        first, second, last = match.group("first", "next", "year")
        days = [(last, second, first), (last, first, second)]
        is_padded = len(first + second) == 4
        if len(last) == 2 and parts["mark"] == ".":  # 1.2.10 and 10.15.07 are versions.
            days = days[:1] if is_padded else []
        elif len(last) == 2 and is_padded:
            days.append((first, second, last))
    spelt = {order: _as_iso(*day, parts) for order, day in zip(ORDERS, days, strict=False)}
    return {order: text for order, text in spelt.items() if text}


def _as_iso(year_digits: str, month: str, day: str, parts: dict[str, str]) -> str | None:
    year, hour = int(year_digits), int(parts["hour"] or 0)
    if len(year_digits) == 2:
        if _THIS_CENTURY_BELOW <= year < _LAST_CENTURY_FROM:
            return None
        year += 2000 if year < _THIS_CENTURY_BELOW else 1900
    if parts["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    try:
        moment = datetime(year, int(month), int(day), hour, int(parts["minute"] or 0), int(parts["second"] or 0))
    except ValueError:
        return None
    return moment.isoformat() + (parts["offset"] or "")
