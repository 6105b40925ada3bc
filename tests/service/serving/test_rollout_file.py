import math
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import mmh3
import pytest

from rawserve import ModelError
from rawserve.serving.repository.rollout import Rollout, RolloutFile, TrafficSplit

KEYS = [b"user %d" % number for number in range(4000)]


def parse(content):
    return RolloutFile(Path("m/rollout.toml"), content if isinstance(content, bytes) else content.encode()).parse()


def picks(weights, keys=KEYS, model="m"):
    split = TrafficSplit(model, {version: weight / sum(weights.values()) for version, weight in weights.items()})
    return [split.versions[split.pick(key)] for key in keys]


@pytest.mark.parametrize(
    "text",
    [
        "traffic = { 7 = 75, 8 = 25 }\nshadow = 9",
        '\ufeffshadow = "9"  # new\r\n\r\n[traffic]\r\n"8" = 0.25\r\n007 = 0.75\r\n',
        "traffic.7 = 3\ntraffic.8 = 1\ntraffic.9 = 0\nshadow = 9\n",
    ],
)
def test_file_means_the_same_however_it_is_typed(text):
    assert parse(text) == Rollout({"7": 0.75, "8": 0.25, "9": 0}, "9")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it needs a weight for each version"),
        ("shadow = 9", "it needs a weight for each version"),
        ("traffic = 7", "it needs a weight for each version"),
        ("traffic = { 7 = 0 }", "no version a weight above 0"),
        ("traffic = { 7: 95 }", "it is not TOML"),
        ("traffic = { 7 = 95% }", "line 1"),
        ('traffic = { 7 = "95%" }', 'traffic.7: "95%" is not a weight'),
        *((f"traffic = {{ 7 = {bad} }}", "is not a weight") for bad in ("-1", "nan", "inf", "true", "[1]", "9" * 400)),
        ("traffic = { v7 = 1 }", 'traffic: "v7" is not a version'),
        ("traffic = { 7 = 1, 07 = 1 }", "names version 7 twice"),
        ("traffic = { 7 = 1 }\nshadow = [8, 9]", "shadow: a list is not a version"),
        ("traffic = { 7 = 1 }\nshadow = -1", "shadow: -1 is not a version"),
        ("traffic = { 7 = 1 }\nshadows = 8", 'unknown key "shadows"'),
        ("[traffic]\n7 = 1\nshadow = 8", "move its line above"),
        ("traffic = { 7 = 1 }".encode("utf-16"), "it is not UTF-8"),
        ("traffic = " + "[" * 5000, "recursion"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_file_is_refused_with_its_place_and_cause(content, cause):
    with pytest.raises(ModelError, match=f"^m/rollout.toml: .*{re.escape(cause)}"):
        parse(content)


@pytest.mark.parametrize("keys", [KEYS, [None] * len(KEYS)], ids=["by key", "by chance"])
def test_versions_get_their_shares(keys):
    counts = Counter(picks({"1": 70, "2": 25, "3": 5, "4": 0}, keys))
    for version, share in {"1": 0.7, "2": 0.25, "3": 0.05, "4": 0}.items():
        assert abs(counts[version] - share * len(keys)) <= 6 * math.sqrt(share * (1 - share) * len(keys))


@pytest.mark.parametrize("raised", ["1", "2", "3"])
def test_raising_a_share_moves_keys_only_to_that_version(raised):
    steps = [picks({"1": 5, "2": 3, "3": 1, raised: weight}) for weight in (0, 0.1, 1, 4, 100)]
    for before, after in pairwise(steps):
        assert {new for old, new in zip(before, after, strict=True) if old != new} == {raised}


def test_the_hash_is_the_one_that_other_replicas_use():
    def wait(version, share, key):
        own, other = (mmh3.hash64(text, signed=False)[0] for text in (key, f"m/{version}".encode()))
        return -math.log((own * (other | 1) % 2**64 + 0.5) / 2**64) / share

    assert picks({"7": 3, "8": 1}) == ["7" if wait("7", 3, key) < wait("8", 1, key) else "8" for key in KEYS]
    assert picks({"7": 3, "8": 1}) != picks({"7": 3, "8": 1}, model="other")
