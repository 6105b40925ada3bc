import json
from collections import Counter

import pytest

from fuzz.parity import cases, current, outcomes
from rawserve.serving.jobs import WantedRows
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader

# The last ones have an integer past 64 bits, base64 outside an envelope, and floats that a feature widens.
SEEDS = [*range(3000), 19372, 39144, 10271, 23236, 56641, 16147]


def test_rows_for_the_prediction_log_are_strict_json_and_make_the_tensors_that_were_scored():
    taken = Counter()
    for case in (case for case in map(cases.make_case, SEEDS) if case["protocol"] in current.DECODERS):
        signature, limits = outcomes.signature_and_limits(case)
        reader = Reader(signature, limits, ignore_unknown=case.get("ignore_unknown", False))
        decoder = current.DECODERS[case["protocol"]](outcomes.stand_in(case, reader=reader))
        sent = outcomes.body_and_headers(case)
        try:
            scored = decoder.decode(*sent)[0]
        except InputError:
            continue
        taken[case["protocol"]] += 1
        lines = [b'{%b"_row":0}' % row for row in decoder.sent_rows(*sent, WantedRows(len(scored), ["_row"], 2**30))]
        for line in lines:
            assert line.splitlines() == [line]
            json.loads(line, parse_constant=pytest.fail, parse_int=str)
        again = Reader(signature, ignore_unknown=True).read_json(b"[%b]" % b",".join(lines))[0]
        found, expected = (outcomes.describe_batch(signature.collate(columns), 0) for columns in (again, scored))
        assert found == expected, case
    assert min(taken[protocol] for protocol in current.DECODERS) > 100
