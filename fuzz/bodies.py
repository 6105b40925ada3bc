"""Request bodies of /predict and /v1. Only `InputError` may escape, and the typed decoder may change no outcome."""

from collections.abc import Iterator

from fuzz.subjects import FEATURES, LIMITS, ROW, VALUES, check_call, check_refusal, stand_in, variants
from rawserve.api import native, tfserving
from rawserve.signature.documents import parse_json
from rawserve.signature.errors import InputError
from rawserve.signature.features import Category

WORDS = [*VALUES, *(f'"{key}":'.encode() for key in [*ROW, "instances", "inputs", "context", "signature_name"])]
_MODELS = [
    stand_in(FEATURES),
    stand_in(FEATURES, ignore_unknown=True),
    stand_in((Category(name="word", tensor="word", required=True),)),
]


def seeds() -> Iterator[bytes]:
    for name, value in ROW.items():
        yield from variants({name: value})
    yield from variants({"instances": [{"id": 1, "tags": ["a"]}, {}], "context": {"word": "a"}, "signature_name": ""})
    yield from variants({"inputs": {"id": [1, 2], "tags": [[], ["a"]]}, "context": {"x": 1}})
    yield from variants({"instances": ["a", {"b64": "YQ=="}]})
    yield from variants([{"word": "a"}])


def check(data: bytes) -> None:
    _check_columns_agree_with_rows(data)
    for served in _MODELS:
        for protocol in (native, tfserving):
            try:
                call = protocol.read_call(served, data, {})
            except InputError as error:
                check_refusal(error)
            else:
                check_call(served, call)
        if (typed := served.decoder.decode_typed(data)) is not None:
            general = served.decoder.read(parse_json(data, LIMITS))
            assert not general.by_column
            assert list(map(list, typed)) == list(map(list, general.rows))


def _check_columns_agree_with_rows(data: bytes) -> None:
    reader = _MODELS[0].decoder.reader
    try:
        row = parse_json(data, LIMITS)
        if not isinstance(row, dict) or not row:
            return
        from_columns = reader.read_columns({name: [value] for name, value in row.items()})
    except InputError:
        return
    assert list(from_columns[0]) == reader.read_row(row)
