import rawserve
from rawserve.protocols.json_replies import JsonEncoder
from rawserve.serving.admission.budget import SMALL_BYTES
from rawserve.serving.admission.reply_size import ReplySize
from rawserve.signature.reader import Reader


def test_the_rows_that_need_no_estimate_are_just_those_whose_estimate_is_small(plain_folder):
    model = rawserve.load(plain_folder / "root.onnx", device="cpu")
    size, encoder = ReplySize(model), JsonEncoder(model.manifest.outputs, by_column=False)
    most, one_more = (Reader(model.signature).read_rows([{"x": 1}] * (size.small_rows + more)) for more in (0, 1))
    assert size.of(most, encoder.value_bytes, 0) <= SMALL_BYTES < size.of(one_more, encoder.value_bytes, 0)
