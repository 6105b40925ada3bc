"""The ways in which databases, spreadsheets and data frames spell a boolean."""

from collections.abc import Collection, Iterable

from rawmodel.readers.cells import GAP_MARKS

MEANINGS = {
    **dict.fromkeys(("true", "yes", "1", "t", "y"), True),
    **dict.fromkeys(("false", "no", "0", "f", "n"), False),
}
"""In lower case."""

_WORDS = ({"true", "false"}, {"yes", "no"})
# A letter may be a code, as in F for female and N for not given. So it mixes only with the words that it stands for.
_FAMILIES = ({"t", "f", "true", "false"}, {"y", "n", "yes", "no"}, {"true", "false", "yes", "no", "1", "0"})
_MOST_OTHER_ANSWERS = 2
MOST_VALUES = 64


def are_booleans(values: Collection[str]) -> bool:
    """Whether these distinct values are true and false. Whole words may have an answer such as `maybe` beside them."""
    if len(values) > MOST_VALUES:
        return False
    found = {value.lower() for value in values if value not in GAP_MARKS}
    flags, others = found & MEANINGS.keys(), found - MEANINGS.keys()
    if others and (len(others) > _MOST_OTHER_ANSWERS or not any(flags >= pair for pair in _WORDS)):
        return False
    return bool(flags) and any(flags <= family for family in _FAMILIES)


def boolean_aliases(values: Iterable[str]) -> dict[str, str]:
    """For each spelling of a boolean, the first of these values that means the same."""
    own = [value for value in values if value.lower() in MEANINGS]
    firsts = {MEANINGS[value.lower()]: value for value in reversed(own)}
    letters = {value.lower() for value in own if len(value) == 1 and value.isalpha()}
    other_letters = {"y", "n"} if letters & {"t", "f"} else {"t", "f"} if letters else set()
    usual = (spell(word) for word in MEANINGS if word not in other_letters for spell in (str, str.title, str.upper))
    return {each: firsts[MEANINGS[each.lower()]] for each in (*usual, *own) if MEANINGS[each.lower()] in firsts}
