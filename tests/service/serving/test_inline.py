import pytest

import rawserve
from rawserve.serving.batching.inline import QUICK_S, InlinePolicy
from rawserve.settings import demo_path
from rawserve.signature.batch import Size


def size(rows, values, longest_list=0, text_bytes=0):
    return Size(rows, values, (), longest_list, text_bytes)


@pytest.fixture(scope="module")
def demo_model():
    return rawserve.load(demo_path(), device="cpu")


def test_only_a_size_that_has_run_quickly_goes_inline_and_a_slow_run_ends_that(demo_model):
    policy = InlinePolicy(demo_model, cores=1)
    assert not policy.allows(size(1, 10))
    policy.note(size(5, 100), QUICK_S)
    assert (policy.allows(size(5, 100)), policy.allows(size(5, 101))) == (True, False)
    policy.note(size(5, 100), 1.0)
    assert not policy.allows(size(1, 10))


def test_quick_run_vouches_for_twice_its_size_at_most(demo_model):
    policy = InlinePolicy(demo_model, cores=1)
    policy.note(size(5, 100), 0.00001)
    assert (policy.allows(size(10, 200)), policy.allows(size(10, 201))) == (True, False)


def test_batch_whose_reply_would_be_slow_to_encode_is_not_quick(demo_model):
    policy = InlinePolicy(demo_model, cores=1)
    policy.note(size(512, 512), 0.001, output_values=512 * 768)
    assert not policy.allows(size(512, 512))


def test_longer_list_or_more_text_is_not_known_to_be_quick(demo_model):
    policy = InlinePolicy(demo_model, cores=1)
    policy.note(size(100, 1000, longest_list=10), QUICK_S)
    assert policy.allows(size(1, 10, longest_list=10))
    assert not policy.allows(size(1, 500, longest_list=499))
    assert not policy.allows(size(1, 1, text_bytes=10**6))


@pytest.mark.parametrize(("name", "is_allowed"), [("echo", True), ("slow", False)])
def test_plain_file_goes_inline_unless_its_time_may_follow_its_values(plain_folder, name, is_allowed):
    policy = InlinePolicy(rawserve.load(plain_folder / f"{name}.onnx", device="cpu"), cores=1)
    policy.note(size(5, 100), 0.001)
    assert policy.allows(size(1, 1)) is is_allowed


def test_with_cores_to_spare_only_a_lone_row_goes_inline(demo_model):
    policy = InlinePolicy(demo_model, cores=4)
    policy.note(size(5, 100), 0.001)
    assert (policy.allows(size(1, 10)), policy.allows(size(2, 10))) == (True, False)
