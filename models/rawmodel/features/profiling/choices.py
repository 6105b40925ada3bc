"""From a column's profile to its entry in a spec. A column's name is never evidence."""

from typing import Any, NamedTuple

from rawmodel.features.profiling.columns import ID_SEPARATORS, NUMERIC, SEPARATORS, Form, Profile
from rawmodel.readers.cells import IDS_AS_TEXT, PLAIN_NUMBERS
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import NUMBER_GAPS, TIME_GAPS

_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 2**53
_SPREADSHEET_ROUNDS_FROM = 10**11
_NEARLY_ALL = 0.9
_FROM_1990, _UNTIL_2040 = 631_152_000, 2_208_988_800
_OR_SPEC = "or set the column's kind in a spec file (--spec), or --exclude it"


class Choice(NamedTuple):
    """What to make of a column.

    `entry` is the feature as a spec file gives it, or None for a column that is left out.
    """

    entry: dict[str, Any] | None
    note: str = ""


def choose(profile: Profile, untyped: bool) -> Choice:
    """A column that says nothing is still a feature, so that clients may send the rows that they have."""
    tidy = {"tidy": True} if untyped else {}
    if Form.SPARK_VECTOR in profile.forms:
        return Choice(None, "is left out, because it holds Spark vectors; save the raw columns, or vector_to_array")
    if Form.OTHER in profile.forms:
        return Choice(None, "is left out, because it holds values that no kind of feature takes")
    if not profile.present:
        return Choice({"kind": "category", **tidy}, "has no values")
    if profile.forms[Form.LIST] * 2 > profile.present or (Form.LIST in profile.forms and not untyped):
        return _choose_list(profile, tidy)
    if profile.count(*NUMERIC) == profile.present:
        return _note_epoch(profile, _choose_number(profile))
    if profile.forms[Form.TIME] == profile.present:
        unusual = sorted(profile.gap_marks.difference(TIME_GAPS))
        return Choice({"kind": "datetime", **({"missing_values": [*TIME_GAPS, *unusual]} if unusual else {})})
    if separated := _choose_separated(profile, tidy):
        return separated
    _refuse_damaged_numbers(profile, untyped)
    if profile.forms[Form.BOOLEAN] == profile.present:
        return Choice({"kind": "category", **tidy, "lower": True})
    if doubt := _doubt_times(profile):
        return Choice({"kind": "category", **tidy, **_rarely_repeated(profile)}, doubt)
    # Chinese and Japanese words average about two characters.
    distinct, words = profile.values.distinct, profile.words + profile.unspaced_characters / 2
    if words >= 3 * profile.present and (distinct > 100 or distinct * 2 > profile.present):
        tokeniser = {"tokeniser": "words-2"} if profile.unspaced_characters * 10 > profile.words else {}
        return Choice({"kind": "text", "pooling": "sqrtn", **tokeniser})
    if untyped and profile.rounded:
        place, value = profile.rounded
        raise InputError(f"{show(value)} looks like an id that lost digits; {IDS_AS_TEXT}, or --exclude it", place)
    mixed = profile.count(*NUMERIC) * 2 > profile.present and Form.DIGITS not in profile.forms
    note = "mixes numbers and words, and is read as categories" if mixed else ""
    if untyped and (spelt := profile.float_spelt):
        whole = show(spelt.partition(".")[0])
        note = (note and f"{note}; it ") + f"has {show(spelt)}, which is read as {whole}, in requests too"
    return Choice({"kind": "category", **tidy, **_rarely_repeated(profile)}, note)


def _doubt_times(profile: Profile) -> str | None:
    if profile.ambiguous_dates * 2 > profile.present:
        cause = "holds dates whose day and month may be in either order"
        return f"{cause}, and is read as categories; write them as 2025-03-04 to use them as times"
    if profile.other_dates * 2 > profile.present:
        return "holds dates that are not ISO 8601, and is read as categories; write them as 2025-03-04 09:30 for times"
    if profile.forms[Form.TIME] * 2 > profile.present:
        place, value = next(first for form, first in profile.first.items() if form not in (Form.TIME, Form.GAP_MARK))
        return f"holds times, but is read as categories because of {show(value)} ({place})"
    return None


def _note_epoch(profile: Profile, choice: Choice) -> Choice:
    """Ids may lie in this range too, so an integer is never taken for a time."""
    fits = (unit * _FROM_1990 <= profile.least < profile.largest < unit * _UNTIL_2040 for unit in (1, 1000))
    if choice.note or not any(fits):
        return choice
    return choice._replace(note="may hold times since 1970; if so, give it {kind: datetime} in a spec file (--spec)")


def _rarely_repeated(profile: Profile) -> dict[str, int]:
    """A value that names one row could only be memorised."""
    return {"min_count": 2} if profile.repeated_share < 0.5 else {}


