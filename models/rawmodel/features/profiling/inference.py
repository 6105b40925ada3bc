"""Infers a feature's kind and options from its column's profile. A column's name is never evidence."""

from typing import Any, NamedTuple

from rawmodel.features.profiling.columns import ID_SEPARATORS, NUMERIC, SEPARATORS, ColumnProfile, Form, Lists
from rawmodel.readers.cells import IDS_AS_TEXT, NULL_MARKS, number_remedy
from rawmodel.readers.dates import is_date_in_digits
from rawmodel.readers.numbers import TWO_IDS
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import NUMBER_GAPS, TIME_GAPS

_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 2**53
_SPREADSHEET_ROUNDS_FROM = 10**11
_NEARLY_ALL = 0.9
_FROM_1990, _UNTIL_2040 = 631_152_000, 2_208_988_800
_SHEET_DAYS_2000, _SHEET_DAYS_2040 = 36_526, 51_136
_AMOUNTS_BELOW, _AMOUNTS_SPREAD = 10**15, 20
_IF_SO = "if so, give it {{kind: {}}} in a spec file (--spec)"
_OR_SPEC = "or set the column's kind in a spec file (--spec), or --exclude it"
_LEAST_FLOAT_ID = 1000
_MAY_BE_VECTOR = "if each position has its own meaning, give it {{kind: vector, size: {}}} in a spec file (--spec)"


class Choice(NamedTuple):
    """What to make of a column.

    `entry` is the feature as a spec file gives it, or None for a column that is left out.
    """

    entry: dict[str, Any] | None
    note: str = ""


def choose(profile: ColumnProfile, untyped: bool) -> Choice:
    """A column that says nothing is still a feature, so that clients may send the rows that they have."""
    tidy = {"tidy": True} if untyped or profile.needs_tidying else {}
    if Form.SPARK_VECTOR in profile.forms:
        return Choice(None, "is left out, because it holds Spark vectors that are too long; save the raw columns")
    if Form.OTHER in profile.forms:
        return Choice(None, "is left out, because it holds values that no kind of feature takes")
    if not profile.present:
        return Choice({"kind": "category", **tidy, **_null_marks(profile)}, "has no values")
    if listed := _choose_list(profile, untyped, tidy):
        return listed
    if profile.count(*NUMERIC) == profile.present:
        return _note_epoch(profile, _choose_number(profile))
    if profile.forms[Form.TIME] == profile.present:
        unusual = sorted(profile.gap_marks.difference(TIME_GAPS))
        return Choice({"kind": "datetime", **({"missing_values": [*TIME_GAPS, *unusual]} if unusual else {})})
    if separated := _choose_separated(profile, tidy):
        return separated
    _refuse_damaged_numbers(profile, untyped)
    if profile.forms[Form.BOOLEAN] == profile.present:
        return Choice({"kind": "category", **tidy, "lower": True, **_gaps(profile)})
    if doubt := _doubt_times(profile):
        return Choice({"kind": "category", **tidy, **_rarely_repeated(profile), **_null_marks(profile)}, doubt)
    # Chinese and Japanese words average about two characters.
    distinct, words = profile.values.distinct, profile.words + profile.unspaced_characters / 2
    if words >= 3 * profile.present and (distinct > 100 or distinct * 2 > profile.present):
        tokeniser = {"tokeniser": "words-2"} if profile.unspaced_characters * 10 > profile.words else {}
        return Choice({"kind": "text", "pooling": "sqrtn", **tokeniser, **_null_marks(profile)})
    if untyped and profile.rounded:
        place, value = profile.rounded
        raise InputError(f"{show(value)} looks like an id that lost digits; {IDS_AS_TEXT}, or --exclude it", place)
    mixed = profile.count(*NUMERIC) * 2 > profile.present and Form.DIGITS not in profile.forms
    note = "mixes numbers and words, and is read as categories" if mixed else ""
    if untyped and (spelt := profile.float_spelt):
        whole = show(spelt.partition(".")[0])
        note = (note and f"{note}; it ") + f"has {show(spelt)}, which is read as {whole}, in requests too"
    entry = {"kind": "category", **tidy, **_rarely_repeated(profile), **_null_marks(profile)}
    return Choice(entry, note or _doubt_category(profile))


def _doubt_category(profile: ColumnProfile) -> str:
    if profile.with_units * 2 > profile.present:
        return "holds numbers with a unit, and is read as categories; remove the unit to use them as numbers"
    if "," in profile.separated and len(profile.separated[","].lengths) > 1:
        return "is read as categories, but may hold lists; " + _IF_SO.format('category_list, separator: ","')
    if "NA" in profile.gap_marks:
        return 'has "NA", which is read as a name; if it is a gap, list it in missing_values in a spec file (--spec)'
    return ""


