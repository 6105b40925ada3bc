"""One small model with every table option, which the tests of tables share."""

import random

import numpy as np
import torch

import rawmodel as rm
from tests.models.networks import EDGE_IDS, EDGE_KEYS, Network

WORDS = ["the", "cat", "été", "a b"]
VECTORS = np.arange(12, dtype=np.float32).reshape(4, 3) - 5
BIG_IDS = [3, 2**63, 2**64 - 1]
WEIGHTED = ("sum", "mean", "sqrtn")
CUT = {"max_length": 4, "overflow": "keep_last"}

SPEC = rm.Spec(
    {
        "history": rm.IdList(share="item", pooling="sum"),
        "item": rm.Id(dim=4, unknown_buckets=3),
        "recent": rm.IdList(share="item", pooling="none", **CUT),
        **{pooling: rm.IdList(share="item", pooling=pooling, weights="dwell") for pooling in WEIGHTED},
        "dwell": rm.NumberList(pooling="max"),
        "hashed": rm.Id(dim=2, buckets=7),
        "hashes": rm.IdList(share="hashed", pooling="sum"),
        "big": rm.Id(dim=2, sparse=True, max_norm=0.5),
        "bigs": rm.IdList(share="big", pooling="max"),
        "word": rm.Category(vocabulary=WORDS, vectors=VECTORS, freeze=True),
        "text": rm.Text(share="word", pooling="sum"),
        "price": rm.Number(dim=4, max_norm=0.5),
        "frames": rm.VectorList(size=(2, 2), pooling="mean"),
    }
)


def make_rows(count, seed, known_only=False):
    draw = random.Random(seed)
    ids = EDGE_KEYS if known_only else EDGE_IDS

    def row():
        length = draw.choice([0, 1, 3, 9])
        optional = {
            "item": draw.choice(ids),
            "hashed": draw.choice(EDGE_IDS),
            "big": draw.choice(BIG_IDS),
            "word": draw.choice([*WORDS, "new"]),
            "text": " ".join(draw.choices(["The", "cat", "dog"], k=draw.randrange(4))),
            "price": draw.randrange(100),
            "bigs": draw.choices(BIG_IDS, k=draw.randrange(3)),
            "frames": [[[draw.randrange(5), 1], [0, -2]] for _ in range(draw.randrange(3))],
            **{name: draw.choices(ids, k=draw.randrange(11)) for name in ("history", "recent", "hashes")},
        }
        return {
            **{name: value for name, value in optional.items() if draw.random() > 0.1},
            **{pooling: draw.choices(ids, k=length) for pooling in WEIGHTED},
            "dwell": draw.choices([0, 0.5, 2], k=length),
        }

    return [row() for _ in range(count)]


def outputs(model, batch):
    encoder = model.encoder
    encoded = encoder(batch)
    recent = encoded.sequence("recent", length=3, side="left")
    scores = encoded["history"] @ encoder.table("item").weight.T
    words = encoded["word"] @ encoder.table("word").weight.T
    return {
        **encoded,
        "recent": recent.values,
        "scores": scores,
        "recent_ids": encoder.decode("recent", recent.rows),
        "big_id": encoder.decode("big", encoded.sequence("bigs", length=64).rows[:, 0]),
        "same_word": encoder.decode("word", batch["word"]),
        "word_scores": words,
    }


def make_model():
    return Network(SPEC.fit(make_rows(100, seed=0, known_only=True)), outputs).eval()


def float_answers(model, rows, device="cpu"):
    with torch.no_grad():
        answers = model(model.encoder.features.collate(rows).to(device))
    return {name: each.cpu().numpy() for name, each in answers.items() if each.is_floating_point()}


def split_answers(predictions):
    """The float outputs as arrays, and the decoded ones as they came."""
    columns = {name: [row[name] for row in predictions] for name in predictions[0]}
    decoded = {name: columns.pop(name) for name in ("recent_ids", "big_id", "same_word")}
    return {name: np.array(column, np.float32) for name, column in columns.items()}, decoded
