"""Sentence sentiment with an embedding bag. The file splits no text itself; the service does, by the same rule.

python models/recipes/sentiment.py "sentiment labelled sentences" sentiment.onnx

The data is Sentiment Labelled Sentences, by Kotzias, Denil, de Freitas and Smyth (KDD 2015; CC BY 4.0):
https://archive.ics.uci.edu/dataset/331
"""

import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

import rawmodel as rm
import rawserve


def sentences(folder: Path) -> list[dict[str, Any]]:
    rows = []
    for path in sorted(folder.glob("*_labelled.txt")):
        # Not CSV: the lines hold bare quotes.
        with path.open(encoding="utf-8") as file:
            for line in file:
                text, label = line.rsplit("\t", 1)
                rows.append({"text": text, "positive": int(label)})
    return rows


class Sentiment(torch.nn.Module):
    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features, unknown_dropout=0.1)
        self.head = torch.nn.Linear(self.encoder.width, 1)

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        return {"score": self.head(self.encoder(batch)["text"]).squeeze(1).sigmoid()}


def main(folder: str, out: str) -> None:
    torch.manual_seed(0)
    rows = sentences(Path(folder))
    training: Any = [row for position, row in enumerate(rows) if position % 5 != 4]
    features = rm.Spec({"text": rm.Text(dim=32, pooling="sqrtn")}).fit(training)
    model = Sentiment(features)
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(5):
        for batch in DataLoader(training, batch_size=32, shuffle=True, collate_fn=features.collate):
            loss = torch.nn.functional.binary_cross_entropy(model(batch)["score"], batch.columns["positive"].float())
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
    rm.export(model, out)

    test = rows[4::5]
    scores = rawserve.load(out).predict(test, ignore_unknown=True)
    right = sum((score > 0.5) == row["positive"] for score, row in zip(scores, test, strict=True))
    print(f"accuracy of {out} on every fifth sentence: {right / len(test):.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