def _doubt_times(profile: ColumnProfile) -> str | None:
    if profile.codes_or_dates * 2 > profile.present:
        return "may hold codes or dates, and is read as categories; if they are dates, write them as 2025-03-04"
    if (profile.ambiguous_dates + profile.codes_or_dates) * 2 > profile.present:
        cause = "holds dates whose day and month may be in either order"
        return f"{cause}, and is read as categories; write them as 2025-03-04 to use them as times"
    if profile.other_dates * 2 > profile.present:
        return "holds dates that are not ISO 8601, and is read as categories; write them as 2025-03-04 09:30 for times"
    if profile.forms[Form.TIME] * 2 > profile.present:
        place, value = next(first for form, first in profile.first.items() if form not in (Form.TIME, Form.GAP_MARK))
        return f"holds times, but is read as categories because of {show(value)} ({place})"
    return None


def _note_epoch(profile: ColumnProfile, choice: Choice) -> Choice:
    """Ids may lie in this range too, so an integer is never taken for a time."""
    if not choice.note and _SHEET_DAYS_2000 <= profile.least < profile.largest < _SHEET_DAYS_2040:
        return choice._replace(note="may hold a spreadsheet's counts of days; if so, write them as 2025-03-04")
    ends = profile.least, profile.largest
    are_counts = any(unit * _FROM_1990 <= ends[0] and ends[1] < unit * _UNTIL_2040 for unit in (1, 1000))
    if ends[0] >= ends[1] or not (are_counts or all(is_date_in_digits(str(end)) for end in ends)):
        return choice
    note = f"may hold times since 1970, or dates in digits; {_IF_SO.format('datetime')}"
    return choice._replace(note=f"{choice.note}; it {note}" if choice.note else note)


def _rarely_repeated(profile: ColumnProfile) -> dict[str, int]:
    """A value that names one row could only be memorised."""
    return {"min_count": 2} if profile.repeated_share < 0.5 else {}


def _choose_number(profile: ColumnProfile) -> Choice:
    whole = Form.DECIMAL not in profile.forms
    repeated = profile.repeated_share >= 0.5
    # Where every id was rounded, only their size and their repeats tell them from quantities.
    all_rounded = repeated and _SPREADSHEET_ROUNDS_FROM <= profile.largest_with_exponent <= 2**64
    if whole and Form.EXPONENT in profile.forms and (profile.largest >= _SPREADSHEET_ROUNDS_FROM or all_rounded):
        cause = "looks like an id that a spreadsheet rounded, or a data frame's float column"
        raise _refusal(profile, Form.EXPONENT, f"{cause}; export the column as text or integers, {_OR_SPEC}")
    is_large = whole and profile.largest >= (_EXACT_IN_FLOAT32 if repeated else _EXACT_IN_FLOAT64)
    may_be_amounts = profile.largest < _AMOUNTS_BELOW
    # One id in a hundred ends in 00.
    if is_large and not (may_be_amounts and profile.round_wholes * 2 > profile.present):
        is_spread = may_be_amounts and profile.least * _AMOUNTS_SPREAD < profile.largest
        note = f"is read as ids, but may hold amounts; {_IF_SO.format('number')}" if is_spread else ""
        return Choice({"kind": "id", **_rarely_repeated(profile), **_gaps(profile)}, note)
    entry: dict[str, Any] = {"kind": "number"}
    if repeated and not is_large and profile.forms[Form.WHOLE] >= _NEARLY_ALL * profile.present:
        entry["codes"] = True
    if unusual := sorted(profile.gap_marks.difference(NUMBER_GAPS)):
        entry["missing_values"] = [*NUMBER_GAPS, *unusual]
        return Choice(entry, f"has {' and '.join(map(show, unusual))}, which is read as a missing number")
    if is_large:
        return Choice(entry, f"is read as round amounts, but may hold ids; {_IF_SO.format('id')}")
    if whole and profile.present >= 20 and profile.repeated_share < 0.05 and profile.largest <= 2 * profile.present:
        return Choice(entry, "looks like a row number; --exclude it unless its size means something")
    return Choice(entry)


def _refuse_damaged_numbers(profile: ColumnProfile, untyped: bool) -> None:
    """A column that is numbers but for a few cells must not turn into categories."""
    if not untyped and profile.strings == profile.present:
        return
    numbers = profile.count(*NUMERIC, Form.FORMATTED)
    if Form.FORMATTED in profile.forms and numbers >= _NEARLY_ALL * profile.present:
        cell = str(profile.first[Form.FORMATTED][1])
        if untyped and Form.DECIMAL not in profile.forms and (pair := TWO_IDS.fullmatch(cell)) and len(pair[2]) != 3:
            both = f"the number {pair[1]}.{pair[2]} or the ids {pair[1]} and {pair[2]}"
            cause = f"may be {both}, and the other cells do not settle which"
            raise _refusal(profile, Form.FORMATTED, f"{cause}; write numbers as 1234.5 and lists as [1, 2], {_OR_SPEC}")
        remedy = number_remedy(cell)
        raise _refusal(profile, Form.FORMATTED, f"is not a plain number; {remedy}, {_OR_SPEC}")
    others = profile.present - numbers
    if Form.DIGITS in profile.forms and Form.DECIMAL not in profile.forms:
        return
    if numbers > others and (others == 1 or numbers >= _NEARLY_ALL * profile.present or Form.DECIMAL in profile.forms):
        form = next(form for form in profile.forms if form not in (*NUMERIC, Form.GAP_MARK))
        raise _refusal(profile, form, f"is in a column of numbers; correct it or leave the cell empty, {_OR_SPEC}")


