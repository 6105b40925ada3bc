"""A case's outcome, from the protocols' own decoders."""

from collections.abc import Callable
from typing import Any

from fuzz.parity import outcomes
from fuzz.parity.cases import Case
from fuzz.parity.outcomes import Outcome
from rawserve.protocols.native import NativeDecoder
from rawserve.protocols.open_inference import OpenInferenceDecoder
from rawserve.protocols.tfserving import TfServingDecoder
from rawserve.serving.jobs import Decoder
from rawserve.signature.reader import Reader

DECODERS: dict[str, Callable[[Any], Decoder]] = {
    "native": NativeDecoder,
    "tfserving": TfServingDecoder,
    "v2": OpenInferenceDecoder,
}


def read(case: Case) -> Outcome:
    signature, limits = outcomes.signature_and_limits(case)
    reader = Reader(signature, limits, ignore_unknown=case.get("ignore_unknown", False))
    if case["protocol"] == "python":
        columns = reader.read_rows(*outcomes.python_arguments(case))
        return outcomes.describe_batch(signature.collate(columns), columns.values)
    decoder = DECODERS[case["protocol"]](outcomes.stand_in(case, reader=reader))
    columns, form = decoder.decode(*outcomes.body_and_headers(case))
    [body] = form.encode(outcomes.made_up_outputs(case, len(columns)), [len(columns)])
    reply = outcomes.describe_reply(form.headers, bytes(body))
    return outcomes.describe_batch(signature.collate(columns), columns.values) | {"reply": reply}
