"""The features and rows of a wide model."""

import random

import rawmodel as rm

PLAIN = {
    "id": rm.Id(dim=4),
    "price": rm.Number(dim=4, bins=3),
    "word": rm.Category(dim=4),
    "code": rm.Number(dim=4, bins=3, codes=True),
    "size": rm.Number(dim=16, bins=0, codes=True),
}
OTHERS = {
    "clipped": rm.Id(dim=4, max_norm=0.5),
    "seen": rm.IdList(share="id1"),
    "bucketed": rm.Id(dim=4, unknown_buckets=2),
}


def wide_rows(count, seed=0, keys=6, each=8):
    draw = random.Random(seed)
    makers = {"id": lambda key: key * 2**40, "word": str, "price": lambda key: key + draw.random()}
    return [
        {f"{name}{at}": makers.get(name, int)(draw.randrange(keys)) for at in range(each) for name in PLAIN}
        | {"clipped": draw.randrange(keys), "bucketed": draw.randrange(keys), "seen": [0, 2**40][: draw.randrange(3)]}
        for _ in range(count)
    ]


def wide_features(each=8, others=OTHERS):
    """`each` features of every plain kind by turns, with the others among them."""
    plain = [(f"{name}{at}", kind) for at in range(each) for name, kind in PLAIN.items()]
    return rm.Spec(dict([*plain[:12], *others.items(), *plain[12:]])).fit(wide_rows(100, each=each))