def _gaps(profile: Profile) -> dict[str, list[str]]:
    return {"missing_values": sorted(profile.gap_marks)} if profile.gap_marks else {}


def _choose_number(profile: Profile) -> Choice:
    whole = Form.DECIMAL not in profile.forms
    repeated = profile.repeated_share >= 0.5
    # Where every id was rounded, only their size and their repeats tell them from quantities.
    all_rounded = repeated and _SPREADSHEET_ROUNDS_FROM <= profile.largest_with_exponent <= 2**64
    if whole and Form.EXPONENT in profile.forms and (profile.largest >= _SPREADSHEET_ROUNDS_FROM or all_rounded):
        cause = "looks like an id that a spreadsheet rounded, or a data frame's float column"
        raise _refusal(profile, Form.EXPONENT, f"{cause}; export the column as text or integers, {_OR_SPEC}")
    if whole and profile.largest >= (_EXACT_IN_FLOAT32 if repeated else _EXACT_IN_FLOAT64):
        return Choice({"kind": "id", **_rarely_repeated(profile), **_gaps(profile)})
    entry: dict[str, Any] = {"kind": "number"}
    if repeated and profile.forms[Form.WHOLE] >= _NEARLY_ALL * profile.present:
        entry["codes"] = True
    if unusual := sorted(profile.gap_marks.difference(NUMBER_GAPS)):
        entry["missing_values"] = [*NUMBER_GAPS, *unusual]
        return Choice(entry, f"has {' and '.join(map(show, unusual))}, which is read as a missing number")
    if whole and profile.present >= 20 and profile.repeated_share < 0.05 and profile.largest <= 2 * profile.present:
        return Choice(entry, "looks like a row number; --exclude it unless its size means something")
    return Choice(entry)


def _choose_list(profile: Profile, tidy: dict[str, bool]) -> Choice:
    for form in profile.forms:
        if form not in (Form.LIST, Form.GAP_MARK):
            raise _refusal(profile, form, f"is in a column of lists; write it as a JSON list, {_OR_SPEC}")
    items = set(profile.item_forms)
    if items & {Form.LIST, Form.SPARK_VECTOR, Form.OTHER}:
        return Choice(None, "is left out, because its lists hold lists or objects")
    if items == {Form.WHOLE}:
        return Choice({"kind": "id_list", "pooling": "sqrtn", **_gaps(profile)})
    if not items or not items.issubset(NUMERIC):
        return Choice({"kind": "category_list", "pooling": "sqrtn", **tidy, **_gaps(profile)})
    if len(profile.lengths) > 1:
        return Choice(None, "is left out, because its lists of numbers differ in length")
    return Choice({"kind": "vector", "size": min(profile.lengths), **_gaps(profile)})


def _choose_separated(profile: Profile, tidy: dict[str, bool]) -> Choice | None:
    """Short pieces between separators in a fair share of the rows; prose has long ones."""
    may_be_numbers = profile.forms[Form.WORD] * 10 <= profile.forms[Form.FORMATTED]  # Such as 1,234 and 12 345.
    for separator in SEPARATORS + ID_SEPARATORS * (not may_be_numbers):
        rows, pieces = profile.separated[separator], profile.pieces[separator]
        entry = {"separator": separator, "pooling": "sqrtn"}
        if rows and rows + profile.forms[Form.WHOLE] == profile.present and profile.whole_pieces[separator] == pieces:
            return Choice({"kind": "id_list", **entry, **_gaps(profile)})
        if separator in ID_SEPARATORS:
            continue
        if rows * 20 >= profile.present and profile.words < 3 * (pieces + profile.present - rows):
            return Choice({"kind": "category_list", **entry, **tidy})
    return None


def _refuse_damaged_numbers(profile: Profile, untyped: bool) -> None:
    """A column that is numbers but for a few cells must not turn into categories."""
    if not untyped and profile.strings == profile.present:
        return
    numbers = profile.count(*NUMERIC, Form.FORMATTED)
    if Form.FORMATTED in profile.forms and numbers >= _NEARLY_ALL * profile.present:
        raise _refusal(profile, Form.FORMATTED, f"is not a plain number; {PLAIN_NUMBERS}, {_OR_SPEC}")
    others = profile.present - numbers
    if Form.DIGITS in profile.forms and Form.DECIMAL not in profile.forms:
        return
    if numbers > others and (others == 1 or numbers >= _NEARLY_ALL * profile.present or Form.DECIMAL in profile.forms):
        form = next(form for form in profile.forms if form not in (*NUMERIC, Form.GAP_MARK))
        raise _refusal(profile, form, f"is in a column of numbers; correct it or leave the cell empty, {_OR_SPEC}")


def _refusal(profile: Profile, form: Form, cause: str) -> InputError:
    place, value = profile.first[form]
    return InputError(f"{show(value)} {cause}", place)
