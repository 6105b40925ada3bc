"""Made-up clicks: the tutorial's data file, and the demo model that is trained on such rows.

python models/recipes/demo.py clicks.csv 5000
python models/recipes/demo.py models/demo/demo.onnx
"""

import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rawmodel.cli import app

USER_IN_THE_DOCS = -8070450532247928832
COUNTRIES = ["US", "DE", "IN", "BR", "JP", "FR", "GB", "NG"]
ADJECTIVES = ["red", "blue", "black", "cheap", "best", "new", "used", "wireless", "running", "leather"]
NOUNS = ["shoes", "jacket", "headphones", "laptop", "lamp", "bag", "watch", "coffee", "bike", "camera"]


def clicks(count: int, seed: int = 0) -> Iterator[dict[str, Any]]:
    """Every user, country, item and word has a hidden effect on the odds of a click; a high price lowers them."""
    random = np.random.default_rng(seed)
    users = [USER_IN_THE_DOCS, *random.integers(-(2**63), 2**63, 499).tolist()]
    items = list(range(1, 201))
    effect = {key: random.normal(0, 0.7) for key in [*users, *COUNTRIES, *items, *ADJECTIVES, *NOUNS]}
    for _ in range(count):
        user, country = users[random.integers(len(users))], str(random.choice(COUNTRIES))
        clicked = random.choice(items, random.integers(0, 6), replace=False).tolist()
        words = [*random.choice(ADJECTIVES, 2, replace=False).tolist(), str(random.choice(NOUNS))]
        price = round(float(random.lognormal(3, 0.8)), 2)
        odds = effect[user] + effect[country] + sum(effect[key] for key in clicked + words) / 2 + 3 - np.log(price)
        click = int(random.logistic() < odds)
        yield {
            "user_id": user,
            "country": country,
            "clicked": clicked,
            "query": " ".join(words),
            "price": price,
            "click": click,
        }


def write_csv(path: Path, count: int) -> None:
    rows = list(clicks(count))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def write_model(path: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "clicks.jsonl")
        data.write_text("".join(json.dumps(row) + "\n" for row in clicks(count)))
        app(["train", str(data), "--label", "click", "--out", str(path), "--device", "cpu"])


def main(out: str, rows: str = "40000") -> None:
    (write_csv if out.endswith(".csv") else write_model)(Path(out), int(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
