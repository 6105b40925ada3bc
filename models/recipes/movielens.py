"""Will this user rate this movie 4 or more? Two ids and a list of genres, with an inferred spec.

python models/recipes/movielens.py ml-latest-small movielens.onnx

The data is GroupLens's ml-latest-small, for non-commercial use: https://grouplens.org/datasets/movielens/
"""

import csv
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from rawmodel.cli import app


def ratings(folder: Path) -> list[dict[str, Any]]:
    with (folder / "movies.csv").open(encoding="utf-8", newline="") as file:
        genres = {movie["movieId"]: movie["genres"].split("|") for movie in csv.DictReader(file)}
    with (folder / "ratings.csv").open(encoding="utf-8", newline="") as file:
        return [
            {
                "userId": int(row["userId"]),
                "movieId": int(row["movieId"]),
                "genres": genres[row["movieId"]],
                "liked": float(row["rating"]) >= 4,
            }
            for row in csv.DictReader(file)
        ]


def main(folder: str, out: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "ratings.jsonl")
        data.write_text("".join(json.dumps(row) + "\n" for row in ratings(Path(folder))))
        app(["train", str(data), "--label", "liked", "--out", out])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
