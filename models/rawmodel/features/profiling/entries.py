"""What the choice of every kind shares: its result, the options for gaps, and the refusal of an odd cell."""

from typing import Any, NamedTuple

from rawmodel.features.profiling.columns import ColumnProfile, Form
from rawmodel.readers.cells import NULL_MARKS
from rawserve.signature.errors import InputError, show

OR_SPEC = "or set the column's kind in a spec file (--spec), or --exclude it"


class Choice(NamedTuple):
    """What to make of a column.

    `entry` is the feature as a spec file gives it, or None for a column that is left out.
    """

    entry: dict[str, Any] | None
    note: str = ""


def gaps(profile: ColumnProfile) -> dict[str, list[str]]:
    return {"missing_values": sorted(profile.gap_marks)} if profile.gap_marks else {}


def null_marks(profile: ColumnProfile) -> dict[str, list[str]]:
    """Among names, `NA` may be Namibia and `None` an answer, so only what programs write is a gap."""
    marks = sorted(profile.gap_marks.intersection([*NULL_MARKS, "NaN", "nan"]))
    return {"missing_values": marks} if marks else {}


def refusal(profile: ColumnProfile, form: Form, cause: str) -> InputError:
    place, value = profile.first[form]
    return InputError(f"{show(value)} {cause}", place)
