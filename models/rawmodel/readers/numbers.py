"""Numbers as spreadsheets format them: decimal commas, thousands separators, currency signs, brackets for a minus."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

POINT, COMMA = ".", ","
TWO_IDS = re.compile(r"([1-9][0-9]*),([1-9][0-9]*)")
"""A number with a decimal comma, or a list."""

_CURRENCY = "[$€£¥₹₩₽]"
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+]?)(?P<before>{_CURRENCY}?) ?(?P<inner>-?)(?P<digits>[0-9](?:[0-9.,' ]*[0-9])?)"
    rf"(?P<exponent>[eE][-+]?[0-9]+)? ?(?P<after>{_CURRENCY}?)(?P<trailing>-?)(?(open)\))"
)
# Groups must be thousands, or India's lakhs, so that an address, a version or a dotted date is no number.
_DIGITS = {
    POINT: re.compile(
        r"([0-9]+|[1-9][0-9]{0,2}(?P<gap>[,' ])[0-9]{3}(?:(?P=gap)[0-9]{3})*|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
        r"(?:\.(?P<fraction>[0-9]+))?"
    ),
    COMMA: re.compile(r"([0-9]+|[1-9][0-9]{0,2}(?P<gap>[.' ])[0-9]{3}(?:(?P=gap)[0-9]{3})*)(?:,(?P<fraction>[0-9]+))?"),
}
_TYPOGRAPHY = str.maketrans("\u2212\u2019", "-'")
_PANDAS_DURATION = re.compile(r"(-?[0-9]{1,9}) days \+?([0-9]{2}):([0-9]{2}):([0-9]{2}(?:\.[0-9]{1,9})?)")
_MOST_CHARS = 64


class Amount(NamedTuple):
    """A cell that holds a number. `readings` has its plain spelling under each decimal mark that fits it."""

    readings: dict[str, str]
    currency: str = ""


def read_amount(cell: str) -> Amount | None:
    if len(cell) > _MOST_CHARS:
        return None
    if not cell.isascii():
        # Only wide forms and spaces are folded: NFKC would also make 102 of 10².
        folded = (" " if each.isspace() else _narrow(each) for each in cell.translate(_TYPOGRAPHY))
        cell = "".join(folded)
    if not (match := _AMOUNT.fullmatch(cell)):
        return _read_duration(cell)
    signs = [each for each in match.group("open", "sign", "inner", "trailing") if each]
    if len(signs) > 1 or (match["before"] and match["after"]):
        return None
    sign = "-" if signs and signs != ["+"] else ""
    readings = {}
    for mark, pattern in _DIGITS.items():
        if parts := pattern.fullmatch(match["digits"]):
            fraction = f".{parts['fraction']}" if parts["fraction"] else ""
            readings[mark] = f"{sign}{re.sub('[^0-9]', '', parts[1])}{fraction}{match['exponent'] or ''}"
    return Amount(readings, match["before"] or match["after"]) if readings else None


def _narrow(character: str) -> str:
    return unicodedata.normalize("NFKC", character) if unicodedata.east_asian_width(character) == "F" else character


def _read_duration(cell: str) -> Amount | None:
    """In seconds, as the same column is when it is saved as Parquet."""
    if not (match := _PANDAS_DURATION.fullmatch(cell)):
        return None
    seconds = sum(Decimal(part) * unit for part, unit in zip(match.groups(), (86_400, 3600, 60, 1), strict=True))
    return Amount(dict.fromkeys(_DIGITS, format(seconds, "f")))
