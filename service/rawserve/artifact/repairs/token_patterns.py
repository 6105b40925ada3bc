"""A token pattern of Python's for RE2, in which `\\w`, `\\d`, `\\s` and `\\b` know only ASCII."""

import re

SPACE = r"\t-\r\x1c-\x1f\x85\pZ"
_CLASSES = {"w": r"\pL\pN_", "d": r"\p{Nd}", "s": SPACE}
_WHOLE_WORDS = re.compile(r"\\b((?:\\w)*\\w(?:\+|\{\d+,\}))\\b")
"""A run of word characters is as long as it can be, so it starts and ends at a boundary anyway."""
_PIECES = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]", re.DOTALL)
_ESCAPES = re.compile(r"\\.", re.DOTALL)


def translate(pattern: str) -> tuple[str, bool]:
    """The pattern, and whether it finds Python's tokens also in text with letters outside ASCII."""
    pattern = pattern.removeprefix("(?u)")
    if words := _WHOLE_WORDS.fullmatch(pattern):
        pattern = words[1]
    pattern = _PIECES.sub(_translate_piece, pattern)
    return pattern, {r"\b", r"\B", r"\W", r"\D", r"\S"}.isdisjoint(_ESCAPES.findall(pattern))


def _translate_piece(piece: re.Match[str]) -> str:
    if piece[0].startswith("["):
        return _ESCAPES.sub(lambda escape: _CLASSES.get(escape[0][1], escape[0]), piece[0])
    letter = piece[0][1]
    return f"[{'^' * letter.isupper()}{_CLASSES[letter.lower()]}]" if letter.lower() in _CLASSES else piece[0]
