import pytest

from rawserve.signature.batch import Signature
from rawserve.signature.errors import LimitError
from rawserve.signature.features import Category
from rawserve.signature.limits import Limits
from rawserve.signature.reader import Reader


@pytest.mark.parametrize("character", ["a", "é", "中", "😀"])
def test_string_is_limited_in_characters_however_many_bytes_they_take(character):
    reader = Reader(Signature([Category(name="word", tensor="word")]), Limits(max_string_chars=4))
    assert reader.read_rows([{"word": character * 4}]).present(0).tolist() == [character * 4]
    with pytest.raises(LimitError, match="--max-string-chars"):
        reader.read_rows([{"word": character * 5}])
