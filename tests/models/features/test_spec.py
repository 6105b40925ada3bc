import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import rawmodel as rm
from rawserve import InputError
from tests.models.networks import SPEC


def fit(kind, values):
    return rm.Spec({"x": kind}).fit({"x": value, "other": object()} for value in values)


@pytest.mark.parametrize(("kind", "spell"), [(rm.Id, int), (rm.Category, str)])
@pytest.mark.parametrize(
    ("options", "expected"), [({}, [9, 2, 5, 1]), ({"min_count": 2}, [9, 2, 5]), ({"max_size": 2}, [9, 2])]
)
def test_keys_are_numbered_by_falling_count_then_by_value(kind, spell, options, expected):
    features = fit(kind(**options), [5, 1, 9, 2, None, 9, 5, 9, 2, None, None, None])
    assert list(features.vocabularies["x"]) == list(map(spell, expected))


def test_counts_over_many_chunks_equal_a_counter():
    ids = (np.random.default_rng(0).zipf(1.2, (300, 1000)) % 200_000 - 100_000).tolist()
    spec = rm.Spec({"x": rm.IdList(min_count=2)})
    features = spec.fit_clean(spec.reader().read_rows([{"x": row}]) for row in ids)
    counts = Counter(value for row in ids for value in row)
    expected = sorted((key for key in counts if counts[key] >= 2), key=lambda key: (-counts[key], key))
    assert list(features.vocabularies["x"]) == expected


def test_number_statistics_come_from_the_whole_stream_however_it_is_cut():
    rows = [{"x": float(value)} for value in range(200_000)]
    spec = rm.Spec({"x": rm.Number(bins=4)})
    read = spec.reader().read_rows
    first, second = (
        spec.fit_clean(read(rows[start : start + size]) for start in range(0, len(rows), size)).statistics["x"]
        for size in (1000, 70_000)
    )
    assert first == second
    assert first.edges == pytest.approx([50_000, 100_000, 150_000], rel=0.03)
    assert first.centre == pytest.approx(np.log1p(np.arange(200_000)).mean(), rel=0.01)


def test_an_id_beside_a_gap_stays_exact():
    frame = pd.DataFrame({"x": pd.array([4873214862074861313, None], dtype="Int64")})
    assert list(fit(rm.Id(), [4873214862074861313, None]).vocabularies["x"]) == [4873214862074861313]
    assert list(rm.Spec({"x": rm.Id()}).fit(frame).vocabularies["x"]) == [4873214862074861313]


def test_a_float64_column_of_large_ids_is_refused_with_a_hint():
    with pytest.raises(InputError, match=r"row 1, column x: .*Int64"):
        rm.Spec({"x": rm.Id()}).fit(pd.DataFrame({"x": [4873214862074861313, None]}))


def test_an_unsigned_id_is_counted_with_its_signed_twin():
    assert list(fit(rm.Id(min_count=2), [2**64 - 1, -1, 7]).vocabularies["x"]) == [-1]
    for outside in (2**64, -(2**63) - 1):
        with pytest.raises(InputError, match="does not fit 64 bits"):
            fit(rm.Id(), [outside])


@pytest.mark.parametrize(("kind", "values"), [(rm.Id(), [0, 1, 2, -1]), (rm.Category(), ["", "?", "??"])])
def test_the_stand_in_for_a_missing_value_is_never_a_key(kind, values):
    assert fit(kind, values).signature.features[0].missing not in values


def test_only_exact_whole_numbers_are_codes_and_missing_ones_are_not_unknown():
    features = fit(rm.Number(codes=True), [3, 3.0, -4, 39.5, 2**24, None])
    assert list(features.vocabularies["x"]) == [3, -4]
    rows = features.spec.reader().read_columns({"x": [3.0, 39.5, None, 5.0]})
    assert features.count_unknown(rows) == {"x": (2, 3)}


def test_fitting_names_a_column_that_no_row_has_and_refuses_no_rows():
    with pytest.raises(rm.SpecError, match=r"'userid'.*'user_id'"):
        rm.Spec({"userid": rm.Id()}).fit([{"user_id": 1, "price": 2}])
    with pytest.raises(rm.SpecError, match="no rows"):
        fit(rm.Id(), [])


def test_a_spec_survives_its_dict_which_omits_defaults():
    assert rm.Spec.from_dict(SPEC.to_dict()) == SPEC
    assert SPEC.to_dict()["features"]["age"] == {"kind": "number", "dim": 4, "codes": True}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kind": "idlist"}, "unknown kind 'idlist'.*'id_list'"),
        ({"kind": "id", "mincount": 2}, "no option 'mincount'.*'min_count'"),
        ({"kind": "id", "dim": 0}, "dim is 0.*1 or more"),
        ({"kind": "id", "max_size": "many"}, "max_size is 'many'.*whole number"),
        ({"kind": "text", "pooling": "avg"}, "pooling is 'avg'.*sum, mean, max, sqrtn"),
        ({"kind": "text", "overflow": "keep_last"}, "overflow .* needs a max_length"),
        ({"kind": "category", "missing_values": "NA"}, "missing_values .* list of strings"),
        ({"kind": "vector"}, "needs the option 'size'"),
        ("id", "needs a kind"),
    ],
)
def test_a_bad_entry_names_the_feature_and_the_option(entry, message):
    with pytest.raises(rm.SpecError, match=f"feature 'x': .*{message}"):
        rm.Spec.from_dict({"features": {"x": entry}})


def test_fitting_needs_no_torch():
    code = "import rawmodel as rm, sys; rm.Spec({'x': rm.Id()}).fit([{'x': 1}]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
