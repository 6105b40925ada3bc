"""The ways in which databases, spreadsheets and data frames spell a boolean."""

from collections.abc import Collection, Iterable

from rawmodel.readers.cells import GAP_MARKS

_ENGLISH = {
    **dict.fromkeys(("true", "yes", "1", "t", "y"), True),
    **dict.fromkeys(("false", "no", "0", "f", "n"), False),
}
# A spreadsheet's true and false in other languages: its upper case, lowered.
_TRANSLATIONS = (
    ("wahr", "falsch"),
    ("vrai", "faux"),
    ("verdadero", "falso"),
    ("verdadeiro", "falso"),
    ("vero", "falso"),
    ("waar", "onwaar"),
    ("sant", "falskt"),
    ("sand", "falsk"),
    ("sann", "usann"),
    ("tosi", "epätosi"),
    ("prawda", "fałsz"),
    ("pravda", "nepravda"),
    ("igaz", "hamis"),
    ("doğru", "yanliş"),
    ("истина", "ложь"),
)
MEANINGS = _ENGLISH | {word: word == pair[0] for pair in _TRANSLATIONS for word in pair}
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
    translated = _translated(found)
    found = {str(translated.get(word, word)).lower() for word in found}
    flags, others = found & _ENGLISH.keys(), found - _ENGLISH.keys()
    if others and (len(others) > _MOST_OTHER_ANSWERS or not any(flags >= pair for pair in _WORDS)):
        return False
    return bool(flags) and any(flags <= family for family in _FAMILIES)


def boolean_aliases(values: Iterable[str]) -> dict[str, str]:
    """For each spelling of a boolean, the first of these values that means the same."""
    values = [value for value in values if value not in GAP_MARKS]
    words = _ENGLISH | _translated({value.lower() for value in values})
    own = [value for value in values if value.lower() in words]
    firsts = {MEANINGS[value.lower()]: value for value in reversed(own)}
    letters = {value.lower() for value in own if len(value) == 1 and value.isalpha()}
    other_letters = {"y", "n"} if letters & {"t", "f"} else {"t", "f"} if letters else set()
    usual = (spell(word) for word in words if word not in other_letters for spell in (str, str.title, str.upper))
    return {each: firsts[MEANINGS[each.lower()]] for each in (*usual, *own) if MEANINGS[each.lower()] in firsts}


def _translated(found: set[str]) -> dict[str, bool]:
    """The words of the languages that these values are in. `faux` beside `yes` and `no` is an answer of its own."""
    pairs = (pair for pair in _TRANSLATIONS if found.issuperset(pair) or (found and found.issubset(pair)))
    return {word: MEANINGS[word] for pair in pairs for word in pair}
