import json
from importlib import import_module

import pytest

from fuzz import TARGETS
from fuzz.subjects import stand_in
from rawserve._core import parse_json
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import decode_manifest
from rawserve.signature.errors import InputError, LimitError
from rawserve.signature.features import Id


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", TARGETS)
def test_fuzz_target_holds_on_its_seeds(name):
    target = import_module(f"fuzz.{name}")
    seeds = list(target.seeds())
    assert seeds
    for seed in seeds:
        target.check(seed)


@pytest.mark.parametrize(
    ("feature", "output", "cause"),
    [
        ({"kind": "id", "missing": 2**63}, {}, "stands for a missing value"),
        ({"kind": "id", "dtype": "uint8", "missing": -1}, {}, "stands for a missing value"),
        ({"kind": "category", "dtype": "uint8"}, {}, "stands for a missing value"),
        ({"kind": "number", "dtype": "bool"}, {}, "stands for a missing value"),
        ({"kind": "text", "dtype": "uint8"}, {}, "text cannot be uint8"),
        ({"kind": "vector", "shape": [2**32, 2]}, {}, "a row's shape"),
        ({"kind": "vector_list", "shape": [1] * 70}, {}, "a row's shape"),
        ({"kind": "id"}, {"shape": [2**63]}, "a row's shape"),
    ],
)
def test_manifest_whose_fields_do_not_fit_together_is_refused(feature, output, cause):
    manifest = {
        "format": 1,
        "features": [{"name": "x", "tensor": "x", **feature}],
        "outputs": [{"name": "y", "tensor": "y", "dtype": "float32", **output}],
    }
    with pytest.raises(ModelError, match=cause):
        decode_manifest(json.dumps(manifest))


def test_too_many_bare_values_are_refused_as_rows():
    reader = stand_in((Id(name="id", tensor="id"),)).reader
    with pytest.raises(LimitError, match=r"instances: has 100000 rows.*--max-request-rows"):
        reader.read_json(json.dumps({"instances": [1] * 100_000}).encode(), True)


def test_brace_is_no_comma_before_a_key_with_half_a_surrogate_pair():
    with pytest.raises(InputError, match="not valid JSON"):
        parse_json(rb'{"a": 9{"\udc00": 1}')
