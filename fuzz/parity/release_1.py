"""Prints release 1's outcome for each seed from START to STOP. It runs with that release's `rawserve` on the path."""

import json
import sys
from importlib import import_module

from fuzz.parity import outcomes
from fuzz.parity.cases import Case, make_case
from fuzz.parity.outcomes import Outcome
from rawserve.signature.limits import over_limit

_PROTOCOLS = {"native": "native", "tfserving": "tfserving", "v2": "open_inference"}


def read(case: Case) -> Outcome:
    signature, limits = outcomes.signature_and_limits(case)
    ignore_unknown = case.get("ignore_unknown", False)
    reader = import_module("rawserve.signature.rows").RowReader(signature, limits, ignore_unknown=ignore_unknown)
    if case["protocol"] == "python":
        rows, more = reader.read_rows(*outcomes.python_arguments(case)), {}
    else:
        served = outcomes.stand_in(case, decoder=import_module("rawserve.signature.requests").RequestDecoder(reader))
        protocol = import_module(f"rawserve.api.{_PROTOCOLS[case['protocol']]}")
        rows, encode = protocol.read_call(served, *outcomes.body_and_headers(case))
        reply = encode(served, outcomes.made_up_outputs(case, len(rows)))
        more = {"reply": outcomes.describe_reply(reply.headers, reply.body)}
    if (values := reader.signature.cost(rows).values) > limits.max_request_values:
        found = f"the request has {values} values, counting the context once for each row"
        raise over_limit(found, limits.max_request_values, "max_request_values")
    return outcomes.describe_batch(signature.collate(rows), values) | more


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(json.dumps(outcomes.outcome_of(make_case(seed), read)))
