"""One model with every pooling, weighted or not, at widths on both sides of each vector size, and rows for it."""

import random

import rawmodel as rm
from tests.models.networks import EDGE_IDS, EDGE_KEYS, ODD_STRINGS, POOLINGS, Network, every_output

# Keys that agree in their low or their high bits, which a weak hash would send to one slot.
KEYS = [*EDGE_KEYS, *(step << shift for shift in (8, 32, 48) for step in range(3, 100))]
IDS = sorted({*KEYS, *EDGE_IDS, 12345 << 32})
WORDS = [*ODD_STRINGS, "x" * 63, "x" * 64, "x" * 300]
WIDTHS = dict(zip((1, 3, 4, 7, 8, 17, 32, 33, 70), POOLINGS * 3, strict=False))
LISTS = {f"{pooling}{width}": rm.IdList(dim=width, pooling=pooling) for width, pooling in WIDTHS.items()}
LISTS["also17"] = rm.IdList(dim=17, pooling="mean")
WEIGHTED = {f"weighted_{pooling}": rm.IdList(dim=9, pooling=pooling, weights="weights") for pooling in POOLINGS}
SCALARS = {f"id{at}": rm.Id(dim=dim) for at, dim in enumerate((17, 17, 17, 17, 17, 5))}
SPEC = rm.Spec(
    {
        **LISTS,
        **WEIGHTED,
        **SCALARS,
        "weights": rm.NumberList(pooling="sum"),
        "word": rm.Category(dim=12),
        "words": rm.CategoryList(share="word", pooling="sqrtn"),
        "price": rm.Number(dim=3),
        "stamp": rm.Number(bins=0),
    }
)


def make_rows(count, seed, ids=IDS, words=(*WORDS, "new"), lengths=(0, 1, 2, 8, 9, 40)):
    draw = random.Random(seed)

    def row():
        length = draw.choice(lengths)
        return {
            **{name: draw.choices(ids, k=draw.choice(lengths)) for name in LISTS},
            **{name: draw.choices(ids, k=length) for name in WEIGHTED},
            **{name: draw.choice(ids) for name in SCALARS},
            "weights": draw.choices([0, 0.5, 1, -1, 3], k=length),
            "word": draw.choice(words),
            "words": draw.choices(words, k=draw.choice(lengths)),
            "price": draw.choice([None, 0, -3.5, draw.uniform(0, 100)]),
            "stamp": 1_700_000_000 + draw.randrange(86_400),
        }

    return [row() for _ in range(count)]


def make_model():
    return Network(SPEC.fit(make_rows(200, seed=0, ids=KEYS, words=WORDS)), every_output).eval()
