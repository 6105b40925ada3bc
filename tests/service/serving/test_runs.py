"""Each request of a batch gets its own rows of the outputs, whatever its neighbours are like."""

import numpy as np
import pytest

import rawserve
from rawserve.serving.batching.runs import Runner, hand_out_copies
from rawserve.serving.jobs import SentRequest
from tests.service.jobs import PlainJob


@pytest.fixture
def model(plain_folder):
    return rawserve.load(plain_folder / "root.onnx", device="cpu")


def jobs_of(model, requests):
    """Each has a reply form of its own."""
    return [PlainJob(model.signature, [{"x": x} for x in xs]) for xs in requests]


def roots(xs):
    return np.sqrt(xs).tolist()


def test_requests_in_different_reply_forms_get_their_own_rows(model):
    jobs = jobs_of(model, requests := [[1, 4], [9], [16, 25, 36], [49]])
    jobs[2].encoder = jobs[1].encoder
    (run,) = Runner(model).run(jobs)
    assert run.answers == [str(roots(xs)).encode() for xs in requests]


def test_output_that_is_not_finite_fails_only_the_request_that_has_its_row(model):
    (run,) = Runner(model).run(jobs_of(model, [[1, 4, 9], [16, -1], [25, 36]]))
    before, failed, after = run.answers
    assert [before, after] == [str(roots(xs)).encode() for xs in ([1, 4, 9], [25, 36])]
    assert "not finite for row 1" in str(failed)


def test_observer_gets_a_requests_own_outputs_behind_unobserved_and_unanswered_ones(model):
    jobs, seen = jobs_of(model, [[1, 4], [9], [16, 25]]), {}
    unobserved, unanswered, observed = jobs

    def observe(job, sent, arrays, first, rows):
        seen[job] = arrays[0][first : first + rows].tolist()

    unanswered.sent = observed.sent = SentRequest(b"", {}, (observe,))
    (run,) = Runner(model).run(jobs)
    hand_out_copies(run, [unobserved, observed])
    assert seen == {observed: roots([16, 25])}
