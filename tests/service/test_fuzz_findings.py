import json
import tracemalloc

import pytest
from rawserve.api import tfserving

from fuzz import bodies, manifests, tensors
from fuzz.subjects import stand_in
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import decode_manifest
from rawserve.signature.errors import LimitError
from rawserve.signature.features import Id


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("target", [bodies, tensors, manifests], ids=lambda target: target.__name__)
def test_fuzz_target_holds_on_its_seeds(target):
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


def test_too_many_bare_values_are_refused_before_they_become_rows():
    served, rows = stand_in((Id(name="id", tensor="id"),)), 100_000
    body = json.dumps({"instances": [1] * rows}).encode()
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="--max-request-rows"):
            tfserving.read_call(served, body, {})
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 40 * rows
