"""A request's JSON body, in any of its forms, to clean rows."""

import re
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from rawserve.signature.batch import Row
from rawserve.signature.documents import parse_json
from rawserve.signature.errors import InputError, show
from rawserve.signature.rows import RowReader

_ENVELOPE_KEYS = ("instances", "inputs", "context", "signature_name")
_HARMLESS_SLOTS = 2**20
_NOT_A_FIELD_NAME = re.compile(r'["\\\x00-\x1f]')


class Decoded(NamedTuple):
    rows: list[Row]
    by_column: bool


class RequestDecoder:
    """Decodes straight into typed rows when the body needs no conversion.

    The typed decoders only ever accept. Whatever they refuse goes through `RowReader`, which converts it or words
    the error.
    """

    def __init__(self, reader: RowReader) -> None:
        self.reader = reader
        features = reader.signature.features
        self._to_clean = [(at, feature) for at, feature in enumerate(features) if feature.changes_wire_values]
        self._harmless_bytes = len("{},") * _HARMLESS_SLOTS // (len(features) + 2)
        self._typed = _typed_decoders(reader)

    def decode(self, body: bytes) -> Decoded:
        rows = self.decode_typed(body)
        return self.read(parse_json(body, self.reader.limits)) if rows is None else Decoded(rows, False)

    def decode_typed(self, body: bytes) -> list[Row] | None:
        """The rows of a body that is already clean, else None."""
        # A row's struct has a slot for every feature, so the rows are bounded before any is built.
        if len(body) > self._harmless_bytes and body.count(b"{") > self.reader.limits.max_request_rows + 2:
            return None
        for decoder in self._typed:
            try:
                document = decoder.decode(body)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            try:
                return self._from_structs(document)
            except InputError:
                break
        return None

    def read(self, document: object) -> Decoded:
        """Any form of request, from parsed JSON."""
        reader = self.reader
        if isinstance(document, list):
            return Decoded(reader.read_rows(document), False)
        if not isinstance(document, dict):
            raise InputError(f'the body is {show(document)}; send a row, a list of rows or {{"instances": [...]}}')
        if "instances" not in document and "inputs" not in document:
            row = reader.read_row(document)
            if document.keys().isdisjoint(reader.signature.positions):
                raise reader.no_known_feature().within("the body")
            return Decoded(reader.complete([row], None, "instances"), False)
        for key in document:
            if key not in _ENVELOPE_KEYS:
                raise InputError(f'unknown key {show(key)} beside the rows; shared features go in "context"')
        if "inputs" in document:
            if "instances" in document:
                raise InputError('send "instances" or "inputs", not both')
            return Decoded(reader.read_columns(document["inputs"], document.get("context")), True)
        if not isinstance(document["instances"], list):
            raise InputError(f"{show(document['instances'])} is not a list of rows", "instances")
        return Decoded(reader.read_rows(document["instances"], document.get("context")), False)

    def _from_structs(self, document: Any) -> list[Row] | None:
        context = None
        if type(document) is list:
            structs = document
        elif hasattr(document, "instances"):
            structs = document.instances
            if document.context is not None:
                context = self._clean(astuple(document.context))
        elif any(astuple(document)):
            structs = [document]
        else:
            return None
        self.reader.check_row_count(len(structs), "instances")
        rows: list[Row] = list(map(astuple, structs))
        if self._to_clean:
            rows = list(map(self._clean, rows))
        return self.reader.complete(rows, context, "instances")

    def _clean(self, row: Row) -> Row:
        clean = list(row)
        for position, feature in self._to_clean:
            clean[position] = feature.read(row[position], self.reader.limits)
        return clean


def _typed_decoders(reader: RowReader) -> list[msgspec.json.Decoder[Any]]:
    """One for envelopes and arrays, then one for a bare row: msgspec has no union of two untagged structs."""
    features = reader.signature.features
    if any(_NOT_A_FIELD_NAME.search(feature.name) for feature in features):
        return []
    row: Any = msgspec.defstruct(
        "Row",
        [(f"f{at}", feature.wire_type(reader.limits) | None, None) for at, feature in enumerate(features)],
        rename={f"f{at}": feature.name for at, feature in enumerate(features)},
        forbid_unknown_fields=True,
        gc=False,
    )
    fields: list[Any] = [("instances", list[row]), ("context", row | None, None), ("signature_name", str, "")]
    envelope = msgspec.defstruct("Envelope", fields, forbid_unknown_fields=True, gc=False)
    decoders: list[msgspec.json.Decoder[Any]] = [msgspec.json.Decoder(envelope | list[row])]
    if reader.signature.positions.keys().isdisjoint(("instances", "inputs")):
        decoders.append(msgspec.json.Decoder(row))
    return decoders
