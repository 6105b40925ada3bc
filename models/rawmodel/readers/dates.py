"""Dates as spreadsheets, databases and logs write them, put in the order that the core reads.

The core alone says whether a date exists, and which instant it is.
"""

import re

from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError
from rawserve.signature.features import Datetime
from rawserve.signature.reader import Reader

ORDERS = ("day first", "month first", "year first")

_READER = Reader(Signature([Datetime(name="time", tensor="time", missing_values=())]))
_ISO_START = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:$|[Tt ][0-9]{2}:)")
_LIKE_A_CODE = re.compile(r"[0-9]{1,2}([-.])[0-9]{1,2}\1[0-9]{2}")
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


def read_seconds(text: str) -> int | None:
    """The time since 1970 that this text is in a request, or None if it is refused there."""
    try:
        return next(iter(_READER.read_columns({"time": [text]}).present(0).tolist()), None)
    except InputError:
        return None


def is_iso_time(cell: str) -> bool:
    """Whether it has the one spelling that nothing but a time has. A `datetime` feature takes more."""
    return bool(_ISO_START.match(cell)) and read_seconds(cell) is not None


def is_date_in_digits(digits: str) -> bool:
    """Whether the core reads 20250304 or 20250304093000 as that date, and not as a count since 1970."""
    if len(digits) not in (8, 14) or (seconds := read_seconds(digits)) is None:
        return False
    return seconds == read_seconds(f"{digits[:8]}T{digits[8:] or '00'}")


def may_be_code(cell: str) -> bool:
    """Products and chapters are numbered as 11.02.01 and 11-02-01 too."""
    return bool(_LIKE_A_CODE.fullmatch(cell))


def starts_as_date(cell: str) -> bool:
    return any(form.match(cell) for form in _FORMS)


def read_date(cell: str) -> dict[str, str]:
    """The cell as ISO 8601, under each of the `ORDERS` that fits it. Empty if it is no date."""
    match = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None)
    if match is None or (clock := _spell_clock(parts := match.groupdict())) is None:
        return {}
    if "first" not in parts:
        month = parts["month"] if parts["month"].isdigit() else str(_MONTHS.get(parts["month"].lower(), 0))
        text = _as_iso(parts["year"], month, parts["day"], clock)
        return dict.fromkeys(ORDERS, text) if text else {}
    first, second, last = match.group("first", "next", "year")
    days = [(last, second, first), (last, first, second)]
    is_padded = len(first + second) == 4
    if len(last) == 2 and parts["mark"] == ".":  # 1.2.10 and 10.15.07 are versions.
        days = days[:1] if is_padded else []
    elif len(last) == 2 and is_padded:
        days.append((first, second, last))
    spelt = {order: _as_iso(*day, clock) for order, day in zip(ORDERS, days, strict=False)}
    return {order: text for order, text in spelt.items() if text}


def _spell_clock(parts: dict[str, str]) -> str | None:
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    return f"{hour:02}:{parts['minute'] or '00'}:{parts['second'] or '00'}{parts['offset'] or ''}"


def _as_iso(year: str, month: str, day: str, clock: str) -> str | None:
    if len(year) == 2:
        if _THIS_CENTURY_BELOW <= int(year) < _LAST_CENTURY_FROM:
            return None
        year = ("20" if int(year) < _THIS_CENTURY_BELOW else "19") + year
    text = f"{year}-{month:0>2}-{day:0>2}T{clock}"
    return None if read_seconds(text) is None else text
