"""Whether a column's cells are lists, and the kind that such lists get."""

from typing import Any

from rawmodel.features.profiling.columns import ID_SEPARATORS, NUMERIC, SEPARATORS, ColumnProfile, Form, Lists
from rawmodel.features.profiling.entries import OR_SPEC, Choice, gaps, null_marks, refusal

_LEAST_FLOAT_ID = 1000
_MAY_BE_VECTOR = "if each position has its own meaning, give it {{kind: vector, size: {}}} in a spec file (--spec)"


def choose_list(profile: ColumnProfile, untyped: bool, tidy: dict[str, bool]) -> Choice | None:
    """For lists that have a type or brackets. One `[deleted]` among names, or a column of `{GUID}`, is no list."""
    sure, loose = profile.forms[Form.LIST], profile.forms[Form.LOOSE_LIST]
    if sure * 2 > profile.present or (sure and not untyped) or (sure + loose == profile.present and sure):
        for form in profile.forms:
            if form not in (Form.LIST, Form.LOOSE_LIST, Form.GAP_MARK):
                raise refusal(profile, form, f"is in a column of lists; write it as a JSON list, {OR_SPEC}")
    elif loose < profile.present or profile.lists.lengths == {1}:
        return None
    lists, forms = profile.lists, set(profile.lists.forms)
    if loose:  # [0.5, nan] is a damaged list of numbers, which the core will name.
        forms.discard(Form.GAP_MARK)
    if forms & {Form.LIST, Form.SPARK_VECTOR, Form.OTHER}:
        return Choice(None, "is left out, because its lists hold lists or objects")
    if forms and forms.issubset(NUMERIC):
        unlike = Choice(None, "is left out, because its lists of numbers differ in length")
        return _choose_numbers(lists, gaps(profile)) or unlike
    entry = {"kind": "category_list", "pooling": "sqrtn", **tidy, **gaps(profile)}
    if forms == {Form.BOOLEAN} and lists.size:
        return Choice(entry, "holds lists of booleans, whose order is ignored; write them as 0 and 1 for a vector")
    return Choice(entry)


def choose_separated(profile: ColumnProfile, tidy: dict[str, bool]) -> Choice | None:
    """Short pieces between separators in a fair share of the rows; prose has long ones."""
    may_be_numbers = profile.forms[Form.WORD] * 10 <= profile.forms[Form.FORMATTED]  # Such as 1,234 and 12 345.
    for separator in SEPARATORS + ID_SEPARATORS * (not may_be_numbers):
        if not (lists := profile.separated.get(separator)):
            continue
        singles = profile.present - lists.rows
        if singles == profile.forms[Form.WHOLE] and set(lists.forms).issubset(NUMERIC):
            options = {"separator": separator, **gaps(profile)}
            if choice := _choose_numbers(
                lists, options, is_ragged=singles > 0 or lists.forms.total() != lists.rows * lists.size
            ):
                return choice
        is_short = lists.rows * 20 >= profile.present and profile.words < 3 * (lists.forms.total() + singles)
        if is_short and (separator in SEPARATORS or (separator == "," and _are_tags(profile, lists))):
            entry = {"kind": "category_list", "separator": separator, "pooling": "sqrtn"}
            return Choice({**entry, **tidy, **null_marks(profile)})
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
