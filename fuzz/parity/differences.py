"""The ways in which this release is meant to differ from release 1."""

import re
from collections.abc import Iterator
from contextlib import suppress

from fuzz.parity.cases import Case
from fuzz.parity.outcomes import Outcome

_PYTHON_VALUE = re.compile(r"np\.|array\(|mappingproxy\(")
_COUNTS = re.compile(r"(at least )?\d+ (?=levels|values, counting)|±.*")


def intended(case: Case, old: Outcome, new: Outcome) -> str | None:
    """The name of the rule that allows two outcomes to differ, if there is one."""
    if new["status"] == 500:
        return None
    return next((name for name, applies in _rules(case, old, new) if applies), None)


def refuses_stray_key(case: Case, new: Outcome) -> bool:
    """Release 1 passed over those of other servers' protocols."""
    return case["protocol"] in ("tfserving", "v2") and new.get("cause", "").startswith("unknown key")


def _rules(case: Case, old: Outcome, new: Outcome) -> Iterator[tuple[str, bool]]:
    was, now = old.get("cause", ""), new.get("cause", "")
    refused, same_place = bool(was and now), old["status"] == new["status"] and old.get("place") == new.get("place")
    features = case["features"]
    yield "release 1 failed", old["status"] == 500
    yield "words of a syntax error", was.startswith("not valid JSON") and now.startswith("not valid JSON")
    yield "a count or a bound in the message", refused and same_place and _COUNTS.sub("", was) == _COUNTS.sub("", now)
    yield "a context in a row has its own hint", same_place and 'feature "context"' in was and "goes beside" in now
    yield "parameters in a row have theirs", same_place and 'feature "parameters"' in was and "go beside" in now
    yield "a NumPy value is shown as JSON", same_place and _is_shown_otherwise(was, now)
    yield "a broken string is not split", refused and "surrogate" in now and any("separator" in one for one in features)
    yield "nesting is limited in every body", "--max-nesting" in now and not was
    yield "values are counted while they are read", refused and "--max-request-values" in now
    yield "rows are counted where they are", was.startswith("the request has at least") and "nested" not in now
    yield "a limit and a syntax error come in the text's order", refused and _is_structural(was) and _is_structural(now)
    yield "a stray key comes before the count of rows", "--max-request-rows" in was and now.startswith("unknown key")
    yield "every protocol refuses a stray key", refuses_stray_key(case, new)
    yield "a float has 4300 whole digits at most", "too many digits" in now
    yield "only a category of strings has codes", "float too large" in was and same_place and "or false" in now
    yield "base64 is decoded with its value", refused and "in base64" in was
    yield "markers and blanks", _has_marker_or_blank(case) and _is_more_missing(old, new)
    yield (
        "a marker in a vector of strings is blank",
        not (was or now)
        and old | {"tensors": {name: text.replace("None", "''") for name, text in old["tensors"].items()}} == new,
    )
    yield (
        "a tuple or an array of one is a column's value",
        case["protocol"] == "python"
        and was.startswith(("a list is not", "array("))
        and any("column" in one for one in features),
    )
    yield (
        "a vector of no axes is not split",
        was.startswith("a list is not")
        and any(one["kind"] == "vector" and not one["shape"] and "separator" in one for one in features),
    )


def _is_shown_otherwise(was: str, now: str) -> bool:
    return (
        bool(_PYTHON_VALUE.match(was) or _PYTHON_VALUE.match(now))
        and _COUNTS.sub("", was)[-12:] == _COUNTS.sub("", now)[-12:]
    )


def _is_structural(cause: str) -> bool:
    return cause.startswith(("not valid JSON", "the JSON is nested"))


def _has_marker_or_blank(case: Case) -> bool:
    return any(one.get("missing_values") or one["dtype"] != "string" for one in case["features"])


def _is_more_missing(old: Outcome, new: Outcome) -> bool:
    """Whether the outcomes are what they would be if one more value counted as missing."""
    if old["status"] == 200:
        return (
            sum(new["missing"]) > sum(old["missing"])
            if new["status"] == 200
            else "is missing" in new["cause"] or "weight" in new["cause"]
        )
    shown = re.match(r'"(.*)" (is not|does not fit)|(\S+) (is not|does not fit)', old["cause"])
    if shown is None:
        return "also in the context" in old["cause"] or (
            old["cause"] == new.get("cause") and "is missing" in old["cause"]
        )
    word = (shown[1] or shown[3] or "").strip()
    with suppress(ValueError):
        return float(word) in (12, -999)
    return word.lower() in ("", "na", "?", "true", "np.true_")
