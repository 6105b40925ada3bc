"""Small models and generated rows that the library's tests share."""

import random

import numpy as np
import torch

import rawmodel as rm

POOLINGS = ("sum", "mean", "max", "sqrtn")
EDGE_KEYS = [0, -1, 2**31, -(2**31), 2**32, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]
EDGE_IDS = sorted({key + step for key in EDGE_KEYS for step in (-2, -1, 0, 1, 2) if -(2**63) <= key + step < 2**63})
ODD_STRINGS = ["a", "a\0b", "a\0", "", "中文", "\u00e9", "e\u0301"]
SENTENCES = ["İSTANBUL Straße", "जीव विज्ञान", "a\u00a0b", "Good, not great."]

SPEC = rm.Spec(
    {
        "user": rm.Id(dim=4),
        "rare": rm.Id(dim=4, min_count=25),
        "word": rm.Category(dim=4),
        "city": rm.Category(dim=4, tidy=True, lower=True, missing_values=("?",), max_size=2),
        "price": rm.Number(dim=4),
        "age": rm.Number(dim=4, codes=True),
        "stamp": rm.Number(bins=0),
        "place": rm.Vector(size=2),
        **{pooling: rm.IdList(dim=32 if pooling == "sum" else 4, pooling=pooling) for pooling in POOLINGS},
        "tags": rm.CategoryList(dim=4, separator="|", max_length=3, overflow="keep_last"),
        "review": rm.Text(dim=4),
    }
)


def make_rows(count, seed, known_only=False):
    draw = random.Random(seed)
    ids = EDGE_KEYS if known_only else EDGE_IDS
    words = ODD_STRINGS if known_only else [*ODD_STRINGS, "new"]
    rows = [
        {
            "user": draw.choice(ids),
            "rare": int(draw.expovariate(0.3)),
            "word": draw.choice(words),
            "city": draw.choice([" Oslo", "OSLO", "Lima", "lima ", "Pune", "?"]),
            "price": round(draw.uniform(-5, 500), 2),
            "age": draw.randrange(18, 30) + (0 if known_only else draw.choice([0, 0, 0.5, 40])),
            "stamp": 1_700_000_000 + draw.randrange(86_400),
            "place": [round(draw.random(), 3), round(draw.random(), 3)],
            **{pooling: draw.choices(ids, k=draw.choice([0, 1, 2, 7, 8, 9, 16, 20])) for pooling in POOLINGS},
            "tags": draw.choices(words, k=draw.randrange(5)),
            "review": " ".join(draw.choices(SENTENCES, k=draw.randrange(3))),
        }
        for _ in range(count)
    ]
    return rows if known_only else [{name: value for name, value in row.items() if draw.random() > 0.1} for row in rows]


EDGE_BATCHES = {
    **{f"{count} rows": make_rows(count, seed=count) for count in (1, 3, 257, 1000)},
    "one empty row": [{}],
    "all empty": [{}] * 3,
    "all unknown": [{"user": 12345, "word": "new", "review": "new", **dict.fromkeys(POOLINGS, (12345, 777))}] * 2,
    "edge ids": [{"user": value, **dict.fromkeys(POOLINGS, (value,))} for value in EDGE_IDS],
    "edge numbers": [{"age": x, "price": x} for x in (0, -0.0, 20, 20.5, 2**24, -(2**24), 3e38, -3e38, 1e-30, None)],
    "one long bag": [dict.fromkeys(POOLINGS, bag) for bag in ([], EDGE_KEYS * 12, [0], [])],
}


def fit_features():
    return SPEC.fit(make_rows(200, seed=0, known_only=True))


class Network(torch.nn.Module):
    """`head(model, batch)` gives the outputs."""

    def __init__(self, features, head):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = rm.Encoder(features, init_std=1.0)
        self.linear = torch.nn.Linear(self.encoder.width, 1)
        self.head = head

    def forward(self, batch):
        return self.head(self, batch)


def score(model, batch):
    return model.linear(model.encoder(batch).concat()).sigmoid()[:, 0]


def every_output(model, batch):
    """Each feature's encoding as well as a score, so that a test can see inside the file."""
    encoded = model.encoder(batch)
    return {"score": model.linear(encoded.concat()).sigmoid()[:, 0], **encoded}


def pytorch_answers(model, rows, device="cpu"):
    with torch.no_grad():
        outputs = model.eval()(model.encoder.features.collate(rows).to(device))
    return {name: output.cpu().numpy() for name, output in outputs.items()}


def by_name(predictions):
    return {name: np.array([row[name] for row in predictions], np.float32) for name in predictions[0]}


def assert_same(got, expected, tolerance=1e-5):
    assert got.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name)
