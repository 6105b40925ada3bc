import rawserve
from rawserve.server.settings import demo_path
from rawserve.serving.pace import Pace, Way


def test_only_a_size_that_has_run_quickly_goes_inline_and_a_slow_run_ends_that():
    pace = Pace(rawserve.load(demo_path(), device="cpu"), cores=1)
    assert pace.choose(1, 10) is Way.AWAITED
    pace.note(100, 0.001)
    assert (pace.choose(5, 100), pace.choose(5, 101)) == (Way.INLINE, Way.AWAITED)
    pace.note(100, 1.0)
    assert pace.choose(1, 10) is Way.BESIDE


def test_graph_whose_time_may_follow_its_values_never_goes_inline(plain_folder):
    pace = Pace(rawserve.load(plain_folder / "slow.onnx", device="cpu"), cores=1)
    pace.note(100, 0.001)
    assert pace.choose(1, 1) is Way.AWAITED


def test_with_cores_to_spare_a_batch_runs_beside_the_loop():
    assert Pace(rawserve.load(demo_path(), device="cpu"), cores=4).choose(2, 10) is Way.BESIDE
