import json
import subprocess
from types import SimpleNamespace

import pytest

from rawserve.artifact.compatibility import breaking_changes
from rawserve.artifact.manifest import Output
from rawserve.signature.features import Category, Datetime, Id, Number, Vector
from rawserve.signature.lists import CategoryList, IdList, NumberList, Text, VectorList
from tests.graphs import save_graph, scaled
from tests.server import COMMAND


def feature(kind, name="a", **options):
    return kind(name=name, tensor=name, **options)


def output(name="y", dtype="float32", shape=()):
    return Output(name=name, tensor=name, dtype=dtype, shape=shape)


def changes(old, new, old_outputs=(), new_outputs=(), ignored=((), ())):
    sides = zip((old, new), (old_outputs, new_outputs), ignored, strict=True)
    manifests = [
        SimpleNamespace(features=features, outputs=outputs, ignored=names, label=None, catalogue=None)
        for features, outputs, names in sides
    ]
    return list(map(str, breaking_changes(*manifests)))


def test_a_name_that_is_ignored_counts_as_taken():
    assert changes([feature(Id)], [], ignored=((), ("a",))) == []
    assert changes([], [], ignored=(("a",), ())) == ['"a" is gone']


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (feature(Id), feature(Id, required=True), "is now required"),
        (feature(Category), feature(Id), 'was category (string), and as id (int64) it refuses "a"'),
        (feature(Datetime), feature(Number), 'it refuses "2025-03-04T09:30:00Z"'),
        (feature(Number), feature(Id), "it refuses 0.5"),
        (feature(Id), feature(Id, dtype="int32"), "it refuses 4294967295"),
        (feature(Number, dtype="float64"), feature(Number), "it refuses 1e+300"),
        (feature(Number), feature(Number, missing_values=("",)), 'it refuses "NA"'),
        (feature(Id), feature(IdList), "was one value, and is now a list"),
        (feature(CategoryList), feature(Text), "was a list, and is now one value"),
        (feature(CategoryList), feature(IdList), 'it refuses "a"'),
        (feature(IdList, separator="|"), feature(IdList), 'it refuses "1|2"'),
        (feature(IdList), feature(IdList, max_length=9), "now takes 9 values at most"),
        (feature(IdList, max_length=9, overflow="keep_last"), feature(IdList, max_length=50), "takes 50 values"),
        (feature(Vector, shape=(3,)), feature(Vector, shape=(4,)), "[3], and is now one value of shape [4]"),
        (feature(VectorList, shape=(3,)), feature(VectorList, shape=(3,), dtype="int64"), "it refuses 0.5"),
    ],
)
def test_feature_that_takes_less_is_named_with_the_cause(old, new, cause):
    (found,) = changes([old], [new])
    assert found.startswith('"a" ')
    assert cause in found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (feature(Id, required=True), feature(Id, missing=5)),
        (feature(Id, dtype="int32"), feature(Id)),
        (feature(Id), feature(Category)),
        (feature(Category), feature(Category, lower=True, tidy=True)),
        (feature(IdList, max_length=9), feature(IdList, max_length=10, padded=True)),
        (feature(IdList), feature(IdList, max_length=9, overflow="keep_last")),
    ],
)
def test_feature_that_takes_as_much_is_no_change(old, new):
    assert changes([old], [new]) == []


def test_gone_required_and_newly_weighted_features_are_changes_and_an_optional_one_is_not():
    old = [feature(Id), feature(IdList, "seen")]
    new = [
        feature(Id, "b"),
        feature(Id, "c", required=True),
        feature(IdList, "seen", weights="w"),
        feature(NumberList, "w"),
    ]
    assert changes(old, new) == ['"a" is gone', '"c" is new, and required', '"seen" must now be as long as "w"']


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([output()], [output(dtype="float64")], []),
        ([output(), output("z")], [output("w"), output("z"), output()], []),
        ([output()], [output("z")], ["is gone"]),
        ([output()], [output(shape=(1,))], ["was numbers of shape [B], and is now numbers of shape [B, 1]"]),
        ([output()], [output(), output("z")], ["is no longer the only one, so each prediction becomes an object"]),
        (
            [output(), output("s", "string")],
            [output(), output("s", "string"), output("z")],
            ["is no longer the only one to rank by, so top_k needs rank_by"],
        ),
    ],
)
def test_output_that_a_client_would_miss_is_a_change(old, new, expected):
    assert changes([], [], old, new) == [f'"outputs.y" {cause}' for cause in expected]


def test_inspect_tells_a_pipeline_by_its_exit_status(command, tmp_path):
    old, same, renamed = (save_graph(tmp_path / f"{at}.onnx", scaled(at, name)) for at, name in enumerate("xxz"))

    def inspect(*arguments):
        return command("inspect", *arguments, "--against", old)[:2]

    assert inspect(same) == (0, f"{same} takes every request that {old} takes\n")
    assert inspect(renamed) == (3, '"x" is gone\n"z" is new, and required\n')
    assert json.loads(inspect(renamed, "--json")[1])["changes"][0] == {"feature": "x", "cause": "is gone"}
    done = subprocess.run([*COMMAND, "inspect", tmp_path / "absent.onnx", "--against", old], capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
