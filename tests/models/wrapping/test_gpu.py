"""Wrapped files on CUDA."""

import pytest

from tests.models.wrapping.test_wrap import CLOSED_BAG, FIXED, SCALAR, SUMMED, answers, wrapped

pytestmark = pytest.mark.gpu

LISTS = [[7, 2**63 - 1, 5], [], [-1, -1]]
CASES = {
    "scalar": (SCALAR, [], [7, -1, 2**63 - 1, 5, None], [10, 20, 30, 0, 0]),
    "fixed": (FIXED, ["--unknown-row", "2"], LISTS, [[10, 30, 20], [0, 0, 0], [20, 20, 0]]),
    "free": (SUMMED, [], LISTS, [40, 0, 40]),
    "bag": (CLOSED_BAG, ["--offsets", "x=at"], LISTS, [40, 0, 40]),
}


@pytest.mark.parametrize("keys", ["ids", "strings"])
@pytest.mark.parametrize("case", CASES)
def test_a_wrapped_file_gives_its_rows_on_cuda(tmp_path, case, keys):
    graph, options, values, expected = CASES[case]
    model = wrapped(tmp_path, graph, f"7\n-1\n{2**63 - 1}", "--keys", keys, *options, device="cuda")
    assert (model.form, answers(model, values)) == ("packed", expected)
