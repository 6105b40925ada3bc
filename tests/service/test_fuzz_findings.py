import json

import pytest

from fuzz import bodies, manifests, tensors
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import decode_manifest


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
