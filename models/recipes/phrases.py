"""Phrases of 2 to 313 words, each word 300 numbers, in 6 classes. The last 20 words, left-padded, feed a GRU.

python models/recipes/phrases.py phrases.onnx

The words and phrases are generated. A request is {"words": [[300 numbers], ...]}, of any length.
"""

import sys
from typing import Any

import numpy as np
import torch

import rawmodel as rm
import rawserve

SIZE, LENGTH, CLASSES = 300, 20, 6
WORDS = np.random.default_rng(0).normal(0, 0.3, (100, SIZE)).round(3).tolist()


def phrases(count: int, seed: int) -> list[dict[str, Any]]:
    """Words 0 to 5 name the classes. Two of them stand among the last 20 words, and the later one decides."""
    random = np.random.default_rng(seed)
    rows = []
    for length in [2, 313, *random.lognormal(2.3, 0.9, count - 2).astype(int).clip(2, 313)]:
        words = random.integers(CLASSES, len(WORDS), length)
        places = np.sort(random.choice(np.arange(length)[-LENGTH:], 2, replace=False))
        words[places] = random.integers(0, CLASSES, 2)
        rows.append({"words": [WORDS[word] for word in words], "label": int(words[places[1]])})
    return rows


class Classifier(torch.nn.Module):
    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features)
        self.gru = torch.nn.GRU(SIZE, 32, batch_first=True)
        self.head = torch.nn.Linear(32, CLASSES)

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        words = self.encoder(batch).sequence("words", length=LENGTH, side="left")
        _, last = rm.recur(self.gru, words)
        logits = self.head(last)
        return {"label": logits.argmax(1), "logits": logits}


def main(out: str) -> None:
    torch.manual_seed(0)
    rows = phrases(800, seed=0)
    words = rm.VectorList(size=SIZE, pooling="none", max_length=LENGTH, overflow="keep_last")
    features = rm.Spec({"words": words}).fit(rows[:1])  # Vectors have no vocabulary to learn.
    training, model = features.collate(rows), Classifier(features)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(5):
        for index in torch.split(torch.randperm(training.rows), 32):
            batch = training.take(index)
            loss = torch.nn.functional.cross_entropy(model(batch)["logits"], batch.columns["label"])
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
    rm.export(model, out, examples=rows[:10])

    test = phrases(200, seed=1)
    answers = rawserve.load(out).predict(test, ignore_unknown=True)
    right = sum(answer["label"] == row["label"] for answer, row in zip(answers, test, strict=True))
    print(f"accuracy on new phrases: {right / len(test):.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
