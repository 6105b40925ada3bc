"""What `wrap` tells the user of a CatBoost model: each category's fill, doubts about it, and why a check may fail."""

from collections.abc import Iterator, Mapping

from rawmodel.wrapping.catboost.model import CatBoostModel
from rawmodel.wrapping.catboost.spellings import Spelling, hashes_of
from rawmodel.wrapping.spec import WrapSpec

_AS_STRINGS = 'whole numbers of a million or more must then be sent as strings, as in "2500000.0"'


def describe(name: str, spec: WrapSpec) -> str:
    return f"{name}: category, {_show(_fill(name, spec))} when missing"


def spelling_warnings(model: CatBoostModel, spellings: Mapping[int, Spelling], given: WrapSpec) -> Iterator[str]:
    one_hot = {each.feature for each in model.matches}  # Of these, a model keeps only the values that it splits on.
    for at, (name, *_) in model.categories.items():
        spelling, fill = spellings[at], _fill(name, given)
        if fill is None and spelling.maybe_gaps:
            yield (
                f"feature {name!r}: a missing value counts as {_show(spelling.gap)}, and the model knows "
                f"{' and '.join(map(repr, spelling.maybe_gaps))}; "
                "if training filled gaps with that, give it as the feature's default in a spec"
            )
        is_listed = at not in one_hot and len(spelling.seen)
        if fill is not None and is_listed and hashes_of([spelling.aliases.get(fill, fill)])[0] not in spelling.seen:
            yield f"feature {name!r}: the model has never seen its default {fill!r}, so a missing value is unseen"
        if spelling.has_unfound_codes:
            yield f"feature {name!r}: training spelt whole numbers as floats, and it has other values; {_AS_STRINGS}"


def mismatch_hints(model: CatBoostModel, spellings: Mapping[int, Spelling], spec: WrapSpec) -> Iterator[str]:
    yield "For a CatBoost model:"
    for at, (name, *_) in model.categories.items():
        for fill in spellings[at].maybe_gaps:
            if fill != _fill(name, spec):
                yield f"  If gaps in {name!r} were filled with {fill!r}, give it {{kind: category, default: {fill!r}}}."
    if model.categories:
        yield "  If rows with a missing category differ, give what training filled gaps with as its default in a spec."
        yield f"  If training spelt ids as floats, {_AS_STRINGS}."
    yield "  The scores must be those of a classifier's predict_proba or a regressor's predict, not RawFormulaVal."


def _fill(name: str, spec: WrapSpec) -> str | None:
    return getattr(spec.kinds.get(name), "default", None)


def _show(fill: str | None) -> str:
    return "unseen" if fill is None else repr(fill)
