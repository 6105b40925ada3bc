"""One small model with every sequence layer, and generated rows for it."""

import random

import torch

import rawmodel as rm
from rawmodel.nn.poolings import make_pooling

POOLINGS = ("attention", "gru", "lstm", "transformer")
LONGEST = 200
SPEC = rm.Spec(
    {
        "items": rm.IdList(dim=4, max_length=LONGEST),
        "recent": rm.IdList(dim=4, max_length=9, overflow="keep_last"),
        "frames": rm.VectorList(size=(2, 2), pooling="none"),
        "times": rm.NumberList(pooling="gru"),
    }
)


def make_rows(count, seed):
    draw = random.Random(seed)

    def lengths():
        return range(draw.choice([0, 1, 2, 3]))

    return [
        {
            "items": draw.choices(range(30), k=draw.choice([0, 0, 1, 2, 7, 20])),
            "recent": draw.choices(range(30), k=draw.randrange(12)),
            "frames": [[[draw.randrange(2), 0], [0, draw.randrange(2)]] for _ in lengths()],
            "times": [round(draw.uniform(-5, 500), 1) for _ in lengths()],
        }
        for _ in range(count)
    ]


LONG_ROW = {"items": [number % 40 for number in range(LONGEST)], "times": [1.5] * 300}
BATCHES = {
    **{f"{count} rows": make_rows(count, seed=count) for count in (1, 3, 257)},
    "one empty row": [{}],
    "all empty": [{}] * 3,
    "a long row": [{}, LONG_ROW, {"items": [3]}],
}


class Sequences(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = rm.Encoder(SPEC.fit(make_rows(20, seed=0)), init_std=1.0)
        self.poolings = torch.nn.ModuleDict({name: make_pooling(name, 4, 8, LONGEST) for name in POOLINGS})
        self.lstm = torch.nn.LSTM(4, 3, num_layers=2, bidirectional=True)
        self.gru = torch.nn.GRU(4, 3, bias=False, bidirectional=True, batch_first=True)

    def forward(self, batch):
        encoded = self.encoder(batch)
        outputs = {"times": encoded["times"]}
        for side in ("right", "left"):
            items = encoded.sequence("items", side=side)
            outputs |= {f"{name} {side}": pooling(items) for name, pooling in self.poolings.items()}
        recent, frames = encoded.sequence("recent", length=4, side="left"), encoded.sequence("frames", length=3)
        outputs["steps"], outputs["last"] = rm.recur(self.gru, recent)
        steps, outputs["both ways"] = rm.recur(self.lstm, items)
        ragged = items.ragged(steps)
        running = torch.cat([steps.new_zeros(1, 6), ragged.values]).double().cumsum(0)
        outputs["sums"] = (running[ragged.offsets[1:]] - running[ragged.offsets[:-1]]).float()
        return outputs | {"rows": recent.rows, "frames": frames.values, "mask": frames.mask}
