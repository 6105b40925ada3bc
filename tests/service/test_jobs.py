import math
from collections import deque

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rawserve.serving.jobs import BatchLimits, Job, take_batch
from rawserve.signature.batch import Signature
from rawserve.signature.lists import IdList

BAG = Signature([IdList(name="ids", tensor="ids")])
LIMITS = BatchLimits(max_batch_rows=32, max_batch_values=1000, max_queue_rows=10**6, max_queue_values=10**9)


def job(lengths, signature=BAG):
    rows = [([0] * length,) for length in lengths]
    return Job(rows, signature, signature.cost(rows), math.inf, None)


def batches(jobs, limits=LIMITS):
    """Each batch as (job's position, start, stop)."""
    pending, taken = deque(jobs), []
    while pending:
        taken.append([(jobs.index(part.job), part.start, part.stop) for part in take_batch(pending, limits)])
    return taken


def test_small_requests_share_a_batch_in_order_of_arrival():
    assert batches([job([1] * 20), job([1] * 12), job([1])]) == [[(0, 0, 20), (1, 0, 12)], [(2, 0, 1)]]


def test_large_request_is_split_and_takes_turns_with_small_ones():
    assert batches([job([1] * 70), job([1])]) == [[(0, 0, 32)], [(1, 0, 1)], [(0, 32, 64)], [(0, 64, 70)]]


@given(st.lists(st.lists(st.integers(0, 1200) | st.integers(0, 5), min_size=1, max_size=50), max_size=6))
def test_every_row_runs_once_and_only_a_lone_row_exceeds_the_limits(requests):
    seen = [[] for _ in requests]
    for batch in batches([job(lengths) for lengths in requests]):
        lengths = [length for at, start, stop in batch for length in requests[at][start:stop]]
        assert len(lengths) == 1 or (len(lengths) <= 32 and len(lengths) + sum(lengths) <= 1000)
        for at, start, stop in batch:
            seen[at] += range(start, stop)
    assert seen == [list(range(len(lengths))) for lengths in requests]


PADDED = Signature([IdList(name="ids", tensor="ids", padded=True)])
ROOMY = BatchLimits(max_batch_rows=512, max_batch_values=10**6, max_queue_rows=10**6, max_queue_values=10**9)


def test_very_long_row_does_not_make_a_batch_pay_for_its_padding():
    jobs = [job([5000 if at == 50 else 5], PADDED) for at in range(100)]
    assert [[at for at, _, _ in batch] for batch in batches(jobs, ROOMY)] == [[*range(50), *range(51, 100)], [50]]


def test_request_with_a_long_row_runs_by_length_and_is_answered_in_order():
    lengths = [5, 9000, 7, 6] * 2 + [3] * 40
    request = job(lengths, PADDED)
    pending, sizes = deque([request]), []
    while pending:
        (part,) = take_batch(pending, ROOMY)
        sizes.append(part.stop - part.start)
        answer = request.gather(part, [np.array([len(row[0]) for row in request.rows[part.start : part.stop]])])
    assert (sizes, answer[0].tolist()) == ([46, 2], lengths)
