import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rawserve.serving.batching.queue import Part, Queue, request_of
from rawserve.signature.batch import Signature
from rawserve.signature.cutting import BatchLimits
from rawserve.signature.features import Category
from rawserve.signature.lists import IdList
from rawserve.signature.spreads import Spread
from tests.service.jobs import PlainJob

BAG = Signature([IdList(name="ids", tensor="ids")])
LIMITS = BatchLimits(max_rows=32, max_values=1000)


def job(lengths, signature=BAG):
    return PlainJob(signature, [{"ids": [0] * length} for length in lengths])


def taken(jobs, limits, max_joined_rows=None):
    queue = Queue(limits, [0], max_joined_rows)
    for each in jobs:
        queue.add(each)
    while queue.rows:
        yield queue.take_batch()[0]
    assert (queue.values, queue.body_bytes, list(queue)) == (0, 0, [])


def batches(jobs, limits=LIMITS):
    """Each batch as (job's position, start, stop)."""

    def span(one):
        return (int(one.positions[0]), int(one.positions[-1]) + 1) if isinstance(one, Part) else (0, one.rows)

    return [[(jobs.index(request_of(one)), *span(one)) for one in batch] for batch in taken(jobs, limits)]


def test_a_context_that_is_in_every_part_leaves_the_queue_once():
    signature = Signature(BAG.features, spreads=[Spread(tensor="spread", features=("ids",))])
    ranking = PlainJob(signature, [{}] * 100, context={"ids": [0] * 50})
    assert [batch[0].values for batch in taken([ranking], LIMITS)] == [82, 82, 82, 54]


def test_small_requests_share_a_batch_in_order_of_arrival():
    assert batches([job([1] * 20), job([1] * 12), job([1])]) == [[(0, 0, 20), (1, 0, 12)], [(2, 0, 1)]]


def test_requests_are_joined_only_up_to_a_limit_that_splits_none():
    jobs = [job([1] * rows) for rows in (6, 4, 1, 32, 1, 33)]
    sizes = [[each.rows for each in batch] for batch in taken(jobs, LIMITS, max_joined_rows=10)]
    assert sizes == [[6, 4], [1], [32], [1], [32], [1]]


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
ROOMY = BatchLimits(max_rows=512, max_values=10**6)


def test_very_long_row_does_not_make_a_batch_pay_for_its_padding():
    jobs = [job([5000 if at == 50 else 5], PADDED) for at in range(100)]
    assert [[at for at, _, _ in batch] for batch in batches(jobs, ROOMY)] == [[*range(50), *range(51, 100)], [50]]


def test_request_with_a_long_row_runs_by_length_and_is_answered_in_order():
    lengths, sizes = [5, 9000, 7, 6] * 2 + [3] * 40, []
    for (part,) in taken([job(lengths, PADDED)], ROOMY):
        sizes.append(part.rows)
        part.encoder.encode([np.diff(PADDED.collate(part.columns).tensors["ids__offsets"])], [part.rows])
    assert (sizes, part.is_last, part.split.reply()) == ([46, 2], True, str(lengths).encode())


def test_long_string_in_the_context_counts_for_each_row_of_a_batch():
    request = PlainJob(Signature([Category(name="c", tensor="c")]), [{}] * 150, context={"c": "x" * 2**18})
    assert [part.rows for (part,) in taken([request], ROOMY)] == [64, 64, 22]
