"""Requests with what release 1 made of them. The record cannot be made again, so it never changes."""

import json
from pathlib import Path

import numpy as np
import pytest

from fuzz.parity import current
from fuzz.parity.outcomes import outcome_of
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError
from rawserve.signature.features import Category, Id
from rawserve.signature.lists import CategoryList
from rawserve.signature.reader import Reader

CASES = [json.loads(line) for line in Path(__file__).with_name("release_1.jsonl").read_text().splitlines()]


def refuses_stray_key(case, outcome):
    """Release 1 passed over those of other servers' protocols."""
    return case["protocol"] in ("tfserving", "v2") and outcome.get("cause", "").startswith("unknown key")


@pytest.mark.parametrize("protocol", ["native", "tfserving", "v2", "python"])
@pytest.mark.parametrize("status", [200, 400, 413])
def test_request_comes_to_what_it_did_in_release_1(protocol, status):
    cases = [case for case in CASES if (case["protocol"], case["release_1"]["status"]) == (protocol, status)]
    assert cases
    for case in cases:
        outcome = outcome_of(case, current.read)
        assert outcome == case["release_1"] or (status != 200 and refuses_stray_key(case, outcome)), case


def read(feature, values):
    signature = Signature([feature])
    return signature.collate(Reader(signature).read_columns({"x": values})).tensors


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="an older NumPy prints short floats otherwise"
)
def test_fraction_sent_as_a_category_is_spelt_as_numpy_spells_it(dtype):
    size, most_bits = np.dtype(dtype).itemsize, np.finfo(dtype).nmant
    bits = np.arange(2**16, dtype="u2").tobytes() if size == 2 else np.random.default_rng(0).bytes(20_000 * size)
    # These lie halfway between two shortest spellings, or have a nearer neighbour on one side.
    ties = 2.0 ** (most_bits - 2) + np.arange(100) / 4
    powers = 2.0 ** np.arange(np.finfo(dtype).minexp - most_bits, 0)
    numbers = np.concatenate([np.frombuffer(bits, dtype), ties.astype(dtype), powers.astype(dtype)])
    fractions = [number for number in numbers[np.isfinite(numbers)] if not float(number).is_integer()]
    assert read(Category(name="x", tensor="x"), fractions)["x"].tolist() == list(map(str, fractions))


def test_integer_of_1024_bits_is_a_category():
    assert read(Category(name="x", tensor="x"), [2**1024 - 1])["x"].tolist() == [str(2**1024 - 1)]


def test_refusal_shows_a_narrow_float_as_it_was_written():
    with pytest.raises(InputError, match=r"\[0\]: 0\.1 is not an integer id"):
        read(Id(name="x", tensor="x"), [np.float32(0.1)])


def test_broken_string_with_separators_is_refused_for_what_it_is():
    with pytest.raises(InputError, match="half of a surrogate pair"):
        read(CategoryList(name="x", tensor="x", separator="|"), ["a|\ud800"])
