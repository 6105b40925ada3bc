from rawserve.serving.repository.rollout import TrafficSplit


def test_empty_key_is_no_key_and_so_reaches_every_version():
    split = TrafficSplit("m", {"1": 0.5, "2": 0.5})
    assert {split.versions[split.pick(b"")] for _ in range(100)} == {"1", "2"}
