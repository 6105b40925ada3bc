"""Hashed features in training, against each hash's own library."""

import json
import random

import numpy as np
import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.readers.values import hash_values
from rawserve.signature.hashing import Hashing
from tests.hashes import FUNCTIONS, bucket
from tests.models.commands import succeed
from tests.server import serve
from tests.stock import assert_portable

_draw = random.Random(0)
STRINGS = [
    "",
    "é",
    "e\u0301",
    "中国",
    "🙂",
    "a\0b",
    " a ",
    *("".join(_draw.choices("abc", k=size)) for size in range(1, 330)),
]
IDS = [0, -1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1, *(_draw.getrandbits(64) for _ in range(50))]


@pytest.mark.parametrize("unsigned", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_hash_gives_the_buckets_of_its_own_library(function, unsigned):
    for buckets in (1, 1000, 2**31 - 1, 2**62 - 57):
        hashing = Hashing(function=function, buckets=buckets, unsigned=unsigned)
        for values, dtype in ((STRINGS, "string"), (IDS, "int64")):
            assert hash_values(values, dtype, hashing) == [bucket(function, each, buckets, unsigned) for each in values]


def test_fingerprint64_gives_the_buckets_in_the_documentation_of_keras_hashing():
    assert hash_values("ABCDE", "string", Hashing(function="fingerprint64", buckets=3)) == [1, 0, 1, 1, 2]


class Rows(torch.nn.Module):
    """Every table gives its row's number."""

    def __init__(self, features):
        super().__init__()
        self.encoder = rm.Encoder(features)
        for name in features.spec.kinds:
            table = self.encoder.table(name)
            table.weight.data = torch.arange(float(len(table.weight)))[:, None]

    def forward(self, batch):
        return self.encoder(batch).concat()


def test_pytorch_the_file_and_every_protocol_give_the_hashed_rows(tmp_path):
    spec = rm.Spec(
        {
            "site": rm.Category(hash="murmur3_32", buckets=1000, dim=1),
            "sites": rm.CategoryList(share="site", pooling="sum"),
            "tags": rm.CategoryList(hash="md5", buckets=97, dim=1, pooling="sum", lower=True),
            "user": rm.Id(hash="fingerprint64", buckets=1000, unsigned=True, dim=1),
            "device": rm.Id(buckets=1000, unsigned=True, dim=1),
        }
    )
    rows = [
        {"site": text, "sites": [text, "x"], "tags": ["É", text.lower()], "user": key, "device": key}
        for text, key in zip(STRINGS, IDS, strict=False)
    ]
    expected = [
        [
            site := bucket("murmur3_32", row["site"], 1000),
            site + bucket("murmur3_32", "x", 1000),
            bucket("md5", "é", 97) + bucket("md5", row["tags"][1], 97),
            bucket("fingerprint64", row["user"], 1000, unsigned=True),
            row["device"] % 2**64 % 1000,
        ]
        for row in rows
    ]
    rows, expected = [*rows, {}], [*expected, [0] * 5]
    rm.Spec.from_dict(spec.to_dict()).fit(rows).save(tmp_path / "features.zip")
    model = Rows(features := rm.Features.load(tmp_path / "features.zip")).eval()
    assert model(features.collate(rows)).tolist() == expected
    rm.export(model, path := tmp_path / "hashed.onnx")
    assert_portable(path, rows)
    assert rawserve.load(path).predict([{}, {}], context=rows[3]) == [expected[3]] * 2
    with serve(path) as server:
        assert server.predict(rows) == expected
        described = {each["name"]: each["datatype"] for each in server.client.get("/v2/models/hashed").json()["inputs"]}
        assert (described["site"], described["tags__values"], described["tags__offsets"]) == ("BYTES", "BYTES", "INT64")
        site = {"name": "site", "shape": [1], "datatype": "BYTES", "data": ["é"]}
        reply = server.client.post("/v2/models/hashed/infer", json={"inputs": [site]}).json()
        assert reply["outputs"][0]["data"] == [expected[1][0], 0, 0, 0, 0]


def test_train_learns_from_a_hashed_column(tmp_path):
    lines = (json.dumps({"site": f"site{at % 8}", "y": at % 2}) + "\n" for at in range(400))
    (tmp_path / "rows.jsonl").write_text("".join(lines))
    spec = tmp_path / "spec.yaml"
    spec.write_text("features: {site: {kind: category, hash: crc32, buckets: 1000}}\ntraining: {epochs: 5}")
    succeed("train", tmp_path / "rows.jsonl", "--label", "y", "--spec", spec, "--out", out := tmp_path / "m.onnx")
    scores = np.array(rawserve.load(out).predict([{"site": f"site{at}"} for at in range(8)]))
    assert scores[1::2].min() > scores[::2].max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hash": "crc32"}, "hash needs buckets"),
        ({"buckets": 5}, "buckets needs a hash"),
        ({"unsigned": True}, "unsigned needs buckets"),
        ({"hash": "sha1", "buckets": 5}, "one of murmur3_32"),
        ({"hash": "md5", "buckets": 5, "min_count": 2}, "do not go together"),
    ],
)
def test_options_that_do_not_fit_are_named(options, message):
    with pytest.raises(rm.SpecError, match=message):
        rm.Category(**options)
