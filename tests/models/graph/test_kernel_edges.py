"""What ordinary batches never ask of the kernels."""

import numpy as np
import pytest

import rawserve
from rawserve.signature.reader import Reader
from tests.models.bags import make_rows
from tests.models.networks import assert_same, pytorch_answers


@pytest.fixture(scope="module")
def file(bags_path):
    return rawserve.load(bags_path, device="cpu", threads=2)


def batch_of(file, rows):
    return file.signature.collate_for_session(Reader(file.signature).read_rows(rows))


def outputs_of(file, batch):
    return dict(zip([output.name for output in file.manifest.outputs], file.run(batch).arrays, strict=True))


def test_numbers_of_a_batch_that_is_several_tasks_stay_in_their_rows(bags_model, file):
    rows = [{"price": row % 101, "stamp": 1_700_000_000 + 9 * row} for row in range(9000)]
    assert_same(outputs_of(file, batch_of(file, rows)), pytorch_answers(bags_model, rows), 1e-4)


@pytest.mark.parametrize("position", range(3))
def test_maximum_keeps_a_nan_wherever_in_the_bag_it_is(file, position):
    batch = batch_of(file, make_rows(2, seed=1, lengths=[3]))
    batch.tensors["weights__values"][position] = np.nan
    broken, sound = outputs_of(file, batch)["weighted_max"]
    assert np.isnan(broken).all()
    assert np.isfinite(sound).all()