def _choose_list(profile: ColumnProfile, untyped: bool, tidy: dict[str, bool]) -> Choice | None:
    """For lists that have a type or brackets. One `[deleted]` among names, or a column of `{GUID}`, is no list."""
    sure, loose = profile.forms[Form.LIST], profile.forms[Form.LOOSE_LIST]
    if sure * 2 > profile.present or (sure and not untyped) or (sure + loose == profile.present and sure):
        for form in profile.forms:
            if form not in (Form.LIST, Form.LOOSE_LIST, Form.GAP_MARK):
                raise _refusal(profile, form, f"is in a column of lists; write it as a JSON list, {_OR_SPEC}")
    elif loose < profile.present or profile.lists.lengths == {1}:
        return None
    lists, forms = profile.lists, set(profile.lists.forms)
    if loose:  # [0.5, nan] is a damaged list of numbers, which the core will name.
        forms.discard(Form.GAP_MARK)
    if forms & {Form.LIST, Form.SPARK_VECTOR, Form.OTHER}:
        return Choice(None, "is left out, because its lists hold lists or objects")
    if forms and forms.issubset(NUMERIC):
        unlike = Choice(None, "is left out, because its lists of numbers differ in length")
        return _choose_numbers(lists, _gaps(profile)) or unlike
    entry = {"kind": "category_list", "pooling": "sqrtn", **tidy, **_gaps(profile)}
    if forms == {Form.BOOLEAN} and lists.size:
        return Choice(entry, "holds lists of booleans, whose order is ignored; write them as 0 and 1 for a vector")
    return Choice(entry)


def _choose_separated(profile: ColumnProfile, tidy: dict[str, bool]) -> Choice | None:
    """Short pieces between separators in a fair share of the rows; prose has long ones."""
    may_be_numbers = profile.forms[Form.WORD] * 10 <= profile.forms[Form.FORMATTED]  # Such as 1,234 and 12 345.
    for separator in SEPARATORS + ID_SEPARATORS * (not may_be_numbers):
        if not (lists := profile.separated.get(separator)):
            continue
        singles = profile.present - lists.rows
        if singles == profile.forms[Form.WHOLE] and set(lists.forms).issubset(NUMERIC):
            options = {"separator": separator, **_gaps(profile)}
            if choice := _choose_numbers(
                lists, options, is_ragged=singles > 0 or lists.forms.total() != lists.rows * lists.size
            ):
                return choice
        is_short = lists.rows * 20 >= profile.present and profile.words < 3 * (lists.forms.total() + singles)
        if is_short and (separator in SEPARATORS or (separator == "," and _are_tags(profile, lists))):
            entry = {"kind": "category_list", "separator": separator, "pooling": "sqrtn"}
            return Choice({**entry, **tidy, **_null_marks(profile)})
    return None


def _are_tags(profile: ColumnProfile, lists: Lists) -> bool:
    """`Action,Drama` mixes a few pieces in many ways, where `Paris, France` has about a piece for each value."""
    lengths_differ = len(lists.lengths) > 1 or lists.rows < profile.present
    return lengths_differ and 0 < lists.items.distinct * 1.5 <= profile.with_commas.distinct


def _choose_numbers(lists: Lists, options: dict[str, Any], is_ragged: bool = False) -> Choice | None:
    """Pooled as ids, one-hot vectors would all be the same, and counts would lose their places."""
    size, ids = 0 if is_ragged else lists.size, {"kind": "id_list", "pooling": "sqrtn", **options}
    if set(lists.forms) - {Form.GAP_MARK} != {Form.WHOLE}:
        return Choice({"kind": "vector", "size": size, **options}) if size else None
    if size < 2:
        return Choice(ids)
    if lists.largest <= 1 or (lists.has_floats and lists.largest < _LEAST_FLOAT_ID):
        return Choice({"kind": "vector", "size": size, **options})
    return Choice(ids, f"holds {size} integers in every row, which are read as ids; {_MAY_BE_VECTOR.format(size)}")


def _gaps(profile: ColumnProfile) -> dict[str, list[str]]:
    return {"missing_values": sorted(profile.gap_marks)} if profile.gap_marks else {}


def _null_marks(profile: ColumnProfile) -> dict[str, list[str]]:
    """Among names, `NA` may be Namibia and `None` an answer, so only what programs write is a gap."""
    marks = sorted(profile.gap_marks.intersection([*NULL_MARKS, "NaN", "nan"]))
    return {"missing_values": marks} if marks else {}


def _refusal(profile: ColumnProfile, form: Form, cause: str) -> InputError:
    place, value = profile.first[form]
    return InputError(f"{show(value)} {cause}", place)
