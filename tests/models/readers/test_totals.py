"""A last row that starts with `Total` or `sum`."""

import pytest

from rawmodel.readers.chunks import CHUNK_ROWS
from rawmodel.readers.sources import iter_chunks
from rawserve import InputError
from tests.models.readers.files import save


def read(folder, count, last, after=""):
    """Each row has a cost of 1,5, and every other row has a hit."""
    rows = "".join(f"op{at};1,5;{at % 2}\n" for at in range(count))
    chunks = list(iter_chunks(save(folder / "a.csv", f"name;cost;hit\n{rows}{last}\n{after}")))
    return [name for chunk in chunks for name in chunk.column("name").values()]


@pytest.mark.parametrize("count", [10, CHUNK_ROWS - 1, CHUNK_ROWS, CHUNK_ROWS + 10])
def test_a_row_of_sums_is_skipped(tmp_path, count):
    last = f"Grand total;{count * 1.5:.1f};{count // 2}".replace(".", ",")
    assert read(tmp_path, count, last) == [f"op{at}" for at in range(count)]


@pytest.mark.parametrize("count", [1, 10, CHUNK_ROWS])
@pytest.mark.parametrize("last", ["sum;1,5;1", "Total;99,5;0"])
def test_a_record_with_that_name_is_kept(tmp_path, count, last):
    assert read(tmp_path, count, last)[count:] == [last.partition(";")[0]]


def test_a_row_that_ends_a_chunk_but_not_the_file_is_kept(tmp_path):
    assert read(tmp_path, CHUNK_ROWS - 1, "sum;;1", "max;2;0\n")[-2:] == ["sum", "max"]


@pytest.mark.parametrize("last", ["Total;15;1", "Total;1,5;0,5", "Total;;7"], ids=["one sum", "means", "a gap"])
def test_a_row_that_may_be_either_is_refused(tmp_path, last):
    with pytest.raises(InputError, match="line 12: looks like a row of totals"):
        read(tmp_path, 10, last)
